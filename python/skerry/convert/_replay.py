"""Runs a model once, and then only its post-processing, on other outputs of its heads."""

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from skerry.convert._checkout import explaining
from skerry.convert._source import Found, Points, Source, State


def values_of(output: Any) -> Tensor:
    """Of a map or a sparse tensor. The channels are axis 1 of both."""
    values: Tensor = getattr(output, "features", output)
    return values


def with_values(output: Any, values: Tensor) -> Any:
    return values if isinstance(output, Tensor) else output.replace_feature(values)


class Replay:
    def __init__(self, source: Source, points: Points, scan: str) -> None:
        self.source, self.points, self.scan = source, points, scan
        self._last = source.scores | source.codes
        self._results: dict[nn.Module, Any] = {}
        with contextlib.ExitStack() as hooks:
            for module in (*source.trunk, *self._last.values()):
                hooks.enter_context(module.register_forward_hook(self._keep))
            self.found = self._run()
        self.raw = {
            name: self._results[module]
            for name, module in self._last.items()
            if module in self._results
        }

    def _keep(self, module: nn.Module, _: Any, result: Any) -> None:
        is_last = module not in self.source.trunk
        self._results[module] = _own_copy(result) if is_last else _containers(result)

    def _run(self) -> Found:
        with explaining(f"the model itself fails on {self.scan}"):
            return Found(*(part for part in self.source.run(self.points.copy())))

    def post_process(self, raw: State) -> Found:
        given = {module: _own_copy(raw[name]) for name, module in self._last.items()}
        with _giving(self._results | given):
            return self._run()


def _own_copy(output: Any) -> Any:
    """Post-processing may work in place."""
    return with_values(output, values_of(output).clone())


def _containers(result: Any) -> Any:
    """Later modules add to a dict that they are given."""
    return copy.copy(result) if isinstance(result, dict | list) else result


@contextlib.contextmanager
def _giving(results: dict[nn.Module, Any]) -> Iterator[None]:
    def give(result: Any, *_: Any, **__: Any) -> Any:
        return _containers(result)

    try:
        for module, result in results.items():
            vars(module)["forward"] = functools.partial(give, result)
        yield
    finally:
        for module in results:
            vars(module).pop("forward", None)

"""Tries a layer's own attention function on a small input, to learn if Skerry's is the same."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from skerry.torch._internals import tree_leaves
from skerry.transformers._formula import attention

TERMS = ("scaling", "softcap", "position_bias", "s_aux", "sinks")

_ROWS, _COLUMNS = 5, 7
# What these do to a small input, they do to any. A window, say, may show only on a long one.
_PLAIN_ATTRIBUTES = ("training", "num_key_value_groups", "head_dim", "scaling", "is_causal")


class _UnknownError(Exception):
    pass


class _Unknown:
    """Stands for an argument that Skerry has no meaning for, and fails at any use."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _fail(self, *_: Any) -> Any:
        raise _UnknownError(f"uses the argument {self._name}")

    __getattr__ = __bool__ = __eq__ = __index__ = __float__ = __getitem__ = _fail
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _fail

    @classmethod
    def __torch_function__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        leaves = tree_leaves((args, kwargs))
        next(leaf for leaf in leaves if isinstance(leaf, cls))._fail()


class _Layer:
    """Stands for a layer, and fails when asked for what Skerry would not take from it."""

    def __init__(self, layer: nn.Module, replaced: dict[int, Tensor]) -> None:
        self._layer, self._replaced = layer, replaced

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._layer, name)
        if id(value) in self._replaced:
            return self._replaced[id(value)]
        if value is None or name in _PLAIN_ATTRIBUTES:
            return value
        raise _UnknownError(f"uses the layer's {name}")


def _stand_in(name: str, value: Any) -> Any:
    if name in TERMS or value is None or isinstance(value, bool):
        return value
    return 0.0 if name == "dropout" else _Unknown(name)


def _numbers(*shape: int, phase: float) -> Tensor:
    """Irregular, without a draw from the user's generator."""
    count = torch.arange(torch.Size(shape).numel(), dtype=torch.float32, device="cpu")
    return (count.square() * 0.37 + phase).sin().view(shape)


def _compare(
    own: Callable[..., Any], layer: nn.Module, tensors: Any, has_mask: bool, given: dict[str, Any]
) -> bool:
    q, k, v = (
        _numbers(2, x.shape[1], length, x.shape[3], phase=phase)
        for phase, (x, length) in enumerate(zip(tensors, (_ROWS, _COLUMNS, _COLUMNS), strict=True))
    )
    # The larger queries show a cap or a clamp on the scores.
    q = q * torch.logspace(-1, 2, _ROWS, device="cpu")[:, None]
    heads, mask = q.shape[1], None
    if has_mask:
        mask = _numbers(2, 1, _ROWS, _COLUMNS, phase=3)
        mask = mask.masked_fill(mask < -0.7, torch.finfo(mask.dtype).min)
    shapes = {"position_bias": (1, heads, _ROWS, _COLUMNS), "s_aux": (heads,)}
    shapes["sinks"] = (2, heads, _ROWS, 1)
    small = {
        name: _numbers(*shapes[name], phase=4) for name in shapes if given.get(name) is not None
    }
    arguments: Any = {name: small.get(name, _stand_in(name, x)) for name, x in given.items()}
    stand_in = _Layer(layer, {id(given[name]): x for name, x in small.items()})
    expected = own(stand_in, q, k, v, mask, **arguments)[0]
    actual = attention(q, k, v, mask, **{n: x for n, x in arguments.items() if n in TERMS})
    return actual.shape == expected.shape and torch.allclose(actual, expected.float(), atol=1e-3)


def difference(
    own: Callable[..., Any], layer: nn.Module, tensors: Any, has_mask: bool, given: dict[str, Any]
) -> str | None:
    """How `own` departs from Skerry's formula, with these queries, keys, values and arguments."""
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            is_same = _compare(own, layer, tensors, has_mask, given)
    except _UnknownError as error:
        return str(error)
    except (TypeError, ValueError, RuntimeError, IndexError, KeyError, AssertionError) as error:
        return f"could not be compared with Skerry's ({error})"
    return None if is_same else "computes another formula"

"""Python numbers that came from the example, and know it, so that none becomes a constant."""

import operator
from collections.abc import Callable
from typing import Any

from skerry.torch._export import hooks


class Traced:
    """`axes` names the sizes of the input of which it is a product, if it is one."""

    origin: str
    axes: frozenset[str]

    def _plain(self) -> Any:
        return int.__int__(self) if isinstance(self, int) else float.__float__(self)  # type: ignore[arg-type]


class _TracedInt(Traced, int):
    def __float__(self) -> float:  # As `math.sqrt` does, which gives a plain number.
        if active := hooks.recorder():
            active.note_reading(self.origin)
        return float(self._plain())


class _TracedFloat(Traced, float):
    pass


def traced(number: Any, origin: str, axes: frozenset[str] = frozenset()) -> Any:
    if type(number) not in (int, float):
        return number
    result = _TracedInt(number) if isinstance(number, int) else _TracedFloat(number)
    result.origin, result.axes = origin, axes
    return result


def _arithmetic(function: Callable[[Any, Any], Any], is_reflected: bool) -> Callable[..., Any]:
    def method(self: Traced, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        operands = (self._plain(), other._plain() if isinstance(other, Traced) else other)
        result = function(*(operands[::-1] if is_reflected else operands))
        return traced(result, self.origin, self.axes | getattr(other, "axes", frozenset()))

    return method


def _comparison(function: Callable[[Any, Any], bool]) -> Callable[..., Any]:
    def method(self: Traced, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        # Layers check that there are sites at all, and a network needs no such check.
        is_guard = self.axes and (isinstance(other, Traced) or other in (0, 1))
        if not is_guard and (active := hooks.recorder()):
            active.note_branch(f"a comparison of {self.origin}")
        return function(self._plain(), other._plain() if isinstance(other, Traced) else other)

    return method


for _kind in (_TracedInt, _TracedFloat):
    for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        setattr(_kind, f"__{_name}__", _arithmetic(getattr(operator, _name), False))
        setattr(_kind, f"__r{_name}__", _arithmetic(getattr(operator, _name), True))
    for _name in ("lt", "le", "gt", "ge"):
        setattr(_kind, f"__{_name}__", _comparison(getattr(operator, _name)))

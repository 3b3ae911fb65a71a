"""Python numbers that came from the example, and know it, so that none becomes a constant.

A size is no subclass of `int`, since `range`, `math` and `0.5 * n` read those without a call that
we could see. It poses as PyTorch's symbolic integer, which `torch.Size` and all ops accept.
"""

import dataclasses
import fractions
import math
import numbers
import operator
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch

from skerry.torch._export import hooks
from skerry.torch._export.frames import is_trusted, only_asserts


@dataclasses.dataclass(frozen=True)
class Source:
    """What a number depends on."""

    what: str
    axes: frozenset[Hashable] = frozenset()  # The extents of a dense tensor, or "batch".
    counts_sites: bool = False
    lengths: frozenset[int] = frozenset()  # Of the call's arguments.
    is_other: bool = False  # On anything else that the input decides.

    @property
    def is_only_grid(self) -> bool:
        return not (self.counts_sites or self.lengths or self.is_other or "batch" in self.axes)

    def __or__(self, other: "Source") -> "Source":
        return Source(
            self.what,
            self.axes | other.axes,
            self.counts_sites or other.counts_sites,
            self.lengths | other.lengths,
            self.is_other or other.is_other,
        )


SITES = Source("the number of sites", counts_sites=True)


@dataclasses.dataclass(frozen=True)
class Product:
    """A positive factor times sizes that are at least 1."""

    factor: fractions.Fraction
    sizes: tuple[Hashable, ...] = ()


class Traced:
    """When its export is over, it acts as the plain number."""

    value: Any
    source: Source
    product: Product | None  # If it is known to be one.

    def _escape(self, how: str) -> Any:
        """For the methods that Python calls to get a plain number, or a choice."""
        frame = sys._getframe(2)
        if (active := hooks.recorder()) and not is_trusted(frame) and not only_asserts(frame):
            active.note_choice(f"{how} {self.source.what}", self.source)
        return self.value

    def __bool__(self) -> bool:
        return bool(self.value if self.product else self._escape("an if on"))

    def __hash__(self) -> int:
        return hash(self._escape("a look-up of"))

    def __repr__(self) -> str:
        return repr(self.value)

    def __format__(self, layout: str) -> str:
        return format(self.value, layout)

    def __reduce__(self) -> tuple[Any, ...]:
        return traced, (self.value, self.source, self.product)

    def __deepcopy__(self, memo: Any) -> "Traced":
        return self


class _Opaque(Traced):
    def __int__(self) -> int:
        return int(self._escape("int() of"))

    def __index__(self) -> int:
        return operator.index(self._escape("Python's own use of"))

    def __float__(self) -> float:
        return float(self._escape("Python's own use of"))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self._escape("NumPy's use of"), dtype)

    def bit_length(self) -> Any:
        return traced_size(self.value.bit_length(), self.source)


class _Size(_Opaque, torch.SymInt):
    pass


class _Ratio(_Opaque, torch.SymFloat):
    pass


class _ReadInt(Traced, int):
    pass


class _ReadFloat(Traced, float):
    pass


numbers.Integral.register(_Size)


def _marked(result: Any, value: Any, source: Source, product: Product | None) -> Any:
    result.value, result.source, result.product = value, source, product
    return result


def traced(value: Any, source: Source, product: Product | None = None) -> Any:
    """For an element of a tensor. Models hand these to any library, so it is a real number."""
    kind = {int: _ReadInt, float: _ReadFloat}.get(type(value))
    return value if kind is None else _marked(kind(value), value, source, product)


def traced_size(value: Any, source: Source, product: Product | None = None) -> Any:
    active, kind = hooks.recorder(), {int: _Size, float: _Ratio}.get(type(value))
    if kind is None or active is None:
        return value
    active.sizes.append(_marked(object.__new__(kind), value, source, product))
    return active.sizes[-1]


def retire(sizes: list[Traced]) -> None:
    """For those that the model has kept, which PyTorch must no longer take for its own."""
    for size in sizes:
        size.__class__ = _Opaque


def plain(value: Any) -> Any:
    """The arguments of an op, with plain numbers."""
    if isinstance(value, Traced):
        return value.value
    if isinstance(value, slice):
        return slice(*plain((value.start, value.stop, value.step)))
    if type(value) in (list, tuple, torch.Size):
        return type(value)(map(plain, value))
    return {key: plain(item) for key, item in value.items()} if type(value) is dict else value


def _product_of(number: Any) -> Product | None:
    if isinstance(number, Traced):
        return number.product
    is_positive = isinstance(number, int | float) and 0 < number < math.inf
    return Product(fractions.Fraction(number)) if is_positive else None


def _combined(function: Any, x: Product | None, y: Product | None) -> Product | None:
    if x and y and function is operator.mul:
        return Product(x.factor * y.factor, tuple(sorted(x.sizes + y.sizes, key=hash)))
    is_exact = x and y and not y.sizes and x.factor % y.factor == 0
    if x and y and is_exact and function in (operator.floordiv, operator.truediv):
        return Product(x.factor / y.factor, x.sizes)
    return None


def _is_settled(function: Any, x: Traced, y: Any) -> bool:
    """Whether a comparison comes out the same for every input that has sites."""
    if x.product is None:
        return False
    if isinstance(y, Traced):
        return y.product is not None and x.product.sizes == y.product.sizes
    least = x.product.factor
    return bool(y < least or (y == least and function in (operator.lt, operator.ge)))


def _arithmetic(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Traced, *others: Any) -> Any:
        if not all(isinstance(other, numbers.Real | Traced) for other in others):
            return NotImplemented
        operands = (*others, self) if is_reflected else (self, *others)
        result, source = function(*plain(operands)), self.source
        for other in others:
            source = source | other.source if isinstance(other, Traced) else source
        product = _combined(function, *map(_product_of, operands)) if len(others) == 1 else None
        is_size = any(isinstance(operand, _Opaque) for operand in operands)
        make = traced_size if is_size else traced
        result = result.item() if isinstance(result, np.generic) else result
        if isinstance(result, tuple):
            return tuple(make(part, source) for part in result)
        return make(result, source, product)

    return method


def _comparison(function: Callable[[Any, Any], bool]) -> Callable[..., Any]:
    def method(self: Traced, other: Any) -> Any:
        if not isinstance(other, numbers.Real | Traced):
            return NotImplemented
        if not _is_settled(function, self, other):
            self._escape("a comparison of")
            if isinstance(other, Traced):
                other._escape("a comparison of")
        return function(self.value, plain(other))

    return method


_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
for _name in _BINARY.split():
    setattr(Traced, f"__{_name}__", _arithmetic(getattr(operator, f"__{_name}__")))
    setattr(Traced, f"__r{_name}__", _arithmetic(getattr(operator, f"__{_name}__"), True))
_FUNCTIONS: list[Callable[..., Any]] = [operator.neg, operator.pos, operator.invert, abs, round]
_FUNCTIONS += [divmod, math.floor, math.ceil, math.trunc]
for _function in _FUNCTIONS:
    setattr(Traced, f"__{_function.__name__}__", _arithmetic(_function))
Traced.__rdivmod__ = _arithmetic(divmod, True)  # type: ignore[attr-defined]
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Traced, f"__{_name}__", _comparison(getattr(operator, _name)))

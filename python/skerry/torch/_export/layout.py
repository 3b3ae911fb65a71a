"""The axes of a dense tensor, as products of factors that hold for any batch size and grid."""

import itertools
import math
from collections.abc import Sequence

from skerry.torch._export.values import Axes, Dense, Factor, UnrecordableError


def names_in(axis: list[Factor]) -> list[str]:
    return [factor for factor in axis if isinstance(factor, str)]


def grid_names_in(axis: list[Factor]) -> list[str]:
    return [name for name in names_in(axis) if name != "batch"]


def channels_in(axis: list[Factor]) -> int:
    return math.prod(factor for factor in axis if isinstance(factor, int))


def simplified(factors: Sequence[Factor]) -> list[Factor]:
    """Neighbouring numbers become their product, and a 1 goes."""
    merged: list[Factor] = []
    for is_name, group in itertools.groupby(factors, lambda factor: isinstance(factor, str)):
        run = [*group]
        merged += run if is_name else [channels_in(run)]
    return [factor for factor in merged if factor != 1]


def tail_of(axis: list[Factor]) -> list[Factor]:
    """The factors from the first name on. Channels before that can be joined or repeated."""
    return simplified([*itertools.dropwhile(lambda factor: isinstance(factor, int), axis)])


def with_channels(axes: Axes, sizes: Sequence[int]) -> Axes:
    """The same names, with so many channels on each axis."""
    tails = map(tail_of, axes)
    return [
        simplified([size // channels_in(tail), *tail])
        for tail, size in zip(tails, sizes, strict=True)
    ]


def regroup(x: Dense, shape: Sequence[int], hints: list[set[str]]) -> Axes:
    """Deals the factors out to the axes of a reshape. `hints` has the names that each asks for."""
    sizes = x.sizes

    def size_of(factor: Factor) -> int:
        return sizes[factor] if isinstance(factor, str) else factor

    left = simplified([factor for axis in x.axes for factor in axis])
    axes: Axes = []
    for number, size in enumerate(shape):
        axis: list[Factor] = []
        while size > 1:
            factor = left.pop(0)
            if isinstance(factor, int) and (part := math.gcd(factor, size)) not in (1, factor):
                left.insert(0, factor // part)
                factor = part
            if size % size_of(factor) != 0:
                raise UnrecordableError("it splits an axis of the grid")
            size //= size_of(factor)
            axis.append(factor)
        # A size of 1 in the example fits on either side. It stays here, unless the next axes ask.
        later = set[str]().union(*hints[number + 1 :])
        ones = next((i for i, f in enumerate(left) if size_of(f) > 1), len(left))
        needed = next(
            (i for i, s in enumerate(shape[number + 1 :]) if s > 1), len(shape) - number - 1
        )
        own = hints[number] if hints else set()
        while ones > 0 and left[0] not in later:
            can_wait = axis or (later and left[0] != "batch")
            if ones <= needed and can_wait and left[0] not in own:
                break
            axis.append(left.pop(0))
            ones -= 1
        axes.append(axis)
    return axes

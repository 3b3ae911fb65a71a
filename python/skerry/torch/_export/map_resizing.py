"""The rules for padding and upsampling a map."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from skerry.torch._export.dense_views import along_channels
from skerry.torch._export.graph import Graph
from skerry.torch._export.layout import names_in, with_channels
from skerry.torch._export.maps import UPRIGHT, Border, by_map_axes, window_of
from skerry.torch._export.numbers import Traced, plain
from skerry.torch._export.record import Record
from skerry.torch._export.row_ops import affine
from skerry.torch._export.rules import Call, rule_for_dense, rule_for_dense_call
from skerry.torch._export.values import Dense, Rows, Step, UnrecordableError


@rule_for_dense("constant_pad_nd")
def _pad_with_constant(record: Record, call: Call) -> Dense:
    return _padded(record, call.args[0], call.args[1], "constant", *call.args[2:])


@rule_for_dense_call("pad")
def _pad(record: Record, _: Tensor, input: Tensor, *args: Any, **kwargs: Any) -> Dense:
    """PyTorch's ops show circular padding only as copies into an empty tensor."""
    return _padded(record, record.memory.get(input), *plain(args), **plain(kwargs))


def _padded(
    record: Record, x: Any, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Dense:
    own: Dense = record.maps.fold(x)
    border = Border([0, 0], [0, 0], "zeros" if mode == "constant" else mode)
    among_channels = [*pad]
    for number, sides in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        axis = own.axes[-1 - number]
        if any(axis == [name] for name in UPRIGHT):
            place = UPRIGHT.index(str(axis[0]))
            border.before[place], border.after[place] = map(int, sides)
            among_channels[2 * number : 2 * number + 2] = 0, 0
        elif any(sides) and (names_in(axis) or mode != "constant"):
            along_channels(record, own, [len(own.axes) - 1 - number])
            raise UnrecordableError(f"it pads channels in the mode '{mode}'")
    if mode != "constant" and min(*border.before, *border.after) < 0:
        raise UnrecordableError(f"it crops in the mode '{mode}'")
    if any(among_channels):
        own = _with_more_channels(record.graph, own, among_channels, value or 0)
    return _with_border(record, own, border, value or 0) if any(map(any, border[:2])) else own


def _ones(graph: Graph, step: Step) -> Step:
    """One channel. A product with 0 would make NaN of an infinity."""
    first = Rows(step, Rows.of(step).columns[:, :1])
    return graph.add("clamp", graph.gather(first), low=1.0, high=1.0)


def _with_more_channels(graph: Graph, x: Dense, pad: list[int], value: float) -> Dense:
    source = graph.gather(x.rows)
    filler = affine(graph, Rows.of(_ones(graph, source)), value).step
    both = graph.add("concat", source, filler, channels=source.channels + 1)
    columns = torch.constant_pad_nd(x.with_step(source).columns, pad, source.channels)
    return Dense(both, columns, with_channels(x.axes, columns.shape), x.batch_size)


def _with_border(record: Record, x: Dense, border: Border, value: float) -> Dense:
    graph, maps = record.graph, record.maps
    x, window = maps.compact(x), window_of(border)
    shape = [*map(sum, zip(x.step.sites.shape, border.before, border.after, strict=True))]
    padded = maps.pool("sum_pool", x, window, shape)
    if value == 0:
        maps.padded[padded.step] = x.step, border
        return padded
    if math.isnan(value):
        raise UnrecordableError("it pads with NaN")
    pairs, onto = maps.window(x.step.sites, window, shape)
    inside = Rows.of(graph.add("sum_pool", _ones(graph, x.step), pairs, sites=onto))
    if math.isinf(value):
        frame = affine(graph, graph.apply("log", inside), -math.copysign(1, value))
    else:
        frame = affine(graph, affine(graph, inside, -1, 1), value)
    return dataclasses.replace(padded, step=graph.add("add", padded.step, frame.step))


@rule_for_dense_call("interpolate")
def _upsample(
    record: Record,
    out: Tensor,
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: Any = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Dense:
    maps = record.maps
    x = maps.image(record.memory.get(input))
    source, shape = x.step.sites, by_map_axes(x, out.shape[2:])
    asked = by_map_axes(x, scale_factor if size is None else size)
    ratios = [new / old for new, old in zip(shape, source.shape, strict=True)]
    scale = [*map(float, plain(asked))] if size is None else ratios
    is_whole = all(factor.is_integer() for factor in scale)
    if mode != "nearest" and not (mode == "nearest-exact" and is_whole):
        raise UnrecordableError(f"its mode is '{mode}', and a network has only 'nearest'")
    products = [own.product if isinstance(own, Traced) else None for own in asked]
    extents = tuple(own.sizes[0] if own and len(own.sizes) == 1 else None for own in products)
    # As in a feature pyramid. A run then checks that the other map still has the result's size.
    other = maps.with_extent(extents) if is_whole else None
    other = other if other and [*other.shape] == shape else None
    if size is None:
        by_scale = is_whole or not recompute_scale_factor
        holds = by_scale and not any(isinstance(own, Traced) for own in asked)
    else:
        by_scale = holds = is_whole and (extents == source.extents or other is not None)
    if not holds:
        record.fix_grid("upsampling to a given size")
    window = {"kind": "nearest"} | ({"scale": scale} if by_scale else {"size": shape})
    x = maps.pool("sum_pool", x, window, shape)
    if size is None or other is None:
        return x
    return dataclasses.replace(x, step=maps.move(x.step, maps.union([other, x.step.sites])))

"""The rules for convolutions and pools on a map."""

import dataclasses
import math
from typing import Any

from skerry.torch._export.layout import with_channels
from skerry.torch._export.maps import Border, by_map_axes, window_of
from skerry.torch._export.record import Record
from skerry.torch._export.row_ops import affine, constant
from skerry.torch._export.rules import Call, rule_for_dense
from skerry.torch._export.sparse_ops import convolve
from skerry.torch._export.values import Dense


def _under_padding(record: Record, x: Dense, padding: list[int]) -> tuple[Dense, Border]:
    """The source of a pad before the layer, if one border can stand for that and for `padding`."""
    if x.step in record.maps.padded:
        source, border = record.maps.padded[x.step]
        if not any(padding) or (border.mode == "zeros" and min(*border.before, *border.after) >= 0):
            sides = ([a + b for a, b in zip(side, padding, strict=True)] for side in border[:2])
            return dataclasses.replace(x, step=source), Border(
                next(sides), next(sides), border.mode
            )
    return x, Border(padding, padding)


@rule_for_dense("convolution")
def _convolve(record: Record, call: Call) -> Dense:
    x, weight, bias, *sizes, is_transposed, output_padding, groups = call.args
    x, weight, bias = record.maps.image(x), constant(weight), constant(bias)
    stride, padding, dilation, extra, kernel, shape = (
        by_map_axes(x, own)
        for own in (*sizes, output_padding, weight.shape[2:], call.result.shape[2:])
    )
    if is_transposed:
        weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        border = Border(padding, [a - b for a, b in zip(padding, extra, strict=True)])
    else:
        x, border = _under_padding(record, x, padding)
    weight = weight.permute(*by_map_axes(x, (2, 3)), 1, 0)
    x = record.maps.compact(x)
    if groups == 1 and not x.rows.is_whole:  # The weights take the order, at no cost in a run.
        weight = weight[:, :, x.columns.flatten().argsort().to(weight.device)]
    source = x.step if groups == 1 else record.graph.gather(x.rows)
    if (groups, kernel, stride, border[:2]) == (1, [1, 1], [1, 1], ([0, 0], [0, 0])):
        step = convolve(record.graph, source, None, source.sites, weight[0, 0], bias, 1)
    else:
        kind = "transposed" if is_transposed else "regular"
        window = window_of(border, kernel, stride, dilation, kind)
        pairs, onto = record.maps.window(source.sites, window, shape)
        step = convolve(record.graph, source, pairs, onto, weight, bias, groups)
    sizes = [1, step.channels, 1, 1]
    return Dense.of(step, with_channels(x.axes, sizes), x.batch_size)


def _sizes_of_pool(x: Dense, kernel: Any, stride: Any, *rest: Any) -> list[list[int]]:
    return [by_map_axes(x, own) for own in (kernel, stride or kernel, *rest)]


def _ceiling(*sizes: list[int]) -> list[int]:
    """The padding after the map with `ceil_mode`. No window may start in it."""
    return [
        min(padding + stride - 1, dilation * (kernel - 1))
        for kernel, stride, padding, dilation in zip(*sizes, strict=True)
    ]


def _with_defaults(args: Any, defaults: tuple[Any, ...]) -> list[Any]:
    return [*args, *defaults[len(args) :]]


@rule_for_dense("max_pool2d_with_indices")
def _max_pool(record: Record, call: Call) -> Dense:
    defaults = None, None, (), 0, 1, False
    x, *given, ceil = _with_defaults(call.args, defaults)
    x = record.maps.image(x)
    kernel, stride, padding, dilation = _sizes_of_pool(x, *given)
    border = Border(padding, _ceiling(kernel, stride, padding, dilation) if ceil else padding)
    window = window_of(border, kernel, stride, dilation)
    return record.maps.pool("max_pool", x, window, by_map_axes(x, call.result[0].shape[2:]))


@rule_for_dense("avg_pool2d")
def _average_pool(record: Record, call: Call) -> Dense:
    defaults = None, None, (), 0, False, True, None
    x, kernel, stride, padding, ceil, counts_padding, divisor = _with_defaults(call.args, defaults)
    maps = record.maps
    x = maps.image(x)
    kernel, stride, padding = _sizes_of_pool(x, kernel, stride, padding)
    after = _ceiling(kernel, stride, padding, [1, 1]) if ceil else padding
    shape = by_map_axes(x, call.result.shape[2:])
    if divisor or (counts_padding and after == padding):
        total = maps.pool("sum_pool", x, window_of(Border(padding, after), kernel, stride), shape)
        mean = affine(record.graph, total.rows, 1 / (divisor or math.prod(kernel)))
        return total.with_step(mean.step)
    if counts_padding and any(padding):  # What `ceil_mode` adds is never counted.
        wider = [size + 2 * own for size, own in zip(x.step.sites.shape, padding, strict=True)]
        x = maps.pool("sum_pool", x, window_of(Border(padding, padding)), wider)
        padding, after = [0, 0], [a - b for a, b in zip(after, padding, strict=True)]
    return maps.pool("avg_pool", x, window_of(Border(padding, after), kernel, stride), shape)

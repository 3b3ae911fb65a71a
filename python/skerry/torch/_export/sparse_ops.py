"""The rules for Skerry's own ops."""

from typing import Any

from torch import Tensor

from skerry.torch._export.graph import Graph
from skerry.torch._export.record import Record
from skerry.torch._export.row_ops import constant, matrix
from skerry.torch._export.rules import Call, rule_for_op
from skerry.torch._export.values import Dense, Link, Rows, Sites, Step, UnrecordableError
from skerry.torch._export.windows import check_sites


@rule_for_op("skerry::sparse_conv")
def _convolve(record: Record, call: Call) -> Rows:
    x, weight, handle, bias, *rest = call.args
    groups = rest[0] if rest else 1
    graph = record.graph
    source, weight, bias = matrix(graph, x), constant(weight), constant(bias)
    pairs, sites, kernel, is_mirrored = record.windows.paired(source.sites, handle)
    depth, channels = weight.shape[-2:]
    weight = weight.reshape(*kernel, depth, channels)
    if is_mirrored:
        weight = weight.flip(list(range(len(kernel))))
    return Rows.of(convolve(graph, source, pairs, sites, weight, bias, groups))


def convolve(
    graph: Graph,
    source: Step,
    pairs: Link | None,
    onto: Sites,
    weight: Tensor,
    bias: Any,
    groups: int,
) -> Step:
    """`weight` is [*kernel, inputs of a group, outputs]. Without pairs it is a matrix."""
    depth, channels = weight.shape[-2:]

    def add(op: str, step: Step, weight: Tensor, bias: Tensor | None) -> Step:
        inputs = (step,) if pairs is None else (step, pairs)
        width = weight.shape[-1]
        return graph.add(op, *inputs, sites=onto, channels=width, weight=weight, bias=bias)

    if pairs is None or groups == 1:
        return add("linear" if pairs is None else "conv", source, weight, bias)
    columns = Rows.of(source).columns
    if depth == 1:
        repeated = Rows(source, columns.repeat_interleave(channels // groups, 1))
        return add("depthwise", graph.gather(repeated), weight, bias)
    biases = [None] * groups if bias is None else bias.chunk(groups)
    parts = [
        add("conv", graph.gather(Rows(source, own)), part, part_bias)
        for own, part, part_bias in zip(
            columns.chunk(groups, 1), weight.chunk(groups, -1), biases, strict=True
        )
    ]
    return graph.add("concat", *parts, channels=channels)


@rule_for_op("skerry::sparse_max_pool", "skerry::sparse_sum_pool")
def _pool(record: Record, call: Call) -> Rows:
    x, handle, *averages = call.args
    op = "max_pool" if not averages else "avg_pool" if averages[0] else "sum_pool"
    source = matrix(record.graph, x)
    pairs, sites, *_ = record.windows.paired(source.sites, handle)
    return Rows.of(source if pairs is None else record.graph.add(op, source, pairs, sites=sites))


@rule_for_op("skerry::sparse_to_dense")
def _to_dense(record: Record, call: Call) -> Dense:
    x, coords, shape, batch_size, channels_first = call.args
    source = matrix(record.graph, x)
    if not any(source.sites.shape):
        if coords is not source.sites or not record.is_batch_first:
            raise UnrecordableError("its coordinates are not those that its features came with")
        return record.dense(source, {"shape": [*shape]}, batch_size, channels_first)
    given: Any = coords.coords if isinstance(coords, Sites) else coords
    if not isinstance(given, Tensor):
        raise UnrecordableError("its coordinates are not those that its features came with")
    check_sites(source.sites, given, shape)
    return record.dense(source, None, batch_size, channels_first)

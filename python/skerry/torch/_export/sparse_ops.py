"""The rules for Skerry's own ops."""

from typing import Any

from torch import Tensor

from skerry.torch._export.record import Record
from skerry.torch._export.row_ops import constant, matrix
from skerry.torch._export.rules import Call, rule_for_op
from skerry.torch._export.values import Dense, Rows, Sites, Step, UnrecordableError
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

    def add(op: str, step: Step, weight: Tensor, bias: Tensor | None) -> Step:
        inputs = (step,) if pairs is None else (step, pairs)
        width = weight.shape[-1]
        return graph.add(op, *inputs, sites=sites, channels=width, weight=weight, bias=bias)

    if pairs is None:
        return Rows.of(add("linear", source, weight, bias))
    if groups == 1 or (depth == 1 and groups == channels):
        return Rows.of(add("conv" if groups == 1 else "depthwise", source, weight, bias))
    columns = Rows.of(source).columns.chunk(groups, 1)
    biases = [None] * groups if bias is None else bias.chunk(groups)
    parts = [
        add("conv", graph.gather(Rows(source, own)), part, part_bias)
        for own, part, part_bias in zip(columns, weight.chunk(groups, -1), biases, strict=True)
    ]
    return Rows.of(graph.add("concat", *parts, channels=channels))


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
        raise UnrecordableError("a grid without an edge has no dense form")
    given: Any = coords.coords if isinstance(coords, Sites) else coords
    if not isinstance(given, Tensor):
        raise UnrecordableError("its coordinates are not those that its features came with")
    check_sites(source.sites, given, shape)
    record.batch_size = batch_size
    sizes = {"batch": batch_size} | {f"axis{i}": size for i, size in enumerate(shape)}
    axes: list[list[int | str]] = [[name] for name in sizes]
    axes.insert(1 if channels_first else len(axes), [source.channels])
    return Dense(record.graph.add("dense", source, channels_first=channels_first), axes, sizes)

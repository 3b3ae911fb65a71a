"""The rule for `patch_attention`."""

from typing import Any

from torch import Tensor

from skerry.torch._export.record import Record
from skerry.torch._export.row_ops import matrix
from skerry.torch._export.rules import rule_for_function
from skerry.torch._export.values import Link, Rows
from skerry.torch._export.windows import check_sites


@rule_for_function("skerry.torch._patches._attend")
def _attend(
    record: Record,
    out: Tensor,
    qkv: Any,
    finest: Any,
    curve: dict[str, Any],
    fields: dict[str, Any],
    frequencies: list[float],
) -> Rows:
    graph = record.graph
    x, source = (matrix(graph, record.memory.get(own.features)) for own in (qkv, finest))
    for step, own in ((x, qkv), (source, finest)):
        check_sites(step.sites, own.indices, own.spatial_shape)
    if frequencies:
        x = graph.add("rotate_heads", x, heads=2 * fields["heads"], frequencies=frequencies)
    order = Link("curve_order", [x.sites, source.sites], dict(curve))
    return Rows.of(graph.add("patch_attention", x, order, channels=x.channels // 3, **fields))

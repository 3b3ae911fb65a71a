"""The rules for `merge_sites`, and for pooling onto its sites and reading back."""

from typing import Any, cast

from torch import Tensor

from skerry.torch._export.record import Record
from skerry.torch._export.row_ops import matrix
from skerry.torch._export.rules import rule_for_function
from skerry.torch._export.values import Link, Result, Rows, Sites, Step, UnrecordableError
from skerry.torch._export.windows import check_sites, new_sites
from skerry.torch._merge import moves_of


@rule_for_function("skerry.torch._merge._merge")
def _merge(record: Record, out: Any, parts: list[Any], fields: dict[str, list[int]]) -> list[Any]:
    sources = [matrix(record.graph, record.memory.get(part.features)).sites for part in parts]
    for sites, part in zip(sources, parts, strict=True):
        check_sites(sites, part.indices, part.spatial_shape)
    link = Link("merge_sites", [*sources], dict(fields), results=1 + len(parts))
    coords = out[0]
    record.memory.add(coords, new_sites(link, len(coords), moves_of(parts, fields)[2], coords))
    return []


def _operands(record: Record, features: Tensor, coords: Tensor) -> tuple[Step, Sites]:
    merged = record.memory.get(coords)
    if not isinstance(merged, Sites) or merged.link.op != "merge_sites":
        raise UnrecordableError("its sites were not merged from the input's")
    return matrix(record.graph, record.memory.get(features)), merged


@rule_for_function("skerry.torch._merge._pool")
def _pool(
    record: Record, out: Tensor, x: Tensor, coords: Tensor, _: Tensor, part: int, pooling: str
) -> Rows:
    source, merged = _operands(record, x, coords)
    if source.sites is not merged.link.inputs[part]:
        raise UnrecordableError(f"its features are not on the sites of part {part}")
    index = Result(merged.link, 1 + part)
    return Rows.of(record.graph.add("pool_rows", source, index, sites=merged, pooling=pooling))


@rule_for_function("skerry.torch._merge._take")
def _take(record: Record, out: Tensor, x: Tensor, coords: Tensor, _: Tensor, part: int) -> Rows:
    source, merged = _operands(record, x, coords)
    if source.sites is not merged:
        raise UnrecordableError("its features are not on the merged sites")
    onto = cast(Sites, merged.link.inputs[part])
    return record.graph.take(Rows.of(source), Result(merged.link, 1 + part), onto)

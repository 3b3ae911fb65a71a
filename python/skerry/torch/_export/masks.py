"""The rules for ops that give masks or integers, or that take them."""

from typing import Any

import torch
from torch import Tensor

from skerry.torch._export.graph import Graph
from skerry.torch._export.record import Record
from skerry.torch._export.row_ops import constant, matrix, reduction
from skerry.torch._export.rules import Call, Rule, rule, rule_for_module, rule_for_op
from skerry.torch._export.values import BatchColumn, Link, Result, Rows, UnrecordableError
from skerry.torch._export.windows import new_sites

COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"}
COMPARISONS |= {"gt": "greater", "ge": "greater_equal"}


def _test(op: str) -> Rule:
    def record(graph: Graph, x: Rows, y: Any) -> Rows:
        if not isinstance(y, Rows):
            if op in ("and", "or") or (isinstance(y, Tensor) and y.shape not in ((), (1,))):
                raise UnrecordableError("its second operand is a constant that is not one number")
            if x.step.dtype == torch.int64 and abs(float(y)) >= 2**53:
                raise UnrecordableError("its constant is past 2^53")
            step = graph.add(op, graph.exact(x), gives=torch.bool, threshold=float(y))
            return Rows.of(step, x.columns.shape)
        x = graph.repeat_onto(x, y.step.sites)
        y = graph.repeat_onto(y, x.step.sites)
        steps = graph.exact(x), graph.exact(y)
        shapes = {rows.columns.shape for rows in (x, y) if rows.columns.numel() > 1}
        if len(shapes) > 1 or x.columns.ndim != y.columns.ndim:
            raise UnrecordableError("its operands have different shapes")
        if op in ("and", "or") and any(step.dtype != torch.bool for step in steps):
            raise UnrecordableError("its operands are not masks")
        return Rows.of(graph.add(op, *steps, gives=torch.bool), min(shapes or [x.columns.shape]))

    return record


for _name, _op in COMPARISONS.items():
    rule(_name)(_test(_op))
for _op in ("and", "or"):
    rule(f"logical_{_op}", f"bitwise_{_op}")(_test(_op))
rule("logical_not", "bitwise_not")(lambda graph, x: _test("equal")(graph, x, 0))

rule("argmax")(reduction("argmax", torch.int64))


@rule("max")
def _largest(graph: Graph, *args: Any, **kwargs: Any) -> tuple[Rows, Rows]:
    if len(args) > 1 and not isinstance(args[1], int):
        raise UnrecordableError("a network has no such step")
    ops = reduction("max"), reduction("argmax", torch.int64)
    return ops[0](graph, *args, **kwargs), ops[1](graph, *args, **kwargs)


def is_true(graph: Graph, x: Rows) -> Rows:
    """`x.bool()`."""
    mask: Rows = _test("not_equal")(graph, x, 0)
    return mask


def take_items(graph: Graph, table: Any, ids: Any) -> Rows:
    """`table[ids]`, where the table is an argument or was made of one."""
    if isinstance(table, Rows) and table.step.sites.is_input and not table.origin.has_input:
        raise UnrecordableError(
            "it indexes an argument that has a row for each site. If that is by chance, give an "
            "example with another number of sites"
        )
    if not isinstance(table, Rows) or not table.step.sites.is_argument:
        raise UnrecordableError("it chooses or moves sites")
    items = table.step.sites
    if isinstance(ids, BatchColumn):
        return graph.take(table, Link("batch_index", [ids.sites, items]), ids.sites)
    if isinstance(ids, Rows) and ids.columns.ndim == 1 and ids.step.dtype == torch.int64:
        return graph.take(table, Link("check_index", [graph.exact(ids), items]), ids.step.sites)
    raise UnrecordableError("its index is neither the batch column nor an integer for each row")


@rule_for_op("embedding")
def _embedding(record: Record, call: Call) -> Rows:
    table, ids = call.args[:2]
    if isinstance(table, Rows):
        return take_items(record.graph, table, ids)
    if not isinstance(ids, Rows) or ids.step.dtype != torch.int64 or ids.columns.numel() != 1:
        raise UnrecordableError("its ids are not one integer for each row")
    width = constant(table).shape[1]
    step = record.graph.add("lookup", record.graph.exact(ids), channels=width, weight=table)
    return Rows.of(step, (*ids.columns.shape, width))


@rule_for_module("skerry.minkowski.MinkowskiPruning.MinkowskiPruning.forward")
def _prune(record: Record, _: Any, out: Any, input: Any, mask: Tensor) -> Rows:
    source, chosen = matrix(record.graph, record.memory.get(input.F)), record.memory.get(mask)
    record.windows.check_set(source.sites, input._sites.lineage)
    if not isinstance(chosen, Rows) or chosen.step.dtype != torch.bool:
        raise UnrecordableError("its mask does not come from a comparison of features")
    if chosen.step.sites is not source.sites:
        raise UnrecordableError("its mask is on other sites")
    link = Link("prune", [record.graph.exact(chosen)], results=2)
    kept = record.windows.sets[out._sites.lineage] = new_sites(link, len(out), source.sites.shape)
    return record.graph.take(Rows.of(source), Result(link, 1), kept)

"""Graphs whose edges are not known until a traced program runs."""

import copy
import itertools
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._bridge import is_recorded, is_transformed
from skerry.torch._composed import Entries
from skerry.torch._graphs.graph import Counts, Graph, Kept, graph_of, is_matrix, read_edges
from skerry.torch._handle import handle_of, plan_of, register_plan, size_of
from skerry.torch._internals import FakeTensor
from skerry.torch._pattern_ops import Handles, pattern_handle

register_plan(Graph, lambda graph: graph.edges.shape[1])

_calls = itertools.count()


def find_graph(layer: str, edge_index: Any, like: Tensor, shape: Counts, flow: str) -> Graph:
    """The kind of graph that serves whoever is running the layer."""
    is_list = isinstance(edge_index, Tensor) and not is_matrix(edge_index)
    is_compiled = torch.compiler.is_dynamo_compiling()
    has_no_values = like.is_meta or (not is_compiled and isinstance(like, FakeTensor))
    if is_recorded() or has_no_values or (is_list and is_transformed()):
        sides, counts = read_edges(layer, edge_index, shape, flow)
        return ListedGraph(torch.stack(sides).to(like.device, torch.int64), counts)
    if is_list and is_compiled:
        _, counts = read_edges(layer, edge_index, shape, flow)
        return CompiledGraph(_find(edge_index, *counts, layer, flow), counts, edge_index.device)
    return graph_of(layer, edge_index, like.device, shape, flow)


class ListedGraph(Graph):
    """Has no plan, so that all is done by PyTorch's own ops, which run anywhere."""

    def keep(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        return make()

    def pattern(self) -> Entries:
        return Entries(self.edges, self.shape)

    def is_all(self, stay: Tensor) -> bool:
        return False


class CompiledGraph(Graph):
    """Asks a `Graph` by registered ops, so that its plans are kept between compiled calls too."""

    def __init__(self, handle: Tensor, shape: tuple[int, int], device: torch.device) -> None:
        self.handle, self.shape, self.device = handle, shape, device

    @property
    def edges(self) -> Tensor:  # type: ignore[override]
        edges: Tensor = _edges(self.handle, self.device)
        return edges

    def pattern(self) -> Handles:
        return Handles(*_pattern(self.handle, self.shape[0]))

    def with_loops(self, count: int, keeps_own: bool = False) -> tuple[Graph, Tensor]:
        handle, stay = _with_loops(self.handle, count, keeps_own, self.device, _next_call())
        return CompiledGraph(handle, self.shape, self.device), stay

    def is_all(self, stay: Tensor) -> bool:
        return False

    def ones_by_degrees(self, dtype: torch.dtype) -> Tensor:
        weights: Tensor = _ones_by_degrees(self.handle, dtype, self.device)
        return weights


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _next_call() -> int:
    """Keeps two layers' calls apart: Inductor would merge them, and lose the size of one."""
    return next(_calls)


# Compiled code may write over an op's result once it is done with it. So these ops give copies of
# what a graph keeps, and the handles of copies.


def _new_handle(graph: Graph) -> Tensor:
    return handle_of("graph", "graph", copy.copy(graph), Graph)


def _fake_handle(size: Any) -> Tensor:
    return torch.empty_strided((size + 1,), (0,), dtype=torch.int64, device="cpu")


@torch.library.custom_op("skerry::graph", mutates_args=())
def _find(edge_index: Tensor, targets: int, sources: int, layer: str, flow: str) -> Tensor:
    return _new_handle(graph_of(layer, edge_index, edge_index.device, (targets, sources), flow))


@_find.register_fake
def _(edge_index: Tensor, *_: object) -> Tensor:
    return _fake_handle(edge_index.shape[1])


@torch.library.custom_op("skerry::graph_edges", mutates_args=())
def _edges(handle: Tensor, device: torch.device) -> Tensor:
    return plan_of(handle, Graph).edges.clone()


@_edges.register_fake
def _(handle: Tensor, device: torch.device) -> Tensor:
    return handle.new_empty(2, size_of(handle), device=device)


@torch.library.custom_op("skerry::graph_pattern", mutates_args=())
def _pattern(handle: Tensor, targets: int) -> tuple[Tensor, Tensor]:
    pattern: sk.Pattern = plan_of(handle, Graph).pattern()
    entries, rows = (pattern_handle("graph", copy.copy(pattern), size) for size in range(2))
    return entries, rows


@_pattern.register_fake
def _(handle: Tensor, targets: int) -> tuple[Tensor, Tensor]:
    return _fake_handle(size_of(handle)), _fake_handle(targets)


@torch.library.custom_op("skerry::graph_with_loops", mutates_args=())
def _with_loops(
    handle: Tensor, count: int, keeps_own: bool, device: torch.device, call: int
) -> tuple[Tensor, Tensor]:
    looped, stay = plan_of(handle, Graph).with_loops(count, keeps_own)
    return _new_handle(looped), stay.clone()


@_with_loops.register_fake
def _(
    handle: Tensor, count: int, keeps_own: bool, device: torch.device, call: int
) -> tuple[Tensor, Tensor]:
    staying = torch.library.get_ctx().new_dynamic_size()
    return _fake_handle(staying + count), handle.new_empty(staying, device=device)


@torch.library.custom_op("skerry::graph_ones_by_degrees", mutates_args=())
def _ones_by_degrees(handle: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    return plan_of(handle, Graph).ones_by_degrees(dtype).clone()


@_ones_by_degrees.register_fake
def _(handle: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    return handle.new_empty(size_of(handle), dtype=dtype, device=device)

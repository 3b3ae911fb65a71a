"""From every form of `edge_index` to a pattern, which layers and steps then share."""

import copy
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

import skerry as sk
from skerry.torch._bridge import check_tensors, placed_like, to_torch, untraced
from skerry.torch._internals import (
    coo_indices,
    coo_values,
    temporarily_clear_interpreter_stack,
    unwrapped,
    version_of,
)
from skerry.torch._pattern_ops import sddmm, spmm
from skerry.torch._unchanged import is_unchanged

Kept = TypeVar("Kept")

# The targets, if they are known, and the sources.
Counts = tuple[int | None, int]

# For each live `edge_index`, and each live pattern.
_by_tensor: Any = WeakIdKeyDictionary()
_by_pattern: "WeakKeyDictionary[sk.Pattern, Graph]" = WeakKeyDictionary()


class Graph:
    """`edges` is [2, edges]: the targets, then the sources. `shape` counts each of them."""

    def __init__(self, edges: Tensor, shape: tuple[int, int]) -> None:
        self.edges, self.shape = edges, shape
        self._kept: dict[Hashable, Any] = {}

    @untraced
    def keep(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """Makes it once, outside any mode that would tie it to one call."""
        if key not in self._kept:
            with torch.inference_mode(False), temporarily_clear_interpreter_stack():
                self._kept[key] = make()
        kept: Kept = self._kept[key]
        return kept

    def pattern(self) -> Any:
        def build() -> sk.Pattern:
            with placed_like(self.edges):
                return sk.Pattern.from_edges(self.edges[0], self.edges[1], self.shape)

        return self.keep("pattern", build)

    def with_loops(self, count: int, keeps_own: bool = False) -> "tuple[Graph, Tensor]":
        """A loop on each of the first `count` nodes follows the edges that stay, which it lists."""

        def build() -> tuple[Graph, Tensor]:
            is_other = self.edges[0] != self.edges[1]
            stay = (torch.ones_like(is_other) if keeps_own else is_other).nonzero()[:, 0]
            others = self.edges if self.is_all(stay) else self.edges.index_select(1, stay)
            loops = torch.arange(count, device=self.edges.device).expand(2, -1)
            return type(self)(torch.cat([others, loops], 1), self.shape), stay

        return self.keep(("loops", count, keeps_own), build)

    def is_all(self, stay: Tensor) -> bool:
        """Whether every edge is known to stay."""
        return len(stay) == self.edges.shape[1]

    def by_degrees(self, weights: Tensor) -> Tensor:
        """Each weight over the roots of its two ends' degrees."""
        # Rows of 8 fill a vector, where a single column would be padded for each entry.
        ones, pattern = weights.new_ones(self.shape[1], 8), self.pattern()
        with torch.autocast("cuda" if weights.is_cuda else "cpu", enabled=False):
            degrees = spmm(weights, pattern, ones)
            factors = degrees.where(degrees != 0, 1).rsqrt() * (degrees != 0)
            return weights * sddmm(factors, factors, pattern) / 8

    def ones_by_degrees(self, dtype: torch.dtype) -> Tensor:
        return self.keep(
            dtype, lambda: self.by_degrees(torch.ones_like(self.edges[0], dtype=dtype))
        )


def is_matrix(edge_index: Any) -> bool:
    return isinstance(edge_index, Tensor) and edge_index.layout != torch.strided


def plain_form(edge_index: Any) -> Any:
    """A matrix of the `torch_sparse` package becomes PyTorch's."""
    if hasattr(edge_index, "to_torch_sparse_coo_tensor"):
        edge_index = edge_index.to_torch_sparse_coo_tensor()
    # Only the values of a coalesced matrix have a gradient.
    is_learned = is_matrix(edge_index) and edge_index.is_sparse and edge_index.requires_grad
    return edge_index.coalesce() if is_learned else edge_index


def own_size(edge_index: Any) -> Any:
    """The `size` that PyG's `EdgeIndex` carries."""
    return (edge_index.num_rows, edge_index.num_cols) if hasattr(edge_index, "num_cols") else None


def values_of(matrix: Tensor) -> Tensor:
    """In the order of its graph's edges."""
    if matrix.layout in (torch.sparse_bsr, torch.sparse_bsc):
        matrix = matrix.to_sparse(layout=torch.sparse_coo)
    is_unmerged = matrix.is_sparse and not matrix.is_coalesced()
    return coo_values(matrix) if is_unmerged else matrix.values()


def edge_features(edge_index: Any, edge_attr: Tensor | None) -> Tensor | None:
    """A matrix may hold a vector for each edge. Sparse features become dense."""
    if edge_attr is None:
        has_vectors = is_matrix(edge_index) and edge_index.dense_dim() > 0
        return values_of(edge_index) if has_vectors else None
    return edge_attr.to_dense() if is_matrix(edge_attr) else edge_attr


def read_edges(
    layer: str, edge_index: Any, shape: Counts, flow: str
) -> tuple[tuple[Tensor, ...], tuple[int, int]]:
    """The targets and the sources of the edges, and how many nodes of each kind there are.

    Without a number of targets, a matrix has its own, and a list has as many as sources.
    """
    if isinstance(edge_index, sk.Pattern):
        rows, columns = edge_index.shape
        return tuple(to_torch(side) for side in edge_index.edges()), (rows, columns)
    check_tensors(layer, edge_index=edge_index)
    edges, targets, has_rows_first = edge_index, shape[1], flow == "target_to_source"
    if is_matrix(edge_index):
        edges = coo_indices(edge_index.detach().to_sparse(layout=torch.sparse_coo))
        targets, has_rows_first = edge_index.shape[0], True
    if edges.ndim != 2 or edges.shape[0] != 2:
        raise ValueError(f"{layer}: edge_index must be [2, edges], got {list(edges.shape)}")
    if edges.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{layer}: edge_index must be int32 or int64, got {edges.dtype}")
    # Plain rows, also of PyG's EdgeIndex, which has no memory of its own.
    sides = edges.unbind()[:: 1 if has_rows_first else -1]
    return sides, (targets if shape[0] is None else shape[0], shape[1])


@untraced
def graph_of(layer: str, edge_index: Any, device: torch.device, shape: Counts, flow: str) -> Graph:
    """The same graph for as long as `edge_index` lives and holds the same edges."""
    with torch.inference_mode(False), temporarily_clear_interpreter_stack():
        if isinstance(edge_index, sk.Pattern):
            return _of_pattern(edge_index, device)
        check_tensors(layer, edge_index=edge_index)
        given = unwrapped(edge_index)
        sides, counts = read_edges(layer, given, shape, flow)
        # A matrix's count of changes is not that of its indices, and `flow` turns a list's rows.
        version = None if is_matrix(given) else version_of(sides[0])
        graph, seen, last_flow = _by_tensor.get(given, (None, None, None))
        is_known = graph is not None and (graph.shape, last_flow) == (counts, flow)
        if not is_known or not all(
            is_unchanged(side, seen, kept) for side, kept in zip(sides, graph.edges, strict=True)
        ):
            graph = Graph(torch.stack(sides).long(), counts)
        _by_tensor[given] = graph, version, flow
        return cast(Graph, graph)


def _of_pattern(pattern: sk.Pattern, device: torch.device) -> Graph:
    if pattern not in _by_pattern or _by_pattern[pattern].edges.device != device:
        edges = torch.stack([to_torch(side) for side in pattern.edges()]).to(device)
        _by_pattern[pattern] = Graph(edges, (pattern.shape[0], pattern.shape[1]))
        # A copy, or the entry would keep its own key alive.
        _by_pattern[pattern].keep("pattern", lambda: copy.copy(pattern))
    return _by_pattern[pattern]

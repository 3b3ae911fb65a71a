"""From every form of `edge_index` to a pattern, which layers and steps then share."""

import copy
from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.utils.weak import WeakIdKeyDictionary

import skerry as sk
from skerry.torch._bridge import check_tensors, placed_like, to_torch, untraced

Kept = TypeVar("Kept")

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

    def pattern(self) -> sk.Pattern:
        def build() -> sk.Pattern:
            with placed_like(self.edges):
                return sk.Pattern.from_edges(self.edges[0], self.edges[1], self.shape)

        return self.keep("pattern", build)

    def with_loops(self, count: int, keeps_own: bool = False) -> "tuple[Graph, Tensor]":
        """A loop on each of the first `count` nodes follows the edges that stay, which it lists."""

        def build() -> tuple[Graph, Tensor]:
            stay = ((self.edges[0] != self.edges[1]) | keeps_own).nonzero()[:, 0]
            others = self.edges if len(stay) == self.edges.shape[1] else self.edges[:, stay]
            loops = torch.arange(count, device=self.edges.device).expand(2, -1)
            return Graph(torch.cat([others, loops], 1), self.shape), stay

        return self.keep(("loops", count, keeps_own), build)


def is_matrix(edge_index: Any) -> bool:
    return isinstance(edge_index, Tensor) and edge_index.layout != torch.strided


def plain_form(edge_index: Any) -> Any:
    """A matrix of the `torch_sparse` package becomes PyTorch's."""
    is_theirs = hasattr(edge_index, "to_torch_sparse_coo_tensor")
    return edge_index.to_torch_sparse_coo_tensor() if is_theirs else edge_index


@untraced
def values_of(matrix: Tensor) -> Tensor:
    """In the order of its graph's edges."""
    if matrix.layout == torch.sparse_csr:
        return matrix.values()
    listed = matrix.to_sparse(layout=torch.sparse_coo)
    values: Tensor = listed.values() if listed.is_coalesced() else listed._values()
    return values


@untraced
def graph_of(layer: str, edge_index: Any, like: Tensor, shape: tuple[Any, int], flow: str) -> Graph:
    """The same graph for as long as `edge_index` lives and holds the same edges.

    Without a number of targets, a matrix has its own, and a list has as many as sources.
    """
    with torch.inference_mode(False), temporarily_clear_interpreter_stack():
        if isinstance(edge_index, sk.Pattern):
            return _of_pattern(edge_index, like.device)
        check_tensors(layer, edge_index=edge_index)
        given = torch.func.debug_unwrap(edge_index)
        edges = (
            given.detach().to_sparse(layout=torch.sparse_coo)._indices()
            if is_matrix(given)
            else given
        )
        if edges.ndim != 2 or len(edges) != 2:
            raise ValueError(f"{layer}: edge_index must be [2, edges], got {list(edges.shape)}")
        if edges.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"{layer}: edge_index must be int32 or int64, got {edges.dtype}")
        if shape[0] is None:
            shape = (len(given) if is_matrix(given) else shape[1], shape[1])
        # Plain rows, also of PyG's EdgeIndex, which has no memory of its own.
        sides = edges.unbind()[:: 1 if is_matrix(given) or flow == "target_to_source" else -1]
        graph: Graph | None = _by_tensor.get(given)
        # A version counter would miss writes through NumPy, and inference tensors have none.
        is_known = graph is not None and (graph.shape, graph.edges.device) == (shape, edges.device)
        if not (graph and is_known and all(map(torch.equal, graph.edges, map(Tensor.long, sides)))):
            graph = _by_tensor[given] = Graph(torch.stack(sides).long(), shape)
        return graph


def _of_pattern(pattern: sk.Pattern, device: torch.device) -> Graph:
    if pattern not in _by_pattern or _by_pattern[pattern].edges.device != device:
        edges = torch.stack([to_torch(side) for side in pattern.edges()]).to(device)
        _by_pattern[pattern] = Graph(edges, (pattern.shape[0], pattern.shape[1]))
        # A copy, or the entry would keep its own key alive.
        _by_pattern[pattern].keep("pattern", lambda: copy.copy(pattern))
    return _by_pattern[pattern]

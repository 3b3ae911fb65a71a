"""Layers whose edges have a fixed weight."""

from typing import Any

import torch
from torch import Tensor, nn

from skerry.torch._features import is_watched
from skerry.torch._graphs.graph import Graph, is_matrix, plain_form, values_of
from skerry.torch._graphs.layer import GraphLayer, linear, pair
from skerry.torch._pattern_ops import sddmm, spmm


class GCNConv(GraphLayer):
    """`torch_geometric.nn.GCNConv`, with its arguments, state_dict and results."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if add_self_loops and not normalize:
            raise ValueError(f"{self._name}: add_self_loops needs normalize")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.improved, self.cached, self.normalize = improved, cached, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.lin = linear(in_channels, out_channels, bias=False, glorot=True)
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None
        self._first_graph: tuple[Graph, Tensor] | None = None

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.bias is not None:
            nn.init.zeros_(self.bias)
        self._first_graph = None

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        """`edge_index` is [2, edges], or a sparse matrix or `Pattern` with targets as rows."""
        if not isinstance(x, Tensor):
            raise ValueError(f"{self._name}: x must be one tensor. SAGEConv takes a pair")
        x, weights = self.lin(x), edge_weight
        if self._first_graph is not None:
            graph, weights = self._first_graph
        else:
            edge_index = plain_form(edge_index)
            graph = self._graph(edge_index, x, None, x.shape[self.node_dim])
            weights = values_of(edge_index) if is_matrix(edge_index) else weights
            weights = None if weights is None else weights.flatten()
            if self.normalize:
                graph, weights = self._normalised(graph, weights, is_matrix(edge_index), x.dtype)
                self._first_graph = (graph, weights) if self.cached else None
        return self._plus(self._aggregate(graph, x, weights), self.bias)

    def _normalised(
        self, graph: Graph, weights: Tensor | None, has_diagonal: bool, dtype: torch.dtype
    ) -> tuple[Graph, Tensor]:
        dtype = torch.promote_types(dtype, torch.float32)
        if self.add_self_loops:
            plain, nodes = graph, graph.shape[0]
            graph, stay = plain.with_loops(nodes, keeps_own=has_diagonal)
            # As in PyG: a matrix adds to its diagonal, and a list's own loop keeps its weight.
            if weights is not None:
                loops = weights.new_full((nodes,), 2 if self.improved else 1)
                if len(stay) < len(weights):
                    is_loop = plain.edges[0] == plain.edges[1]
                    loops = loops.index_put((plain.edges[0][is_loop],), weights[is_loop])
                weights = torch.cat([weights[stay] if len(stay) < len(weights) else weights, loops])
        if weights is not None:
            return graph, _by_degrees(graph, weights.to(dtype))
        return graph, graph.keep(
            dtype, lambda: _by_degrees(graph, torch.ones_like(graph.edges[0], dtype=dtype))
        )

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}"


def _by_degrees(graph: Graph, weights: Tensor) -> Tensor:
    """Each weight over the roots of its two ends' degrees."""
    with torch.autocast(weights.device.type, enabled=False):
        # Rows of 8 fill a vector, where a single column would be padded for each entry.
        degrees = spmm(weights, graph.pattern(), weights.new_ones(graph.shape[1], 8))
        factors = degrees.where(degrees != 0, 1).rsqrt() * (degrees != 0)
        return weights * sddmm(factors, factors, graph.pattern()) / 8


class SAGEConv(GraphLayer):
    """`torch_geometric.nn.SAGEConv`, with its arguments, state_dict and results."""

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        aggr: Any = "mean",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        source, target = pair(in_channels)
        if aggr == "lstm":
            sizes = {"in_channels": source, "out_channels": source}
            kwargs["aggr_kwargs"] = sizes | (kwargs.get("aggr_kwargs") or {})
        super().__init__(aggr, **kwargs)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.normalize, self.root_weight, self.project = normalize, root_weight, project
        if project and source <= 0:
            raise ValueError(f"{self._name}: project needs in_channels, got {in_channels}")
        if project:
            self.lin = linear(source, source, bias=True)
        widen = getattr(self._modules.get("aggr_module"), "get_out_channels", None)
        self.lin_l = linear(widen(source) if widen else source, out_channels, bias)
        if root_weight:
            self.lin_r = linear(target, out_channels, bias=False)

    def forward(self, x: Any, edge_index: Any, size: tuple[int, int] | None = None) -> Tensor:
        """`x` may be a pair, for sources and targets. The rest is as in `GCNConv`."""
        (source, target), edge_index = pair(x), plain_form(edge_index)
        if self.project:
            source = self.lin(source).relu()
        stated = None if size is None else size[self.flow == "source_to_target"]
        targets = stated if target is None else target.shape[self.node_dim]
        graph = self._graph(edge_index, source, targets, source.shape[self.node_dim])
        weights = values_of(edge_index) if is_matrix(edge_index) else None
        out: Tensor = self.lin_l(self._aggregate(graph, source, weights))
        if self.root_weight and target is not None:
            out = (
                out + self.lin_r(target)
                if is_watched(self.lin_l)
                else self._plus(out, self.lin_r(target))
            )
        return nn.functional.normalize(out, dim=-1) if self.normalize else out

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, aggr={self.aggr}"

"""Layers whose edges have a fixed weight."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Proxy

from skerry._stored import upgrade_gcn
from skerry.torch._bridge import is_recorded, is_transformed
from skerry.torch._features import is_watched
from skerry.torch._graphs.graph import Graph, is_matrix, own_size, plain_form, values_of
from skerry.torch._graphs.layer import GraphLayer, pair
from skerry.torch._graphs.linear import linear
from skerry.torch._modules import call_as_leaf


class GCNConv(GraphLayer, is_in_pyg=True):
    """`torch_geometric.nn.GCNConv`, with its arguments, state_dict and results."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)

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
            raise ValueError(f"{self._kind}: does not support adding self-loops without normalize")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.improved, self.cached, self.normalize = improved, cached, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.lin = linear(in_channels, out_channels, bias=False, glorot=True)
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.bias is not None:
            nn.init.zeros_(self.bias)
        # Under PyG's names, since programs clear these. The edges have their loops.
        self._cached_edge_index: tuple[Tensor, Tensor | None] | None = None
        self._cached_adj_t = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        upgrade_gcn(self)

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Any:
        """`edge_index` is [2, edges], or a sparse matrix or `Pattern` with targets as rows."""
        if isinstance(edge_index, Proxy):
            return call_as_leaf(self, edge_index, x, edge_index, edge_weight)
        if not isinstance(x, Tensor):
            raise ValueError(
                f"{self._kind}: does not support bipartite graphs, so x must be one tensor. "
                "SAGEConv takes a pair"
            )
        if self._needs_messages():
            return self._pass_messages(x, edge_index, edge_weight)
        self._check_nodes(x, may_be_batched=True)
        cache = self._cached_edge_index if self.normalize else None
        edge_index, weights = cache or (plain_form(edge_index), edge_weight)
        graph = self._graph(edge_index, x, None)
        weights = values_of(edge_index) if is_matrix(edge_index) else weights
        weights = None if weights is None else weights.to_dense().flatten()
        if self.normalize and cache is None:
            graph, weights = self._normalised(graph, weights, is_matrix(edge_index), x.dtype)
            if self.cached and not (is_recorded() or is_transformed()):
                self._cached_edge_index = self._as_given(graph), weights.to(x.dtype)
        return self._plus(self._aggregate(graph, self.lin(x), weights), self.bias)

    def _normalised(
        self, graph: Graph, weights: Tensor | None, has_diagonal: bool, dtype: torch.dtype
    ) -> tuple[Graph, Tensor]:
        dtype = torch.promote_types(dtype, torch.float32)
        if self.add_self_loops:
            plain, nodes = graph, graph.shape[0]
            graph, stay = plain.with_loops(nodes, keeps_own=has_diagonal)
            # As in PyG: a matrix adds to its diagonal, and a list's own loop keeps its weight.
            if weights is not None:
                loops = weights.new_full((nodes + 1,), 2 if self.improved else 1)
                if not (has_diagonal or plain.is_all(stay)):
                    targets, sources = plain.edges.unbind()
                    loops = loops.scatter(0, targets.where(targets == sources, nodes), weights)
                    weights = weights.index_select(0, stay)
                weights = torch.cat([weights, loops[:nodes]])
        if weights is None:
            return graph, graph.ones_by_degrees(dtype)
        return graph, graph.by_degrees(weights.to(dtype))

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}"


class SAGEConv(GraphLayer, is_in_pyg=True):
    """`torch_geometric.nn.SAGEConv`, with its arguments, state_dict and results."""

    # propagate_type: (x: OptPairTensor)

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
            raise ValueError(
                f"{self._kind}: does not support lazy sizes with project, got {in_channels}"
            )
        if project:
            self.lin = linear(source, source, bias=True)
        widen = getattr(self._modules.get("aggr_module"), "get_out_channels", None)
        self.lin_l = linear(widen(source) if widen else source, out_channels, bias)
        if root_weight:
            self.lin_r = linear(target, out_channels, bias=False)
        self.reset_parameters()

    def forward(self, x: Any, edge_index: Any, size: tuple[int, int] | None = None) -> Any:
        """`x` may be a pair, for sources and targets. The rest is as in `GCNConv`."""
        if isinstance(edge_index, Proxy):
            return call_as_leaf(self, edge_index, x, edge_index, size)
        if self._needs_messages():
            return self._pass_messages(x, edge_index, size)
        (source, target), edge_index = pair(x), plain_form(edge_index)
        self._check_nodes(source, target, may_be_batched=True)
        if self.project:
            source = self.lin(source).relu()
        elif is_matrix(source):
            source = source.to_dense()
        if size is None and target is None:
            size = own_size(edge_index)
        graph = self._graph(edge_index, source, target, size)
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

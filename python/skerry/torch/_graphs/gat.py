"""Graph attention networks. Scores and weights are [heads, edges]."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Proxy

from skerry.torch import _composed
from skerry.torch._graphs.graph import Graph, edge_features, is_matrix, own_size, plain_form
from skerry.torch._graphs.layer import GraphLayer, pair
from skerry.torch._graphs.linear import linear
from skerry.torch._modules import call_as_leaf
from skerry.torch._pattern_ops import additive_scores, sddmm, sparse_softmax

Channels = int | tuple[int, int]

_FILLS = {"add": "sum", "mul": "prod", "min": "amin", "max": "amax"}


class _Attention(GraphLayer):
    in_channels: Channels
    out_channels: int
    heads: int
    concat: bool
    dropout: float
    add_self_loops: bool
    edge_dim: int | None
    fill_value: float | Tensor | str
    residual: bool

    def _projection(self, channels: int, bias: bool = False) -> nn.Linear:
        return linear(channels, self.heads * self.out_channels, bias, glorot=True)

    def _vector(self) -> nn.Parameter:
        return nn.Parameter(torch.empty(1, self.heads, self.out_channels))

    def _add_last_parameters(self, bias: bool) -> None:
        width = self.out_channels * (self.heads if self.concat else 1)
        self.lin_edge = None if self.edge_dim is None else self._projection(self.edge_dim)
        self.res = linear(pair(self.in_channels)[1], width, False, True) if self.residual else None
        self.bias = nn.Parameter(torch.empty(width)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        bound = math.sqrt(6 / (self.heads + self.out_channels))
        for name in ("att", "att_src", "att_dst", "att_edge"):
            if (vector := getattr(self, name, None)) is not None:
                nn.init.uniform_(vector, -bound, bound)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def _by_head(self, rows: Tensor) -> Tensor:
        return rows.view(rows.shape[0], self.heads, self.out_channels).transpose(0, 1)

    def _looped(self, graph: Graph, edge_attr: Tensor | None) -> tuple[Graph, Tensor | None]:
        if edge_attr is not None and edge_attr.ndim == 1:
            edge_attr = edge_attr[:, None]
        if not self.add_self_loops:
            return graph, edge_attr
        count = min(graph.shape)
        looped, stay = graph.with_loops(count)
        if edge_attr is None:
            return looped, None
        if edge_attr.shape[0] != graph.edges.shape[1]:
            raise ValueError(
                f"{self._kind}: edge_attr must have a row for each of the {graph.edges.shape[1]} "
                f"edges, got shape {list(edge_attr.shape)}"
            )
        own = edge_attr.index_select(0, stay)
        if isinstance(self.fill_value, str):
            ends = self._as_given(graph)[1].index_select(0, stay)
            fills = _pooled(own, ends, max(graph.shape), self.fill_value)[:count]
        else:
            fills = torch.as_tensor(self.fill_value, dtype=own.dtype, device=own.device)
        return looped, torch.cat([own, fills.expand(count, own.shape[1])])

    def _attend(self, graph: Graph, scores: Tensor, values: Tensor, target: Tensor | None) -> Any:
        pattern = graph.pattern()
        weights = sparse_softmax(scores, pattern)
        weights = nn.functional.dropout(weights, self.dropout, self.training)
        out = self._reduce(weights, pattern, values).transpose(0, 1)
        out = out.flatten(1) if self.concat else out.mean(1)
        if self.res is not None and target is not None:
            out = out + self.res(target)
        return (out if self.bias is None else out + self.bias), weights

    def _listed(self, edge_index: Any, graph: Graph, weights: Tensor) -> tuple[Tensor, Tensor]:
        weights = weights.T.contiguous()
        if not is_matrix(edge_index):
            return self._as_given(graph), weights
        shape = (*graph.shape, self.heads)
        matrix = torch.sparse_coo_tensor(graph.edges, weights, shape, check_invariants=False)
        matrix = matrix.coalesce()
        return matrix.to_sparse(layout=edge_index.layout), matrix.values()

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, heads={self.heads}"


def _pooled(rows: Tensor, ends: Tensor, count: int, how: str) -> Tensor:
    if how == "mean":  # ONNX has no such scatter, and PyTorch's exporter writes another in silence.
        lengths = _pooled(torch.ones_like(rows[:, :1]), ends, count, "sum")
        return _pooled(rows, ends, count, "sum") / lengths.clamp(min=1)
    how = _FILLS.get(how, how)
    start = rows.new_full((count, rows.shape[1]), float(how == "prod"))
    return start.scatter_reduce(0, ends[:, None].expand_as(rows), rows, how, include_self=False)


class GATConv(_Attention, is_in_pyg=True):
    """`torch_geometric.nn.GATConv`, with its arguments, state_dict and results."""

    # propagate_type: (x: OptPairTensor, alpha: Tensor)
    # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str = "mean",
        bias: bool = True,
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(node_dim=0, **kwargs)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.heads, self.concat, self.negative_slope = heads, concat, negative_slope
        self.dropout, self.add_self_loops, self.edge_dim = dropout, add_self_loops, edge_dim
        self.fill_value, self.residual = fill_value, residual
        self.lin = self.lin_src = self.lin_dst = None
        if isinstance(in_channels, int):
            self.lin = self._projection(in_channels)
        else:
            self.lin_src, self.lin_dst = map(self._projection, in_channels)
        self.att_src, self.att_dst = self._vector(), self._vector()
        self.att_edge = None if edge_dim is None else self._vector()
        self._add_last_parameters(bias)

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        size: tuple[int, int] | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """`x` is [nodes, in channels], or a pair of those for sources and targets.

        `edge_index` is [2, edges], or a sparse matrix or a `Pattern` whose rows are the targets.
        `return_attention_weights` gives (output, (edges, weights)), with weights [edges, heads].
        """
        arguments = x, edge_index, edge_attr, size, return_attention_weights
        if isinstance(edge_index, Proxy):
            return call_as_leaf(self, edge_index, *arguments)
        if self._needs_messages():
            return self._pass_messages(*arguments)
        (source, target), edge_index = pair(x), plain_form(edge_index)
        self._check_nodes(source, target)
        if size is None and target is None and not self.add_self_loops:
            size = own_size(edge_index)
        edge_attr = None if self.lin_edge is None else edge_features(edge_index, edge_attr)
        graph, edge_attr = self._looped(self._graph(edge_index, source, target, size), edge_attr)
        to_sources: Any = self.lin or self.lin_src
        to_targets: Any = self.lin or self.lin_dst
        values = self._by_head(to_sources(source))
        if target is None:
            own = values.new_zeros(self.heads, graph.shape[0], 1)
        else:
            is_same = target is source and to_targets is to_sources
            own = _dot(values if is_same else self._by_head(to_targets(target)), self.att_dst)
        scores = _outer_sums(graph, own, _dot(values, self.att_src))
        if edge_attr is not None and self.lin_edge is not None and self.att_edge is not None:
            # The two linear maps are joined first, so that nothing has the size edges x width.
            units = torch.eye(edge_attr.shape[1], dtype=edge_attr.dtype, device=edge_attr.device)
            joined = _dot(self._by_head(self.lin_edge(units)), self.att_edge)[..., 0]
            scores = scores + joined @ edge_attr.T
        scores = nn.functional.leaky_relu(scores, self.negative_slope)
        out, weights = self._attend(graph, scores, values, target)
        return (out, self._listed(edge_index, graph, weights)) if return_attention_weights else out


def _dot(vectors: Tensor, weight: Tensor) -> Tensor:
    """[heads, rows, 1]"""
    return vectors @ weight[0, :, :, None]


def _outer_sums(graph: Graph, of_target: Tensor, of_source: Tensor) -> Tensor:
    """As a dot product, whose gradient has the same bits on every run. Rows of 8 fill a vector."""
    pad = nn.functional.pad
    a, b = pad(of_target, (0, 1), value=1), pad(of_source, (1, 0), value=1)
    return sddmm(pad(a, (0, 6)), pad(b, (0, 6)), graph.pattern())


class GATv2Conv(_Attention, is_in_pyg=True):
    """`torch_geometric.nn.GATv2Conv`, with its arguments, state_dict and results.

    Only `edge_attr` makes it keep edges x width in memory.
    """

    # propagate_type: (x: PairTensor, alpha: Tensor)
    # edge_updater_type: (x: PairTensor, edge_attr: OptTensor)

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str = "mean",
        bias: bool = True,
        share_weights: bool = False,
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(node_dim=0, **kwargs)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.heads, self.concat, self.negative_slope = heads, concat, negative_slope
        self.dropout, self.add_self_loops, self.edge_dim = dropout, add_self_loops, edge_dim
        self.fill_value, self.residual, self.share_weights = fill_value, residual, share_weights
        source, target = pair(in_channels)
        self.lin_l = self._projection(source, bias)
        self.lin_r = self.lin_l if share_weights else self._projection(target, bias)
        self.att = self._vector()
        self._add_last_parameters(bias)

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """As `GATConv`'s."""
        arguments = x, edge_index, edge_attr, return_attention_weights
        if isinstance(edge_index, Proxy):
            return call_as_leaf(self, edge_index, *arguments)
        if self._needs_messages():
            return self._pass_messages(*arguments)
        (source, target), edge_index = pair(x), plain_form(edge_index)
        if target is None:
            raise ValueError(f"{self._kind}: x must have the targets' features, got None")
        self._check_nodes(source, target)
        graph = self._graph(edge_index, source, target)
        graph, edge_attr = self._looped(graph, edge_features(edge_index, edge_attr))
        values = self._by_head(self.lin_l(source))
        own = (
            values if self.share_weights and target is source else self._by_head(self.lin_r(target))
        )
        operands, slope = (own, values, self.att[0]), self.negative_slope
        if edge_attr is None:
            scores = additive_scores(*operands, graph.pattern(), slope)
        elif self.lin_edge is None:
            shape = list(edge_attr.shape)
            raise ValueError(f"{self._kind}: edge_attr needs edge_dim, got shape {shape}")
        else:
            entries = _composed.Entries(graph.edges, graph.shape)
            extra = self._by_head(self.lin_edge(edge_attr))
            scores = _composed.additive_scores(*operands, entries, slope, extra)
        out, weights = self._attend(graph, scores, values, target)
        return (out, self._listed(edge_index, graph, weights)) if return_attention_weights else out

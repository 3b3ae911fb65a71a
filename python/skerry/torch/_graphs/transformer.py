"""PyG's graph transformer layer, on fused attention."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Proxy

import skerry as sk
from skerry.torch._attention import sparse_attention
from skerry.torch._bridge import check_tensors
from skerry.torch._graphs.graph import Graph, edge_features, plain_form
from skerry.torch._graphs.layer import GraphLayer, pair
from skerry.torch._graphs.linear import linear
from skerry.torch._graphs.traced import find_graph
from skerry.torch._modules import call_as_leaf


class TransformerConv(GraphLayer, is_in_pyg=True):
    """`torch_geometric.nn.TransformerConv`, with its arguments, state_dict and results.

    Each node attends to the sources of its edges. Without `edge_dim`, nothing has the size
    edges x width. An `in_channels` of -1 is taken from the first input, and a pair is for sources
    and targets.
    """

    # propagate_type: (query: Tensor, key: Tensor, value: Tensor, edge_attr: OptTensor)

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        beta: bool = False,
        dropout: float = 0.0,
        edge_dim: int | None = None,
        bias: bool = True,
        root_weight: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(node_dim=0, **kwargs)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.heads = heads
        self.concat = concat
        self.beta = beta and root_weight
        self.dropout = dropout
        self.edge_dim = edge_dim
        self.root_weight = root_weight

        source, target = pair(in_channels)
        width = heads * out_channels
        out_width = width if concat else out_channels
        self.lin_key = linear(source, width, bias)
        self.lin_query = linear(target, width, bias)
        self.lin_value = linear(source, width, bias)
        self.lin_edge = None if edge_dim is None else linear(edge_dim, width, bias=False)
        self.lin_skip = linear(target, out_width, bias)  # Checkpoints have it even if unused.
        self.lin_beta = linear(3 * out_width, 1, bias=False) if self.beta else None
        self._alpha = None  # Where PyG's `message` leaves the weights.
        self.reset_parameters()

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Tensor | sk.Pattern,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """`x` is [nodes, in channels], or a pair of those for sources and targets.

        `edge_index` is [2, edges], or a sparse matrix or a `Pattern` whose rows are the targets.
        As in PyG, a `return_attention_weights` of either True or False gives
        (output, (edge_index, weights)), with weights [edges, heads].
        """
        arguments = x, edge_index, edge_attr, return_attention_weights
        if isinstance(edge_index, Proxy):
            return call_as_leaf(self, edge_index, *arguments)
        if self._needs_messages():
            return self._pass_messages(*arguments)
        (source, target), edges = pair(x), plain_form(edge_index)
        self._check_nodes(source, target)
        is_sum, pattern = self.aggr in ("add", "sum"), edges
        if not (is_sum and isinstance(edges, sk.Pattern)):
            graph = self._graph(edges, source, target)
            pattern = graph.pattern()
        q = self._by_head(self.lin_query(target))
        k, v = self._by_head(self.lin_key(source)), self._by_head(self.lin_value(source))
        edge_keys, edge_values = self._edge_vectors(edge_features(edges, edge_attr))
        has_weights = isinstance(return_attention_weights, bool)
        dropout = self.dropout if self.training else 0.0
        weights: Any
        if is_sum:
            options: Any = {"dropout": dropout, "return_weights": has_weights}
            results = sparse_attention(
                q, k, v, pattern, edge_keys=edge_keys, edge_values=edge_values, **options
            )
            messages, weights = results if has_weights else (results, None)
            messages = messages.squeeze(0).transpose(0, 1)
        else:
            _, weights = sparse_attention(
                q, k, v, pattern, edge_keys=edge_keys, return_weights=True
            )
            kept = nn.functional.dropout(weights, dropout)[0]
            messages = self._reduce_with(kept, graph, v[0], edge_values).transpose(0, 1)
        out = self._with_root(messages.flatten(1) if self.concat else messages.mean(1), target)
        return (out, (edge_index, weights[0].T.contiguous())) if has_weights else out

    def _reduce_with(
        self, weights: Tensor, graph: Graph, v: Tensor, extra: Tensor | None
    ) -> Tensor:
        if extra is None:
            return self._reduce(weights, graph.pattern(), v)
        # Each edge has a vector of its own, and so becomes a source.
        targets, sources = graph.edges.unbind()
        count = targets.shape[0]
        edges = torch.stack([torch.arange(count, device=v.device), targets])
        own = find_graph(self._kind, edges, v, (graph.shape[0], count), "source_to_target")
        return self._reduce(weights, own.pattern(), v[:, sources] + extra[0])

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, heads={self.heads}"

    def _by_head(self, rows: Tensor) -> Tensor:
        """A view as [1, heads, rows, out channels]."""
        return rows.view(1, rows.shape[0], self.heads, self.out_channels).transpose(1, 2)

    def _edge_vectors(self, edge_attr: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
        """What each edge adds to its key and to its value."""
        if self.lin_edge is not None:
            check_tensors(self._kind, edge_attr=edge_attr)
            vectors = self._by_head(self.lin_edge(edge_attr))
            return vectors, vectors
        if edge_attr is None:
            return None, None
        if edge_attr.ndim != 3:
            raise ValueError(
                f"{self._kind}: edge_attr needs edge_dim unless it is [edges, heads, channels], "
                f"got shape {list(edge_attr.shape)}"
            )
        return None, edge_attr.expand(-1, self.heads, self.out_channels).transpose(0, 1)[None]

    def _with_root(self, messages: Tensor, target: Tensor) -> Tensor:
        if not self.root_weight:
            # Backward reads the attention's output, which an in-place activation would change.
            return messages.clone() if self.concat and messages.requires_grad else messages
        root: Tensor = self.lin_skip(target)
        if self.lin_beta is None:
            return messages + root
        gate: Tensor = self.lin_beta(torch.cat([messages, root, messages - root], 1)).sigmoid()
        return torch.lerp(messages, root, gate)

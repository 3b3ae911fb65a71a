"""PyG's graph transformer layer, on fused attention."""

from typing import Any

import torch
from torch import Tensor, nn

import skerry as sk
from skerry.torch._attention import sparse_attention
from skerry.torch._bridge import check_tensors, to_torch
from skerry.torch._graphs.graph import plain_form
from skerry.torch._graphs.layer import GraphLayer, linear, pair


class TransformerConv(GraphLayer):
    """`torch_geometric.nn.TransformerConv`, with its arguments, state_dict and results.

    Each node attends to the sources of its edges. Without `edge_dim`, nothing has the size
    edges x width. An `in_channels` of -1 is taken from the first input, and a pair is for sources
    and targets.
    """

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

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Tensor | sk.Pattern,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """`x` is [nodes, in channels], or a pair of those for sources and targets.

        `edge_index` is [2, edges], or a sparse matrix or a `Pattern` whose rows are the targets.
        Only a `Pattern` compiles without a graph break. As in PyG, a `return_attention_weights` of
        either True or False gives (output, (edge_index, weights)), with weights [edges, heads].
        """
        source, target = pair(x)
        self._check_nodes(source, target)
        pattern, needs_messages = edge_index, self._needs_messages()
        if needs_messages or not isinstance(pattern, sk.Pattern):
            graph = self._graph(plain_form(edge_index), source, len(target), len(source))
            pattern = graph.pattern()
        q = self._by_head(self.lin_query(target))
        k, v = self._by_head(self.lin_key(source)), self._by_head(self.lin_value(source))
        extra = self._edge_vectors(edge_attr)
        has_weights = isinstance(return_attention_weights, bool)
        dropout = self.dropout if self.training else 0.0
        weights: Any
        if self.aggr in ("add", "sum") and not needs_messages:
            options: Any = {"dropout": dropout, "return_weights": has_weights}
            results = sparse_attention(
                q, k, v, pattern, edge_keys=extra, edge_values=extra, **options
            )
            messages, weights = results if has_weights else (results, None)
            messages = messages.squeeze(0).transpose(0, 1)
        else:
            _, weights = sparse_attention(q, k, v, pattern, edge_keys=extra, return_weights=True)
            kept = nn.functional.dropout(weights, dropout)[0]
            if needs_messages:
                vectors = None if extra is None else extra[0].transpose(0, 1)
                messages = self._pass_messages(graph, v[0].transpose(0, 1), kept.T, vectors)
            else:
                messages = self._reduce_with(kept, pattern, v[0], extra).transpose(0, 1)
        out = self._with_root(messages.flatten(1) if self.concat else messages.mean(1), target)
        return (out, (edge_index, weights[0].T.contiguous())) if has_weights else out

    def _reduce_with(
        self, weights: Tensor, pattern: sk.Pattern, v: Tensor, extra: Tensor | None
    ) -> Tensor:
        if extra is None:
            return self._reduce(weights, pattern, v)
        # Each edge has a vector of its own, and so becomes a source.
        rows, columns = (to_torch(side) for side in pattern.edges())
        own = sk.Pattern.from_edges(rows, torch.arange(len(rows)), (pattern.shape[0], len(rows)))
        return self._reduce(weights, own, v[:, columns] + extra[0])

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, heads={self.heads}"

    def _by_head(self, rows: Tensor) -> Tensor:
        """A view as [1, heads, rows, out channels]."""
        return rows.view(1, rows.shape[0], self.heads, self.out_channels).transpose(1, 2)

    def _edge_vectors(self, edge_attr: Tensor | None) -> Tensor | None:
        if self.lin_edge is None:
            if edge_attr is not None:
                shape = list(edge_attr.shape)
                raise ValueError(f"TransformerConv: edge_attr needs edge_dim, got shape {shape}")
            return None
        check_tensors("TransformerConv", edge_attr=edge_attr)
        return self._by_head(self.lin_edge(edge_attr))

    def _with_root(self, messages: Tensor, target: Tensor) -> Tensor:
        if not self.root_weight:
            # Backward reads the attention's output, which an in-place activation would change.
            return messages.clone() if self.concat and messages.requires_grad else messages
        root: Tensor = self.lin_skip(target)
        if self.lin_beta is None:
            return messages + root
        gate: Tensor = self.lin_beta(torch.cat([messages, root, messages - root], 1)).sigmoid()
        return torch.lerp(messages, root, gate)

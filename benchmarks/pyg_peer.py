"""PyG, the peer of the tests and benchmarks of the graph layers."""

from unittest import mock

import torch

# PyG passes two classes to `torch.jit.script` on import, which PyTorch 2.16 no longer has.
with mock.patch.object(torch.jit, "script", lambda scripted: scripted, create=True):
    from torch_geometric import EdgeIndex, explain
    from torch_geometric.nn import GATConv, GATv2Conv, GCNConv, SAGEConv, TransformerConv, to_hetero

__all__ = [
    "EdgeIndex",
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "SAGEConv",
    "TransformerConv",
    "explain",
    "to_hetero",
]

"""A drop-in for torch_cluster 1.6: its searches, farthest points and grid."""

from skerry._absent import absent_ops
from skerry.torch_cluster._sample import fps, grid_cluster
from skerry.torch_cluster._search import knn, knn_graph, nearest, radius, radius_graph

__version__ = "1.6.3"

_absent = absent_ops("torch_cluster", "Install torch_cluster itself")
graclus_cluster, random_walk, neighbor_sampler = map(
    _absent, ("graclus_cluster", "random_walk", "neighbor_sampler")
)

__all__ = ["fps", "grid_cluster", "knn", "knn_graph", "nearest", "radius", "radius_graph"]

"""Skerry's ops on PyTorch tensors, with autograd and autocast.

They are registered with `torch.library` as `torch.ops.skerry`. On CUDA they run on PyTorch's
current stream and take their memory from its allocator.
"""

from skerry._stored import add_moved_names as _add_moved_names
from skerry.torch._attention import sparse_attention
from skerry.torch._batch_norm import batch_norm
from skerry.torch._boxes import box_iou, box_overlap, nms, points_in_boxes, points_in_each_box
from skerry.torch._clip import clip_grad_norm_
from skerry.torch._collection import EmbeddingBagCollection
from skerry.torch._conv import sparse_conv
from skerry.torch._dense import dense_to_sparse, sparse_to_dense
from skerry.torch._detect.anchors import AnchorDecoder
from skerry.torch._detect.centers import CenterDecoder
from skerry.torch._detect.layer import Detections
from skerry.torch._detect.selection import BoxFilter, BoxNMS
from skerry.torch._embedding import Embedding, EmbeddingBag
from skerry.torch._export.call import export
from skerry.torch._graphs.convolutions import GCNConv, SAGEConv
from skerry.torch._graphs.gat import GATConv, GATv2Conv
from skerry.torch._graphs.transformer import TransformerConv
from skerry.torch._hsigmoid import hsigmoid_loss
from skerry.torch._hsigmoid_module import HSigmoidLoss
from skerry.torch._merge import MergedSites, merge_sites
from skerry.torch._network import Network, SparseOutput, export_onnx
from skerry.torch._optimizers import SGD, Adam, Lamb, RowwiseAdagrad
from skerry.torch._patches import patch_attention
from skerry.torch._pattern_ops import additive_scores, sddmm, sparse_softmax, spmm
from skerry.torch._points import (
    Neighbours,
    farthest_points,
    knn,
    radius_search,
    segment_reduce,
    serialize,
)
from skerry.torch._pool import pool_rows, sparse_avg_pool, sparse_max_pool, sparse_sum_pool
from skerry.torch._rows import to_selected_rows, to_sparse_coo

__all__ = [
    "SGD",
    "Adam",
    "AnchorDecoder",
    "BoxFilter",
    "BoxNMS",
    "CenterDecoder",
    "Detections",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "HSigmoidLoss",
    "Lamb",
    "MergedSites",
    "Neighbours",
    "Network",
    "RowwiseAdagrad",
    "SAGEConv",
    "SparseOutput",
    "TransformerConv",
    "additive_scores",
    "batch_norm",
    "box_iou",
    "box_overlap",
    "clip_grad_norm_",
    "dense_to_sparse",
    "export",
    "export_onnx",
    "farthest_points",
    "hsigmoid_loss",
    "knn",
    "merge_sites",
    "nms",
    "patch_attention",
    "points_in_boxes",
    "points_in_each_box",
    "pool_rows",
    "radius_search",
    "sddmm",
    "segment_reduce",
    "serialize",
    "sparse_attention",
    "sparse_avg_pool",
    "sparse_conv",
    "sparse_max_pool",
    "sparse_softmax",
    "sparse_sum_pool",
    "sparse_to_dense",
    "spmm",
    "to_selected_rows",
    "to_sparse_coo",
]

_add_moved_names()

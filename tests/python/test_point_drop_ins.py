"""flash_attn, torch_cluster, Pointcept's ops and PointNet++, called as their users call them."""

import math

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from processes import python
from skerry import flash_attn, pointops, pointrope, torch_cluster, torch_scatter
from skerry._pcdet import pointnet2_batch, pointnet2_stack

LINE = torch.nn.functional.pad(tensor([[0.0], [1], [3], [7], [20], [21]]), (0, 2))
ENDS = tensor([4, 6], dtype=torch.int32)
BATCH = tensor([0, 0, 0, 0, 1, 1])


def attend(q, k, v, left=-1, right=-1):
    """One sequence. The last query is on the last key."""
    behind = (torch.arange(len(q))[:, None] + len(k) - len(q)) - torch.arange(len(k))
    keeps = ((behind <= left) | (left < 0)) & ((-behind <= right) | (right < 0))
    k, v = (own.repeat_interleave(q.shape[1] // k.shape[1], 1) for own in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q, k) / math.sqrt(q.shape[2])
    weights = scores.masked_fill(~keeps, -1e30).softmax(2) * keeps
    return torch.einsum("hqk,khd->qhd", weights, v)


@pytest.mark.parametrize("window", [(-1, -1), (-1, 0), (2, 1), (0, -1)])
def test_flash_attention_aligns_at_the_bottom_right(window):
    asking, keys = [3, 0, 7, 2, 4], [5, 2, 4, 0, 4]
    q = torch.randn(sum(asking), 4, 8, requires_grad=True)
    kv = torch.randn(sum(keys), 2, 2, 8, requires_grad=True)
    offsets = [tensor([0, *own]).cumsum(0).int() for own in (asking, keys)]
    options = {"causal": True} if window == (-1, 0) else {"window_size": window}
    own = flash_attn.flash_attn_varlen_kvpacked_func(q, kv, *offsets, 7, 5, **options)
    pairs = zip(q.split(asking), kv.split(keys), strict=True)
    right = torch.cat([attend(rows, *both.unbind(1), *window) for rows, both in pairs])
    assert_close(own, right)
    assert_close(*(torch.autograd.grad(out.square().sum(), (q, kv)) for out in (own, right)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_flash_attention_keeps_the_dtype(dtype):
    qkv = torch.randn(2, 300, 3, 2, 16).to(dtype)
    right = torch.stack([attend(*own.float().unbind(1)) for own in qkv]).to(dtype)
    assert_close(flash_attn.flash_attn_qkvpacked_func(qkv), right, atol=4e-3, rtol=0)
    own = flash_attn.flash_attn_varlen_qkvpacked_func(qkv.flatten(0, 1), tensor([0, 300, 600]), 300)
    assert_close(own, right.flatten(0, 1), atol=4e-3, rtol=0)
    with pytest.raises(NotImplementedError, match="softcap"):
        flash_attn.flash_attn_qkvpacked_func(qkv, softcap=30.0)
    with pytest.raises(ValueError, match="cu_seqlens_q must ascend"):
        flash_attn.flash_attn_varlen_qkvpacked_func(qkv[0], tensor([0, 9, 5]), 9)


@pytest.mark.slow
def test_transformers_and_pyg_are_not_misled():
    program = """
import flash_attn, torch, transformers
from torch_geometric.nn.pool import voxel_grid
assert not transformers.utils.is_flash_attn_2_available()
config = transformers.LlamaConfig(
    vocab_size=9, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2
)
assert transformers.LlamaModel(config)(torch.tensor([[1, 2]]))[0].isfinite().all()
print(voxel_grid(torch.tensor([[0.0, 0], [11, 9], [2, 8]]), 5).tolist())
"""
    done = python("-m", "skerry", "exec", "-c", program)
    assert done.stdout == "[0, 5, 3]\n", done.stderr


def test_torch_cluster_keeps_the_order_of_an_edge_index():
    assert torch_cluster.knn(LINE, LINE[[2, 4]], 3, BATCH, tensor([0, 1])).tolist() == [
        [0, 0, 0, 1, 1],
        [2, 1, 0, 4, 5],
    ]
    assert torch_cluster.knn_graph(LINE, 1, BATCH).tolist() == [[1, 0, 1, 2, 5, 4], [*range(6)]]
    graph = torch_cluster.radius_graph(LINE, 3, BATCH, flow="target_to_source")
    assert graph.tolist() == [[0, 1, 1, 2, 4, 5], [1, 0, 2, 1, 5, 4]]
    assert torch_cluster.fps(LINE, BATCH, 0.6, random_start=False).tolist() == [0, 3, 2, 4, 5]
    assert torch_cluster.nearest(LINE, LINE[[0, 3]]).tolist() == [0, 0, 0, 1, 1, 1]
    with pytest.raises(ValueError, match="batch_x must be sorted"):
        torch_cluster.knn(LINE, LINE, 1, BATCH.flip(0), BATCH)


def test_pointops_pads_with_minus_one_and_groups_zeros_there():
    rows, distances = pointops.knn_query(3, LINE, ENDS)
    assert (rows[4].tolist(), distances[4].tolist()) == ([4, 5, -1], [0, 1, 1e5])
    features = torch.arange(1.0, 7)[:, None].requires_grad_()
    grouped = pointops.grouping(rows, features, LINE, with_xyz=True)
    assert grouped[4].tolist() == [[0, 0, 0, 5], [1, 0, 0, 6], [0, 0, 0, 0]]
    assert torch.autograd.grad(grouped.sum(), features)[0][:, 0].tolist() == [3, 4, 4, 1, 2, 2]
    assert pointops.ball_query(3, 2.5, 0, LINE, ENDS)[0][2].tolist() == [2, 1, -1]
    assert pointops.farthest_point_sampling(LINE, ENDS, tensor([2, 5])).tolist() == [0, 3, 4, 5, 4]
    between = pointops.interpolation(
        LINE, tensor([[1.5, 0, 0]]), features, ENDS[1:], tensor([1]), 2
    )
    assert between.item() == pytest.approx((2 / 0.5 + 1 / 1.5) / (1 / 0.5 + 1 / 1.5))


def test_pointrope_turns_each_third_of_a_head_and_back():
    tokens, places = tensor([[[[1.0, 0, 0, 1, 3, 4]]]]), tensor([[[1, 2, 0]]])
    pointrope.pointrope(tokens, places, 100, 1)
    right = [math.cos(1), math.sin(1), -math.sin(2), math.cos(2), 3, 4]
    assert_close(tokens.flatten(), tensor(right))
    pointrope.pointrope(tokens, places, 100, -1)
    assert_close(tokens.flatten(), tensor([1.0, 0, 0, 1, 3, 4]))


def test_pointnet2_pads_a_ball_with_its_first_point():
    queries = tensor([[2.5, 0, 0], [12, 0, 0], [21.5, 0, 0]])
    counts, asking, idx = tensor([4, 2]), tensor([2, 1]), torch.zeros(3, 3, dtype=torch.int32)
    pointnet2_stack.ball_query_wrapper(2, 3, 2.0, 3, queries, asking, LINE, counts, idx)
    assert idx.tolist() == [[1, 2, 1], [-1, 0, 0], [0, 1, 0]]
    out, grad = torch.empty(3, 3, 3), torch.zeros(6, 3)
    pointnet2_stack.group_points_wrapper(2, 3, 3, 3, LINE, counts, idx.clamp_(min=0), asking, out)
    assert out[:, 0].tolist() == [[1, 3, 1], [0, 0, 0], [20, 21, 20]]
    pointnet2_stack.group_points_grad_wrapper(2, 3, 3, 6, 3, out * 0 + 1, idx, asking, counts, grad)
    assert grad[:, 0].tolist() == [3, 2, 1, 0, 2, 1]


def test_a_voxel_query_goes_through_its_window_in_order():
    cell_rows, idx = tensor([[[[2, -1, 1, 0]]]]), torch.zeros(2, 3, dtype=torch.int32)
    queries, cells = tensor([[2.0, 0, 0], [9, 0, 0]]), tensor([[0, 0, 0, 1], [0, 0, 0, 3]])
    sizes = (2, 1, 1, 4, 3, 1.5, 1, 1, 2)
    pointnet2_stack.voxel_query_wrapper(*sizes, queries, LINE, cells, cell_rows, idx)
    assert idx.tolist() == [[2, 1, 2], [-1, 0, 0]]


@pytest.mark.parametrize(("takes_first", "right"), [(0, [0 + 1 + 2 + 3, 4 + 5]), (1, [1, 5])])
def test_a_vector_pool_fills_the_cells_of_a_cube(takes_first, right):
    clouds = (
        LINE,
        tensor([4, 2]),
        torch.arange(12.0).view(6, 2),
        tensor([[2, 1.9, 1.9]]),
        tensor([1, 0]),
    )
    sums, places, counts = (
        torch.zeros(1, 2),
        torch.zeros(1, 6),
        torch.zeros(1, 2, dtype=torch.int32),
    )
    entries = torch.zeros(3, 3, dtype=torch.int32)
    settings = (2, 1, 1, 2.0, True, 3, -1, 0, takes_first)
    found = pointnet2_stack.vector_pool_wrapper(*clouds, sums, places, counts, entries, *settings)
    assert (found, sums[0].tolist(), places[0, 3].item()) == (3 - takes_first, right, 1)
    grad = torch.zeros(6, 2)
    pointnet2_stack.vector_pool_grad_wrapper(tensor([[6.0, 8]]), counts, entries[:found], grad)
    assert grad[:4, 1].tolist() == ([6, 0, 8, 0] if takes_first else [3, 3, 8, 0])


def test_three_neighbours_are_found_among_those_of_a_cube():
    queries, ints = tensor([[2.0, 0, 0], [12, 0, 0], [22, 0, 0]]), {"dtype": torch.int32}
    listed, spans, total = (torch.zeros(shape, **ints) for shape in (6, (3, 2), 1))
    pointnet2_stack.query_stacked_local_neighbor_idxs_wrapper_stack(
        LINE, tensor([4, 2]), queries, tensor([2, 1]), listed, spans, total, 2, 2.0, -1, 0
    )
    assert (total.item(), spans.tolist()) == (5, [[0, 3], [3, 0], [3, 2]])
    idx, squares = torch.zeros(3, 1, 3, **ints), torch.zeros(3, 1, 3)
    pointnet2_stack.query_three_nn_by_stacked_local_idxs_wrapper_stack(
        LINE, queries, queries[:, None], idx, squares, listed, spans, 3, 1
    )
    assert idx[:, 0].tolist() == [[1, 2, 0], [-1, -1, -1], [5, 4, 5]]
    assert squares[:, 0].tolist() == [[1, 1, 4], [math.inf] * 3, [1, 4, 1]]


def test_pointnet2_counts_within_each_item_of_a_batch():
    xyz, picks = LINE.view(2, 3, 3), torch.empty(2, 2, dtype=torch.int32)
    pointnet2_batch.farthest_point_sampling_wrapper(2, 3, 2, xyz, torch.empty(2, 3), picks)
    assert picks.tolist() == [[0, 2], [0, 2]]
    squares, idx = torch.empty(2, 3, 3), torch.empty(2, 3, 3, dtype=torch.int32)
    pointnet2_batch.three_nn_wrapper(2, 3, 3, xyz, xyz, squares, idx)
    assert (idx[1, 1].tolist(), squares[1, 1].tolist()) == ([1, 2, 0], [0, 1, 169])


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize("special", [0, math.nan, -math.inf, math.inf])
def test_torch_scatter_gives_the_same_for_whole_rows_as_for_a_batch_of_them(reduce, special):
    src, indptr = torch.randn(9, 2, 3), tensor([1, 2, 2, 7])
    src[1, 0] = src[3, 1] = special
    right = torch_scatter.segment_csr(src[None], indptr[None], reduce=reduce)[0]
    assert_close(torch_scatter.segment_csr(src, indptr, reduce=reduce), right, equal_nan=True)
    index = torch.randint(4, (9,))
    right = torch_scatter.scatter(src[None], index, 1, dim_size=5, reduce=reduce)[0]
    assert_close(
        torch_scatter.scatter(src, index, 0, dim_size=5, reduce=reduce), right, equal_nan=True
    )

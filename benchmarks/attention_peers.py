"""The inputs of the attention benchmarks, and the same work done by PyTorch."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import skerry as sk
import skerry.torch as skt
from harness import Work

HEADS, WIDTH = 4, 64
REACH = 256

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]

warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")


def load_graph(data: Path) -> tuple[str, sk.Pattern]:
    """The Facebook graph in both directions, or a random one of its size if it is absent."""
    path = data / "graphs/facebook_pages_edges.csv"
    if path.exists():
        name, edges = path.name, np.loadtxt(path, np.int64, delimiter=",", skiprows=1)
    else:
        name = f"a random graph ({path} is absent)"
        edges = (22470 * np.random.default_rng(0).random((171002, 2)) ** 2).astype(np.int64)
    rows, columns = np.unique(np.vstack([edges, edges[:, ::-1]]), axis=0).T
    return name, sk.Pattern.from_edges(rows, columns, (edges.max() + 1,) * 2)


def load_matrix(data: Path, name: str) -> sk.Pattern | None:
    path = data / "graphs" / name
    return sk.Pattern.from_scipy(scipy.io.mmread(path).tocsr()) if path.exists() else None


def window(tokens: int) -> sk.Pattern:
    return sk.Pattern.sliding_window(tokens, REACH, REACH)


def operands(
    pattern: sk.Pattern, device: str = "cpu", dtype: torch.dtype = torch.float32
) -> list[Tensor]:
    """q, k, v and the output's gradient."""
    shape = (1, HEADS, pattern.shape[0], WIDTH)
    return [torch.randn(shape, device=device, dtype=dtype) for _ in range(4)]


def edges_of(pattern: sk.Pattern, device: str = "cpu") -> Tensor:
    """[2, nnz]: rows, then columns."""
    return torch.from_numpy(np.stack([np.asarray(side) for side in pattern.edges()])).to(device)


def csr_of(pattern: sk.Pattern, device: str = "cpu", dtype: torch.dtype = torch.float32) -> Tensor:
    """With random values. The pattern's entries must be sorted."""
    rows, columns = edges_of(pattern, device)
    offsets = torch.searchsorted(rows, torch.arange(pattern.shape[0] + 1, device=device))
    values = torch.randn(pattern.nnz, device=device, dtype=dtype)
    return torch.sparse_csr_tensor(offsets.int(), columns.int(), values, pattern.shape)


def fused(pattern: sk.Pattern) -> Attend:
    return lambda q, k, v: skt.sparse_attention(q, k, v, pattern)


def torch_sparse(pattern: sk.Pattern, device: str = "cpu") -> Attend:
    """`sampled_addmm`, a segment softmax and CSR `mm`, in float32, which is all that they share."""
    mask = csr_of(pattern, device)
    offsets, columns = mask.crow_indices(), mask.col_indices()
    rows = edges_of(pattern, device)[0]

    def head(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = torch.sparse.sampled_addmm(mask, q, k.T, beta=0, alpha=WIDTH**-0.5).values()
        greatest = torch.segment_reduce(scores, "max", offsets=offsets, unsafe=True)
        weights = scores.sub_(greatest.index_select(0, rows)).exp_()
        sums = torch.segment_reduce(weights, "sum", offsets=offsets, unsafe=True)
        weights /= sums.index_select(0, rows)
        return torch.sparse_csr_tensor(offsets, columns, weights, mask.shape) @ v

    return lambda q, k, v: torch.stack(list(map(head, q[0], k[0], v[0])))[None]


def masked_dense(pattern: sk.Pattern, device: str = "cpu") -> Attend:
    mask = torch.zeros(pattern.shape, dtype=torch.bool, device=device)
    mask[tuple(edges_of(pattern, device))] = True
    return lambda q, k, v: torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)


def flex_window(q: Tensor, k: Tensor, v: Tensor) -> Attend | None:
    """Compiled FlexAttention, if it runs on these operands."""
    tokens = q.shape[2]
    try:
        blocks = create_block_mask(
            lambda _batch, _head, i, j: (i - j).abs() <= REACH, None, None, tokens, tokens, q.device
        )
        compiled = torch.compile(lambda q, k, v: flex_attention(q, k, v, block_mask=blocks))
        compiled(q, k, v)
    except Exception as error:  # Compiling fails in many ways, such as without a compiler.
        print(f"FlexAttention did not run: {error}", file=sys.stderr)
        return None
    return compiled


def forward(attend: Attend, inputs: list[Tensor]) -> Work:
    return lambda: attend(*inputs[:3])


def forward_and_backward(attend: Attend, inputs: list[Tensor]) -> Work:
    leaves = [x.detach().requires_grad_() for x in inputs[:3]]
    return lambda: torch.autograd.grad(attend(*leaves), leaves, inputs[3])

"""The pattern ops in PyTorch's own, for what the kernels lack: second derivatives, forward mode,
`torch.func` and exported programs. These keep entries x width in memory."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._bridge import is_recorded, is_transformed, to_torch
from skerry.torch._internals import is_batched_gradient


class Entries(NamedTuple):
    """Stands for a pattern whose entries are only a tensor, [2, nnz]: rows, then columns."""

    edges: Tensor
    shape: tuple[int, int]


Pattern = sk.Pattern | Entries


def is_needed(pattern: object, *operands: object) -> bool:
    if isinstance(pattern, Entries) or is_transformed(*operands):
        return True
    return not torch.compiler.is_dynamo_compiling() and is_recorded()


def is_needed_in_backward(*grads: Tensor | None) -> bool:
    """For a graph of the gradient, or for many gradients at once, as a Jacobian asks."""
    if torch.is_grad_enabled() or is_transformed(*grads):
        return True
    return any(grad is not None and is_batched_gradient(grad) for grad in grads)


def gradients(
    compose: Callable[..., Any], inputs: Sequence[Any], needs: Sequence[bool], grad_outputs: Any
) -> list[Tensor]:
    """Those of the `inputs` that `needs` asks for, with a graph of their own if one is wanted."""
    has_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, so that a tensor which is given twice gets each gradient apart.
        views = [x.view_as(x) if need else x for x, need in zip(inputs, needs, strict=True)]
        outputs = compose(*views)
    wanted = [x for x, need in zip(views, needs, strict=True) if need]
    found = torch.autograd.grad(
        outputs, wanted, grad_outputs, create_graph=has_graph, materialize_grads=True
    )
    return list(found)


def _edges(pattern: Pattern, leading: Sequence[int], device: torch.device) -> list[Tensor]:
    if isinstance(pattern, Entries):
        return [side.expand(*leading, -1) for side in pattern.edges.unbind()]
    is_flat = len(pattern.batch_shape) == 1 and pattern.batch_shape[0] == math.prod(leading)
    sides = (to_torch(side).to(device) for side in pattern.edges())
    shape = (*leading, pattern.nnz)
    return [side.view(shape) if is_flat else side.expand(shape) for side in sides]


def _take(x: Tensor, index: Tensor) -> Tensor:
    return x.gather(-2, index[..., None].expand(*index.shape, x.shape[-1]))


def _pool(terms: Tensor, rows: Tensor, count: int, reduce: str = "sum") -> Tensor:
    index, shape = rows[..., None].expand_as(terms), (*terms.shape[:-2], count, terms.shape[-1])
    if reduce == "sum":
        return terms.new_zeros(shape).scatter_add(-2, index, terms)
    lengths = _pool(torch.ones_like(rows)[..., None], rows, count)
    if reduce == "mean":
        return _pool(terms, rows, count) / lengths.clamp(min=1)
    peaks = terms.new_full(shape, -math.inf).scatter_reduce(-2, index, terms, "amax")
    return peaks.where(lengths > 0, 0)


def sddmm(a: Tensor, b: Tensor, pattern: Pattern) -> Tensor:
    rows, columns = _edges(pattern, a.shape[:-2], a.device)
    return (_take(a, rows) * _take(b, columns)).sum(-1)


def additive_scores(
    a: Tensor,
    b: Tensor,
    weight: Tensor,
    pattern: Pattern,
    slope: float,
    extra: Tensor | None = None,
) -> Tensor:
    rows, columns = _edges(pattern, a.shape[:-2], a.device)
    sums = _take(a, rows) + _take(b, columns)
    bent = torch.nn.functional.leaky_relu(sums if extra is None else sums + extra, slope)
    return (bent * weight[..., None, :]).sum(-1)


def spmm(values: Tensor, b: Tensor, pattern: Pattern, reduce: str = "sum") -> Tensor:
    rows, columns = _edges(pattern, b.shape[:-2], b.device)
    return _pool(values[..., None] * _take(b, columns), rows, pattern.shape[0], reduce)


def softmax(values: Tensor, pattern: Pattern) -> Tensor:
    rows, _ = _edges(pattern, values.shape[:-1], values.device)
    scores, count = values[..., None], pattern.shape[0]
    greatest = _pool(scores.detach(), rows, count, "max").nan_to_num(neginf=0)
    powers = (scores - _take(greatest, rows)).exp()
    totals = _pool(powers, rows, count)
    return (powers / _take(totals.where(totals != 0, 1), rows))[..., 0]


def softmax_gradient(grad_output: Tensor, output: Tensor, pattern: Pattern) -> Tensor:
    rows, _ = _edges(pattern, output.shape[:-1], output.device)
    terms = output * grad_output.where(output != 0, 0)
    return terms - output * _take(_pool(terms[..., None], rows, pattern.shape[0]), rows)[..., 0]


def attention(
    tensors: Sequence[Any],
    pattern: Pattern,
    scale: float | None,
    kept: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """`tensors` are those of the registered op. `kept` is the dropout's factor for each entry."""
    q, k, v, bias, edge_keys, edge_values, key_mask, attn_mask = tensors
    rows, columns = _edges(pattern, q.shape[:2], q.device)
    live = torch.ones_like(rows, dtype=torch.bool) if bias is None else bias != -math.inf
    batch, head = (torch.arange(size, device=q.device) for size in q.shape[:2])
    places = batch[:, None, None], head[:, None], rows, columns
    if key_mask is not None:
        live = live & key_mask.bool().expand(len(q), k.shape[2])[places[0], columns]
    if attn_mask is not None:
        live = live & attn_mask.bool().expand(*q.shape[:3], k.shape[2])[places]
    live = live.expand_as(rows)

    def gathered(x: Tensor, index: Tensor, extra: Tensor | None = None) -> Tensor:
        found = _take(x.repeat_interleave(q.shape[1] // x.shape[1], 1), index)
        return (found if extra is None else found + extra).where(live[..., None], 0)

    scores = (gathered(q, rows) * gathered(k, columns, edge_keys)).sum(-1)
    scores = scores * (q.shape[-1] ** -0.5 if scale is None else scale)
    scores = (scores if bias is None else scores + bias).where(live, -math.inf)
    weights = softmax(scores, pattern).to(q.dtype)
    factors = weights if kept is None else weights * kept
    terms = factors[..., None] * gathered(v, columns, edge_values)
    return _pool(terms, rows, q.shape[2]), weights

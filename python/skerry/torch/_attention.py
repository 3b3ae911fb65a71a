"""Fused sparse attention."""

import itertools
import operator
from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.torch import _composed
from skerry.torch._bridge import autocast, check_tensors, is_recorded, placed_like, plain, to_torch
from skerry.torch._handle import plan_of, size_of
from skerry.torch._internals import temporarily_clear_interpreter_stack, unwrapped
from skerry.torch._pattern_ops import count_entries, pattern_handle
from skerry.torch._releases import Bools, Tensors

# The optional tensors, in the order in which the registered ops take them.
_EXTRAS = ("bias", "edge_keys", "edge_values", "key_mask", "attn_mask")


def sparse_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    pattern: sk.Pattern,
    scale: float | None = None,
    bias: Tensor | None = None,
    key_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    edge_keys: Tensor | None = None,
    edge_values: Tensor | None = None,
    dropout: float = 0.0,
    seed: int | None = None,
    return_weights: bool = False,
) -> Any:
    """Row i sums softmax(scale * q[i] @ k[j] + bias) * v[j] over the entries (i, j) of `pattern`.

    See `skerry.sparse_attention` for the arguments. Returns the output, or (output, weights).
    Gradients reach q, k, v, the bias and the edge vectors, from both. Without a `seed`, dropout
    draws one from PyTorch's CPU generator. Autocast treats this as a matrix product, but leaves a
    float32 bias as it is.
    """
    tensors = q, k, v, bias, edge_keys, edge_values, key_mask, attn_mask
    if _composed.is_needed(pattern, *tensors):
        kept = _drawn(q, pattern, seed, dropout) if dropout else None
        output, weights = _composed.attention(tensors, pattern, scale, kept)
        return (output, weights) if return_weights else output
    extras = zip(_EXTRAS, tensors[3:], strict=True)
    check_tensors("sparse_attention", q=q, k=k, v=v, **{n: x for n, x in extras if x is not None})
    if dropout and seed is None and _is_captured(q):
        raise ValueError(
            "sparse_attention: a captured graph would repeat one dropout mask; "
            "give a seed if that is meant"
        )
    output, weights, _ = _attend(
        autocast(q),
        autocast(k),
        autocast(v),
        bias if bias is None or bias.dtype == torch.float32 else autocast(bias),
        None if edge_keys is None else autocast(edge_keys),
        None if edge_values is None else autocast(edge_values),
        key_mask,
        attn_mask,
        pattern_handle("sparse_attention", pattern),
        _seed_tensor(seed) if dropout else None,
        scale,
        dropout,
        return_weights,
    )
    return (output, weights) if return_weights else output


def _is_captured(q: Tensor) -> bool:
    return (
        q.is_cuda and not torch.compiler.is_compiling() and torch.cuda.is_current_stream_capturing()
    )


def _seed_tensor(seed: int | None) -> Tensor:
    """As a tensor, a drawn seed stays in a compiled graph, and checkpointing draws it again."""
    if seed is None:
        return torch.randint(2**62, (), device="cpu")
    return torch.tensor((operator.index(seed) + 2**63) % 2**64 - 2**63, device="cpu")


def _drawn(q: Tensor, pattern: _composed.Pattern, seed: int | None, dropout: float) -> Tensor:
    """Dropout's factor for each weight: the kernel's, unless the kernel cannot be called."""
    if isinstance(pattern, sk.Pattern) and (seed is not None or not is_recorded()):
        return _kept(q, pattern, _seed_tensor(seed), dropout)
    ones = q.new_ones(*q.shape[:2], count_entries("sparse_attention", pattern))
    return torch.nn.functional.dropout(ones, dropout)


def _kept(q: Tensor, pattern: sk.Pattern, seed: Tensor, dropout: float) -> Tensor:
    """The kernel's own factor for each weight. Only a kept entry's vector has a gradient."""
    with temporarily_clear_interpreter_stack(), placed_like(q):
        (batches, heads), (rows, columns) = q.shape[:2], pattern.shape
        a, b, edges = (
            torch.ones(batches, heads, size, 1, device=q.device)
            for size in (rows, columns, pattern.nnz)
        )
        options: Any = {
            "edge_values": edges,
            "dropout": dropout,
            "seed": int(unwrapped(seed)),
        }
        results = sk.sparse_attention(a, b, b, pattern, **options, return_statistics=True)
        pulls: Any = sk.sparse_attention_backward(a, a, b, b, pattern, *results, **options)[-1]
        return (to_torch(pulls)[..., 0] != 0).to(q.dtype) / (1 - dropout or 1)


def _options(
    extras: tuple[Tensor | None, ...], seed: Tensor | None, scale: float | None, dropout: float
) -> dict[str, Any]:
    numbers = {"seed": None if seed is None else int(seed), "scale": scale, "dropout": dropout}
    return {name: plain(x) for name, x in zip(_EXTRAS, extras, strict=True)} | numbers


def _new_vectors(like: Tensor, width: int) -> Tensor:
    """Laid out as the kernels' results are: heads lie within rows if those of `like` do."""
    batches, heads, rows, _ = like.shape
    if heads > 1 and rows > 1 and 0 < like.stride(1) < like.stride(2):
        return like.new_empty(batches, rows, heads, width).transpose(1, 2)
    return like.new_empty(batches, heads, rows, width)


@torch.library.custom_op("skerry::sparse_attention", mutates_args=())
def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    edge_keys: Tensor | None,
    edge_values: Tensor | None,
    key_mask: Tensor | None,
    attn_mask: Tensor | None,
    handle: Tensor,
    seed: Tensor | None,
    scale: float | None,
    dropout: float,
    return_weights: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, the weights or an empty tensor, and the rows' statistics."""
    with placed_like(q):
        results = sk.sparse_attention(
            plain(q),
            plain(k),
            plain(v),
            plan_of(handle, sk.Pattern),
            **_options((bias, edge_keys, edge_values, key_mask, attn_mask), seed, scale, dropout),
            return_weights=return_weights,
            return_statistics=True,
        )
        weights = to_torch(results[1]) if return_weights else q.new_empty(0)
        return to_torch(results[0]), weights, to_torch(results[-1])


@_attend.register_fake
def _(q: Tensor, k: Tensor, v: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    *_, handle, _, _, _, return_weights = others
    return (
        _new_vectors(q, v.shape[-1]),
        q.new_empty((*q.shape[:2], size_of(handle)) if return_weights else (0,)),
        q.new_empty(*q.shape[:3], 2, dtype=torch.promote_types(q.dtype, torch.float32)),
    )


@torch.library.custom_op("skerry::sparse_attention_backward", mutates_args=())
def _attend_backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    edge_keys: Tensor | None,
    edge_values: Tensor | None,
    key_mask: Tensor | None,
    attn_mask: Tensor | None,
    handle: Tensor,
    seed: Tensor | None,
    scale: float | None,
    dropout: float,
    output: Tensor,
    weights: Tensor | None,
    statistics: Tensor,
    grad_output: Tensor,
    grad_weights: Tensor | None,
    needs: Bools,
) -> Tensors:
    """Those of the gradients of the first six arguments that `needs` asks for."""
    with placed_like(q):
        grads = sk.sparse_attention_backward(
            plain(grad_output),
            plain(q),
            plain(k),
            plain(v),
            plan_of(handle, sk.Pattern),
            plain(output),
            plain(statistics),
            **_options((bias, edge_keys, edge_values, key_mask, attn_mask), seed, scale, dropout),
            weights=plain(weights),
            grad_weights=plain(grad_weights),
            need_bias=needs[3],
            need_edges=any(needs[4:]),
        )
        return [to_torch(grad) for grad in itertools.compress(grads, needs) if grad is not None]


@_attend_backward.register_fake
def _(*arguments: Any) -> list[Tensor]:
    needed = itertools.compress(arguments, arguments[-1])
    # Only the bias has fewer than four axes.
    return [_new_vectors(x, x.shape[3]) if x.ndim == 4 else x.new_empty(x.shape) for x in needed]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    *tensors, ctx.handle, ctx.seed, ctx.scale, ctx.dropout, has_weights = inputs
    result, weights, statistics = output
    ctx.needs = [x is not None and x.requires_grad for x in tensors[:6]]
    ctx.mark_non_differentiable(statistics, *([] if has_weights else [weights]))
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors, result, weights if has_weights else None, statistics)


def _gradients(
    ctx: Any, grad_output: Tensor | None, grad_weights: Tensor | None, _: Tensor | None
) -> tuple[Tensor | None, ...]:
    *tensors, output, weights, statistics = ctx.saved_tensors
    inputs = (*tensors, ctx.handle, ctx.seed, ctx.scale, ctx.dropout)
    if grad_output is None:
        grad_output = output.new_zeros(()).expand_as(output)
    if weights is None:
        grad_weights = None
    if _composed.is_needed_in_backward(grad_output, grad_weights):
        pattern = plan_of(ctx.handle, sk.Pattern)
        kept = _kept(output, pattern, ctx.seed, ctx.dropout) if ctx.dropout else None
        pulls = [grad_output] if grad_weights is None else [grad_output, grad_weights]
        found = _composed.gradients(
            lambda *own: _composed.attention(own, pattern, ctx.scale, kept)[: len(pulls)],
            tensors,
            [*ctx.needs, False, False],
            pulls,
        )
    else:
        results = output, weights, statistics, grad_output, grad_weights
        found = _attend_backward(*inputs, *results, ctx.needs)
    grads = iter(found)
    return *(next(grads) if need else None for need in ctx.needs), *[None] * 7


_attend.register_autograd(_gradients, setup_context=_save)

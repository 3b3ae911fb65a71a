"""The ops of the hierarchical softmax."""

from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._bridge import check_tensors, placed_like, plain, to_torch
from skerry.torch._handle import plan_of, register_plan, size_of
from skerry.torch._releases import Tensors
from skerry.torch._rows import call_op, fake_gradient_parts, gradient_parts, table_gradient

# Which of a tree's handles carries which size.
CLASSES, DEPTH = range(2)
register_plan(sk.ClassTree, lambda tree: tree.num_classes, lambda tree: tree.depth)


def hsigmoid_loss(
    x: Tensor,
    label: Tensor | None,
    num_classes: int,
    weight: Tensor,
    bias: Tensor | None = None,
    path_table: Tensor | None = None,
    path_code: Tensor | None = None,
    sparse: bool = False,
) -> Tensor:
    """[samples, 1]: minus the log-probability of each sample's path through a binary tree.

    At node n, branch 1 has probability sigmoid(weight[n] @ x + bias[n]). The path is the label's in
    `ClassTree.balanced(num_classes)`, or else the sample's row of `path_table` up to its first
    negative node, with the branches in `path_code`. With `sparse`, the weight's gradient is a
    coalesced COO tensor of the nodes visited.
    """
    check_tensors("hsigmoid_loss", x=x, weight=weight, **{} if bias is None else {"bias": bias})
    x = autocast_like(weight, x)
    result: Tensor = call_op(
        _loss, sparse, weight, x, bias, label, path_table, path_code, num_classes
    )
    return result


def composed_loss(
    x: Tensor, weight: Tensor, bias: Tensor | None, path_table: Tensor, path_code: Tensor
) -> Tensor:
    """In PyTorch's own ops, which keep samples x depth x width in memory."""
    nodes = path_table.clamp(min=0)
    logits = (weight[nodes] * x[:, None]).sum(-1)
    if bias is not None:
        logits = logits + bias.flatten()[nodes]
    losses = torch.nn.functional.softplus(logits.where(path_code == 0, -logits))
    return losses.where(path_table >= 0, 0).sum(1, keepdim=True)


def autocast_like(weight: Tensor, x: Tensor) -> Tensor:
    """Under autocast `x` takes the table's dtype, since casting the table would cost every row."""
    kind = x.device.type
    follows = x.is_floating_point() and kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind)
    return x.to(weight.dtype) if follows else x


@torch.library.custom_op("skerry::hsigmoid_loss", mutates_args=())
def _loss(
    weight: Tensor,
    x: Tensor,
    bias: Tensor | None,
    label: Tensor | None,
    path_table: Tensor | None,
    path_code: Tensor | None,
    num_classes: int,
    sparse: bool,
) -> Tensor:
    with placed_like(x):
        loss = sk.hsigmoid_loss(
            plain(x), label, num_classes, plain(weight), plain(bias), path_table, path_code
        )
        return to_torch(loss)


@_loss.register_fake
def _(weight: Tensor, x: Tensor, *_: object) -> Tensor:
    return x.new_empty((x.shape[0], 1))


@torch.library.custom_op("skerry::hsigmoid_loss_backward", mutates_args=())
def _loss_backward(
    grad_output: Tensor,
    weight: Tensor,
    x: Tensor,
    bias: Tensor | None,
    label: Tensor | None,
    path_table: Tensor | None,
    path_code: Tensor | None,
    num_classes: int,
    sparse: bool,
) -> Tensors:
    """The two parts of the weight's gradient, that of x, and that of the bias if there is one."""
    with placed_like(x):
        grad_x, grad_weight, grad_bias = sk.hsigmoid_loss_backward(
            plain(grad_output),
            plain(x),
            label,
            num_classes,
            plain(weight),
            plain(bias),
            path_table,
            path_code,
        )
        dense = [to_torch(grad) for grad in (grad_x, grad_bias) if grad is not None]
        return [*gradient_parts(grad_weight, sparse), *dense]


@_loss_backward.register_fake
def _(
    grad_output: Tensor, weight: Tensor, x: Tensor, bias: Tensor | None, *rest: Any
) -> list[Tensor]:
    dense = [like.new_empty(like.shape) for like in (x, bias) if like is not None]
    return [*fake_gradient_parts(weight, weight.shape[0], sparse=rest[-1]), *dense]


def _save_loss(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.num_classes, ctx.sparse = inputs
    ctx.save_for_backward(*tensors)


def _loss_gradients(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    weight, *others = ctx.saved_tensors
    rows, values, grad_x, *grad_bias = _loss_backward(
        grad_output, weight, *others, ctx.num_classes, ctx.sparse
    )
    grad_weight = table_gradient(ctx, rows, values, weight.shape[0], ctx.sparse)
    return grad_weight, grad_x, *(grad_bias or [None]), *[None] * 5


_loss.register_autograd(_loss_gradients, setup_context=_save_loss)


@torch.library.custom_op("skerry::class_tree_paths", mutates_args=())
def tree_paths(label: Tensor, depth_handle: Tensor) -> tuple[Tensor, Tensor]:
    with placed_like(label):
        table, code = plan_of(depth_handle, sk.ClassTree).paths(label)
        return to_torch(table), to_torch(code)


@tree_paths.register_fake
def _(label: Tensor, depth_handle: Tensor) -> tuple[Tensor, Tensor]:
    table = label.new_empty((label.shape[0], size_of(depth_handle)), dtype=torch.int64)
    return table, torch.empty_like(table)


@tree_paths.register_vmap
def _(info: Any, axes: tuple[int, None], label: Tensor, depth_handle: Tensor) -> Any:
    labels = label.movedim(axes[0], 0)
    paths = tree_paths(labels.flatten(0, 1), depth_handle)
    return tuple(part.unflatten(0, labels.shape[:2]) for part in paths), (0, 0)


@torch.library.custom_op("skerry::hsigmoid_log_prob", mutates_args=())
def log_prob(x: Tensor, handle: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    with placed_like(x):
        tree = plan_of(handle, sk.ClassTree)
        return to_torch(sk.hsigmoid_log_prob(plain(x), tree, plain(weight), plain(bias)))


@log_prob.register_fake
def _(x: Tensor, handle: Tensor, *_: object) -> Tensor:
    return x.new_empty((x.shape[0], size_of(handle)))


@torch.library.custom_op("skerry::hsigmoid_top_k", mutates_args=())
def top_k(
    x: Tensor, handle: Tensor, k: int, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor]:
    with placed_like(x):
        tree = plan_of(handle, sk.ClassTree)
        log_probs, classes = sk.hsigmoid_top_k(plain(x), tree, k, plain(weight), plain(bias))
        return to_torch(log_probs), to_torch(classes)


@top_k.register_fake
def _(x: Tensor, handle: Tensor, k: int, *_: object) -> tuple[Tensor, Tensor]:
    return x.new_empty((x.shape[0], k)), x.new_empty((x.shape[0], k), dtype=torch.int64)

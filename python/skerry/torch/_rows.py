"""Row-sparse gradients, between Skerry's `SelectedRows` and PyTorch's sparse COO tensors."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._bridge import check_tensors, eagerly, placed_like, plain, to_torch
from skerry.torch._huge_pages import prefer_huge_pages
from skerry.torch._internals import coo_indices, coo_values, mark_coalesced
from skerry.torch._releases import between_graphs

Result = TypeVar("Result")


def to_selected_rows(tensor: Tensor) -> sk.SelectedRows:
    """A sparse COO tensor with one sparse axis, sharing its values."""
    check_tensors("to_selected_rows", tensor=tensor)
    with placed_like(tensor):
        return selected_rows("to_selected_rows", "tensor", tensor)


def to_sparse_coo(x: sk.SelectedRows) -> Tensor:
    """The sparse COO tensor that shares the values of `x`. It is coalesced if `x` is merged."""
    if not isinstance(x, sk.SelectedRows):
        raise TypeError(f"to_sparse_coo: x must be a SelectedRows, got {type(x).__name__}")
    # A copy of the rows, since PyTorch would let anyone overwrite what `x` has checked.
    return sparse_coo(to_torch(x.rows).clone(), to_torch(x.values), x.dense_shape, x.is_merged)


def selected_rows(op: str, name: str, tensor: Tensor) -> sk.SelectedRows:
    if not tensor.is_sparse:
        raise TypeError(f"{op}: {name} must be a sparse COO tensor, got layout {tensor.layout}")
    if tensor.sparse_dim() != 1:
        raise ValueError(f"{op}: {name} must have 1 sparse axis, got {tensor.sparse_dim()}")
    return sk.SelectedRows(coo_indices(tensor)[0], plain(coo_values(tensor)), tensor.shape[0])


def gradient_of(op: str, grad: Tensor) -> Tensor | sk.SelectedRows:
    return plain(grad) if grad.layout == torch.strided else selected_rows(op, "a gradient", grad)


def sparse_coo(rows: Tensor, values: Tensor, shape: Sequence[int], merged: bool = True) -> Tensor:
    if len(rows) == 0:
        # PyTorch adds to an empty tensor by growing its memory, which must then be PyTorch's own.
        rows, values = rows.clone(), values.clone()
    return torch.sparse_coo_tensor(
        rows[None], values, tuple(shape), check_invariants=False, is_coalesced=merged
    )


# A registered op cannot return a sparse tensor. So the backward ops give a table's gradient as two:
# rows and values, or else no rows and the dense gradient.


def gradient_parts(gradient: sk.SelectedRows, sparse: bool) -> tuple[Tensor, Tensor]:
    if sparse:
        return to_torch(gradient.rows), to_torch(gradient.values)
    dense = to_torch(gradient.to_dense())
    return dense.new_empty(0, dtype=torch.int64), dense


def fake_gradient_parts(like: Tensor, height: int, sparse: bool) -> tuple[Tensor, Tensor]:
    count = torch.library.get_ctx().new_dynamic_size() if sparse else 0
    values = like.new_empty((count if sparse else height, like.shape[-1]))
    return like.new_empty((count,), dtype=torch.int64), values


def table_gradient(ctx: Any, rows: Tensor, values: Tensor, height: int, sparse: bool) -> Tensor:
    """The gradient from its parts, for the op of `ctx`, whose first argument is the table."""
    if not sparse:
        return values
    _stay_coalesced(ctx, rows)
    return sparse_coo(rows, values, (height, values.shape[1]))


def _stay_coalesced(ctx: Any, rows: Tensor) -> None:
    """When autograd moves a sparse gradient into `.grad`, it drops the mark. This puts it back."""
    leaf = getattr(ctx.next_functions[0][0], "variable", None)
    if leaf is None:
        return

    def mark(table: Tensor) -> None:
        hook.remove()
        grad = table.grad
        if grad is None or not grad.is_sparse or len(coo_values(grad)) != len(rows):
            return
        if coo_indices(grad).data_ptr() == rows.data_ptr():
            mark_coalesced(grad)

    # A hook on the node would run after DDP's, which hands the gradient to another thread.
    hook = leaf.register_post_accumulate_grad_hook(mark)
    weakref.finalize(ctx, hook.remove)  # `torch.autograd.grad` accumulates nothing.


def call_op(op: Callable[..., Result], sparse: bool, table: Tensor, *arguments: object) -> Result:
    """Calls `op`, whose first argument is the table and whose last is `sparse`."""
    if sparse and torch.is_grad_enabled() and table.requires_grad:
        result: Result = _call_sparse(op, table, *arguments)
        return result
    result = eagerly(op, table, *arguments, sparse)
    return result


@between_graphs("no compiled graph can have a sparse gradient")  # type: ignore[untyped-decorator]
def _call_sparse(op: Callable[..., Result], table: Tensor, *arguments: object) -> Result:
    if table.is_leaf:  # Any other may not live to repay the cost.
        prefer_huge_pages(table)
    result: Result = eagerly(op, table, *arguments, True)
    return result

"""Clipping dense and row-sparse gradients by their joint norm."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._bridge import check_tensors, is_ordinary, placed_like, to_torch
from skerry.torch._internals import coo_values
from skerry.torch._rows import gradient_of


@torch.compiler.disable  # type: ignore[untyped-decorator]
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """`torch.nn.utils.clip_grad_norm_` for dense and sparse COO gradients, on any mix of devices.

    A row that is stored twice counts as its sum. It returns the norm before clipping, in float32
    unless a gradient is float64.
    """
    by_device: dict[torch.device, list[Tensor]] = defaultdict(list)
    distinct = list(dict.fromkeys([parameters] if isinstance(parameters, Tensor) else parameters))
    for parameter in distinct:
        check_tensors("clip_grad_norm_", parameters=parameter)
        if parameter.grad is not None:
            by_device[parameter.grad.device].append(parameter.grad)
    if not by_device:
        return torch.tensor(0.0)
    found = [grad for grads in by_device.values() for grad in grads]
    if not (any(grad.is_sparse for grad in found) or all(map(_suits_kernels, found))):
        options = float(norm_type), error_if_nonfinite, foreach
        return torch.nn.utils.clip_grad_norm_(distinct, max_norm, *options)

    order, groups, norms = float(norm_type), [], []
    for grads in by_device.values():
        with placed_like(grads[0]):
            groups.append([gradient_of("clip_grad_norm_", _unshared(grad)) for grad in grads])
            norms.append(to_torch(sk.total_norm(groups[-1], order)).to(next(iter(by_device))))
    with placed_like(norms[0]):
        norm = to_torch(sk.total_norm(norms, order))
    if error_if_nonfinite and not norm.isfinite():
        raise RuntimeError(f"clip_grad_norm_: the gradients' norm is non-finite, got {norm.item()}")

    for (device, grads), group in zip(by_device.items(), groups, strict=True):
        with placed_like(grads[0]):
            sk.clip_grad_norm(group, max_norm, norm=norm.to(device))
        torch.autograd.graph.increment_version(grads)
    is_wide = any(grad.dtype == torch.float64 for grad in found)
    return norm if is_wide else norm.float()


def _suits_kernels(grad: Tensor) -> bool:
    return is_ordinary(grad) and not grad.is_complex()


def _unshared(grad: Tensor) -> Tensor:
    """PyTorch's layers leave values that view the upstream gradient, which other tables may too."""
    if grad.is_sparse and grad.sparse_dim() != 1:
        grad.data = grad.detach().clone().coalesce()
        return coo_values(grad)
    # A single row counts as coalesced, wherever it comes from.
    if grad.is_sparse and (not grad.is_coalesced() or len(coo_values(grad)) == 1):
        grad.data = grad.detach().clone()
    return grad

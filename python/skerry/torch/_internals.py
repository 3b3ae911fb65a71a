"""All that Skerry uses of PyTorch's private API, so that a new release is checked in one place."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch._functorch.pyfunctorch import (
    temporarily_clear_interpreter_stack as temporarily_clear_interpreter_stack,
)
from torch._subclasses.fake_tensor import FakeTensor as FakeTensor
from torch.autograd import forward_ad
from torch.nested._internal.nested_tensor import (
    nested_view_from_values_offsets as nested_view_from_values_offsets,
)
from torch.nn.modules import module as all_modules
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map_only as tree_map_only

no_torch_function = torch._C._disabled_torch_function_impl
is_batched_gradient = torch._C._functorch.is_legacy_batchedtensor
is_in_torch_func = torch._C._are_functorch_transforms_active
is_jit_tracing = torch._C._is_tracing


def is_in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_observed() -> bool:
    """Whether a mode, a transform, a tracer or the profiler would see an op."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or is_in_torch_func()
        or is_in_forward_mode()
        or is_jit_tracing()
        or torch._C._autograd._profiler_enabled()
    )


def body_of(op: Any) -> Any:
    """The function that `custom_op` was given."""
    return op._init_fn


def autograd_of(op: Any) -> tuple[str, Any, Any]:
    """Its name, and what `register_autograd` was given, or None: the saving, and the backward."""
    return op._name, op._setup_context_fn, op._backward_fn


def lacks_elements(tensor: Tensor) -> bool:
    """Autograd's zeros and batches of gradients look ordinary. Only the dispatcher reads them."""
    return tensor._is_zerotensor() or is_batched_gradient(tensor)


def has_saved_tensor_hooks() -> bool:
    if hasattr(torch._C._autograd, "_top_saved_tensors_default_hooks"):  # From 2.8 on.
        return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("there are hooks"):
            return False
    except RuntimeError:
        return True


def unwrapped(tensor: Tensor) -> Tensor:
    """Without the wrappers of `torch.func`."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def is_exporting_frame() -> bool:
    """Whether `torch.export` is what traces. Before 2.7 only Dynamo's own state tells."""
    from torch._dynamo.symbolic_convert import tls

    tracer = getattr(tls, "current_tx", None)
    return tracer is None or bool(tracer.export)


def version_of(tensor: Tensor) -> int | None:
    """PyTorch's count of its changes, which inference mode does not keep."""
    return None if tensor.is_inference() else tensor._version


def assert_async(condition: Tensor, message: str) -> None:
    """A GPU checks it in its stream's order, and a later call raises the error."""
    torch._assert_async(condition, message)


def base_of(tensor: Tensor) -> Tensor:
    """The tensor that it views, or itself."""
    return tensor._base if tensor._is_view() else tensor  # type: ignore[return-value]


def is_view(tensor: Tensor) -> bool:
    return tensor._is_view()


def coo_indices(tensor: Tensor) -> Tensor:
    """Coalesced or not."""
    return tensor._indices()


def coo_values(tensor: Tensor) -> Tensor:
    """Likewise, and without a gradient."""
    return tensor._values()


def mark_coalesced(tensor: Tensor) -> None:
    tensor._coalesced_(True)


def uncompiled(model: Any) -> Any:
    """What `torch.compile` wraps."""
    return getattr(model, "_orig_mod", model)


def has_pre_hooks(module: nn.Module) -> bool:
    return bool(module._forward_pre_hooks)


def has_forward_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def has_any_hooks(module: nn.Module) -> bool:
    """Its own, or those of every module."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or all_modules._global_forward_hooks
        or all_modules._global_forward_pre_hooks
        or all_modules._global_backward_hooks
        or all_modules._global_backward_pre_hooks
    )


@contextlib.contextmanager
def after_every_module(hook: Callable[..., None]) -> Iterator[None]:
    """It is given the module, its arguments, its keywords and its result."""
    if not hasattr(all_modules, "_global_forward_hooks_with_kwargs"):  # Before 2.6.

        def with_keywords(module: nn.Module, args: Any, out: Any) -> None:
            hook(module, args, sys._getframe(1).f_locals["kwargs"], out)

        with all_modules.register_module_forward_hook(with_keywords):
            yield
        return
    with all_modules.register_module_forward_hook(hook, with_kwargs=True) as handle:
        try:
            yield
        finally:  # PyTorch leaves this entry, and `torch.compile` then warns of a hook.
            all_modules._global_forward_hooks_with_kwargs.pop(handle.id, None)


def op_name(func: Any, as_called: bool = False) -> str:
    """That of the dispatcher's op, by default in its form that is not in place."""
    name: str = func.overloadpacket.__name__
    return name if as_called else name.removesuffix("_")


def overload_name(func: Any) -> str:
    name: str = func._overloadname
    return name


def parameter_of(func: Any, name: str) -> tuple[int, Any] | None:
    """Its place among the op's arguments, and its default."""
    parameters = enumerate(func._schema.arguments)
    return next(((place, own.default_value) for place, own in parameters if own.name == name), None)


def written_by(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that the op changes."""
    parameters = func._schema.arguments
    given = {parameter.name: arg for parameter, arg in zip(parameters, args, strict=False)} | kwargs
    return [given.get(p.name) for p in parameters if p.alias_info and p.alias_info.is_write]


def is_mutating(func: Any) -> bool:
    return bool(func._schema.is_mutable)

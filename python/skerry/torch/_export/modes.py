"""Where the recorder listens: to the user's calls, to the ops under them, and to modules."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as all_modules
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from skerry.torch._export import hooks
from skerry.torch._export.numbers import Traced, traced
from skerry.torch._export.recorder import Recorder, leaves, tensors_in
from skerry.torch._export.values import Dense, Rows, Sites

_GIVE_VALUES = {"numpy", "tolist", "__array__", "__dlpack__"}
_TAKE_SHAPES = {"view", "reshape", "expand", "unflatten", "broadcast_to"}
_SITES = frozenset({"sites"})


class _Ops(TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder, kwargs = hooks.recorder(), kwargs or {}
        if recorder is None:
            return func(*args, **kwargs)
        if not recorder.has_rule(func):
            # Tensors from inference mode arrive with their compound ops whole.
            with self:
                result = func.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        with hooks.recording(None):
            return recorder.run(func, args, kwargs)


class _Calls(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder, kwargs = hooks.recorder(), kwargs or {}
        if recorder is None:
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
        recorder.function, recorder.arguments = name, args
        result = func(*args, **kwargs)
        with hooks.recording(None):
            return _after_call(recorder, name, args, kwargs, result)


def _after_call(recorder: Recorder, name: str, args: Any, kwargs: Any, result: Any) -> Any:
    value = recorder.memory.get(args[0]) if args and isinstance(args[0], Tensor) else None
    if value and name in ("shape", "size"):
        dim = args[1] if len(args) > 1 else kwargs.get("dim")
        sizes = _traced_shape(value, args[0])
        return sizes if dim is None else sizes[dim]
    if value and name == "numel" and isinstance(value, Rows | Sites):
        return traced(result, "the number of sites", _SITES)
    if isinstance(value, Rows | Sites) and name == "__len__":
        recorder.note_size("len()")
    if value and name == "item":
        return traced(result, ".item()")
    is_real = value is not None and args[0].is_floating_point()
    # Rulebooks take their coordinates through DLPack, and are checked where they are used.
    if value and name in _GIVE_VALUES and (is_real or name != "__dlpack__"):
        recorder.note_values([args[0]])
    cause = None
    if name not in _TAKE_SHAPES and "." not in name:
        number = next((leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Traced)), None)
        cause = None if number is None else f"it uses {number.origin}"
    if isinstance(value, Rows) and _bounds_sites(name, args):
        cause = "it chooses sites"
    if cause and recorder.input is not None:
        for tensor in tensors_in(args[0] if name == "__setitem__" else result):
            recorder.memory.add(tensor, recorder.unknown(name.strip("_"), cause))
    return result


def _bounds_sites(name: str, args: Any) -> bool:
    """`x[:1000]` does nothing to a smaller example, so no op shows it."""
    if name not in ("__getitem__", "__setitem__"):
        return False
    first = next(leaves(args[1]), None)
    return isinstance(first, slice) and bool(first.start or first.stop is not None or first.step)


def _traced_shape(value: Any, tensor: Tensor) -> torch.Size:
    sizes = list(tensor.shape)
    if isinstance(value, Rows | Sites):
        sizes[0] = traced(sizes[0], "the number of sites", _SITES)
    for number, axis in enumerate(value.axes if isinstance(value, Dense) else []):
        if names := frozenset(factor for factor in axis if isinstance(factor, str)):
            sizes[number] = traced(sizes[number], "a size of the grid", names)
    return torch.Size(sizes)


def refuse_training(module: nn.Module, name: str) -> None:
    if module.training:
        what = f"the module '{name}'" if name else "the model"
        raise ValueError(f"export: {what} is in training mode: call eval() first")


@contextlib.contextmanager
def _naming_modules(recorder: Recorder, model: Any) -> Iterator[None]:
    names: dict[nn.Module, str] = {}
    scopes = []

    def learn(root: nn.Module) -> None:
        for name, module in root.named_modules():
            names.setdefault(module, name)

    def enter(module: nn.Module, _: Any) -> None:
        if hooks.recorder() is recorder:
            if module not in names:
                learn(module)
            # One that is made on the spot, such as `nn.ReLU()(x)`, is always in training mode.
            if module._parameters or module._buffers:
                refuse_training(module, names[module])
            scopes.append(recorder.graph.scope)
            recorder.graph.scope = names[module] or recorder.graph.scope

    def leave(*_: Any) -> None:
        if hooks.recorder() is recorder:
            recorder.graph.scope = scopes.pop()

    if isinstance(model, nn.Module):
        learn(model)
    with (
        all_modules.register_module_forward_pre_hook(enter),
        all_modules.register_module_forward_hook(leave),
    ):
        yield


@contextlib.contextmanager
def listening(recorder: Recorder, model: Any) -> Iterator[None]:
    with (
        torch.compiler.set_stance("force_eager"),
        torch.no_grad(),
        _naming_modules(recorder, model),
        _Calls(),
        _Ops(),  # type: ignore[no-untyped-call]
        hooks.recording(recorder),
    ):
        yield

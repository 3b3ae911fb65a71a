"""Where the recorder listens: to the user's calls, to the ops under them, and to modules."""

import contextlib
import functools
import operator
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as all_modules
from torch.overrides import TorchFunctionMode

from skerry.torch._export import hooks
from skerry.torch._export.dense_views import doubt_about_index
from skerry.torch._export.frames import is_trusted
from skerry.torch._export.numbers import Source, Traced, plain, retire, traced
from skerry.torch._export.recorder import Recorder
from skerry.torch._export.rules import DENSE_CALL_RULES, leaves, module_rule_of, tensors_in
from skerry.torch._export.sizes import answer, caller_of_len, traced_shape
from skerry.torch._export.values import Dense, Origin, Rows, Sites, Unknown
from skerry.torch._internals import TorchDispatchMode, after_every_module
from skerry.torch._releases import never_compiling

_GIVE_VALUES = {"numpy", "tolist", "__array__", "__dlpack__"}
_TAKE_SHAPES = {"view", "reshape", "expand", "unflatten", "broadcast_to", "repeat"}
_GIVE_NUMBERS = {"item", "__int__", "__index__", "__float__", "__bool__", "__contains__"}
_GIVE_NUMBERS |= {"equal", "allclose", "is_nonzero"}
_TAKE_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor"}
_SPLIT_ROWS = {"unbind", "split", "chunk", "tensor_split", "vsplit"}
_GIVE_MEMORY = {"untyped_storage", "storage"}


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
            return func(*plain(args), **plain(kwargs))
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
        recorder.function, recorder.arguments = name, args
        is_method = args and isinstance(args[0], Tensor)
        rule = DENSE_CALL_RULES.get(name) if is_method else None
        rule = rule if rule and isinstance(recorder.memory.get(args[0]), Dense) else None
        with hooks.recording(None if rule else recorder):
            result = func(*plain(args), **plain(kwargs))
        with hooks.recording(None):
            if rule:
                recorder.run_rule(name, rule, args, kwargs, result)
            value = recorder.memory.get(args[0]) if is_method else None
            _note_numbers(recorder, name, value, args, kwargs, result)
        return _as_given(recorder, name, value, args, kwargs, result) if value else result


def _as_given(
    recorder: Recorder, name: str, value: Any, args: Any, kwargs: Any, result: Any
) -> Any:
    """The result of a method of a traced tensor, as the model gets it."""
    if name == "item":
        return traced(result, Source(".item()", is_other=True))
    if name == "__len__" and (caller := caller_of_len()) is not None:
        length = traced_shape(value, args[0].shape)[0]
        if isinstance(length, Traced):
            recorder.note_len(caller, length.source)
    if isinstance(value, Rows | Sites) and name in _SPLIT_ROWS and value.origin.has_input:
        with hooks.recording(None):
            if result and isinstance(recorder.memory.get(result[0]), Unknown):
                recorder.note_branch(f"{name}, whose number of parts follows the number of sites,")
    if name in _GIVE_MEMORY and not is_trusted(sys._getframe(2)):
        recorder.note_branch(f".{name}()")
    return answer(name, value, args, kwargs, result)


def _note_numbers(
    recorder: Recorder, name: str, value: Any, args: Any, kwargs: Any, result: Any
) -> None:
    is_real = value is not None and args[0].is_floating_point()
    # Rulebooks take their coordinates through DLPack, and are checked where they are used.
    gives_values = value and name in _GIVE_VALUES and (is_real or name != "__dlpack__")
    if gives_values:
        recorder.note_values([args[0]])
    if (gives_values or name in _GIVE_NUMBERS) and not is_trusted(sys._getframe(2)):
        for read in filter(None, map(recorder.memory.get, tensors_in(args))):
            if not read.origin.has_input:
                recorder.note_argument_read(f".{name.strip('_')}()", read.origin)
    numbers = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Traced)]
    cause = None
    if numbers and not (value and name in _TAKE_SHAPES) and "." not in name:
        if not (isinstance(value, Dense) and all(own.source.is_only_grid for own in numbers)):
            cause = f"it uses {numbers[0].source.what}"
        elif name != "interpolate":  # Its rule follows sizes.
            recorder.fix_grid(f"{name.strip('_')} with a size of the grid")
    if isinstance(value, Dense) and name in ("__getitem__", "__setitem__"):
        cause = cause or doubt_about_index(recorder, value, args[1])
    if isinstance(value, Rows) and _bounds_sites(name, args):
        cause = "it chooses sites"
    if name in _TAKE_LISTS:
        lists = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, list | tuple)]
        if any(map(recorder.memory.get, tensors_in(lists))):
            cause = "it copies the values of a list of tensors"
    if cause:
        given = filter(None, map(recorder.memory.get, tensors_in((args, kwargs))))
        start = Origin(has_input=recorder.input is not None)
        origin = functools.reduce(operator.or_, (value.origin for value in given), start)
        unknown = recorder.unknown(name.strip("_"), cause, origin)
        for tensor in tensors_in(args[0] if name == "__setitem__" else result):
            recorder.memory.add(tensor, unknown)


def _bounds_sites(name: str, args: Any) -> bool:
    """`x[:1000]` does nothing to a smaller example, so no op shows it."""
    if name not in ("__getitem__", "__setitem__"):
        return False
    first = plain(args[1][0] if isinstance(args[1], tuple) and args[1] else args[1])
    return isinstance(first, slice) and bool(first.start or first.stop is not None or first.step)


def refuse_training(module: nn.Module, name: str) -> None:
    if module.training:
        what = f"the module '{name}'" if name else "the model"
        raise ValueError(f"export: {what} is in training mode: call eval() first")


@contextlib.contextmanager
def _naming_modules(recorder: Recorder, model: Any) -> Iterator[None]:
    names: dict[nn.Module, str] = {}
    scopes, thread = [], threading.get_ident()
    paused: list[tuple[nn.Module, contextlib.ExitStack]] = []  # In a module that has a rule.

    def learn(root: nn.Module) -> None:
        for name, module in root.named_modules():
            names.setdefault(module, name)

    def enter(module: nn.Module, _: Any) -> None:
        if hooks.recorder() is recorder:
            if module not in names:
                learn(module)
            # One that is made on the spot, such as `nn.ReLU()(x)`, is always in training mode.
            if [*module.parameters(recurse=False), *module.buffers(recurse=False)]:
                refuse_training(module, names[module])
            scopes.append(recorder.graph.scope)
            recorder.graph.scope = names[module] or recorder.graph.scope
            if module_rule_of(module):
                paused.append((module, contextlib.ExitStack()))
                paused[-1][1].enter_context(hooks.recording(None))

    def leave(module: nn.Module, args: Any, kwargs: Any, out: Any) -> None:
        if paused and paused[-1][0] is module and threading.get_ident() == thread:
            with paused.pop()[1]:
                recorder.run_module(module_rule_of(module), module, args, kwargs, out)
        if hooks.recorder() is recorder:
            recorder.graph.scope = scopes.pop()

    if isinstance(model, nn.Module):
        learn(model)
    with (
        all_modules.register_module_forward_pre_hook(enter),
        after_every_module(leave),
    ):
        yield


@contextlib.contextmanager
def listening(recorder: Recorder, model: Any) -> Iterator[None]:
    with (
        contextlib.ExitStack() as afterwards,
        never_compiling(),
        torch.no_grad(),
        _naming_modules(recorder, model),
        _Calls(),
        _Ops(),  # type: ignore[no-untyped-call]
        hooks.recording(recorder),
    ):
        afterwards.callback(retire, recorder.sizes)
        yield

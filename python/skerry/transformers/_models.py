"""Checks a model when it is made, or given another attention implementation.

Transformers asks a registered implementation nothing at those times, so its methods are wrapped.
"""

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from torch import nn
from transformers import AttentionInterface, PreTrainedConfig, PreTrainedModel

from skerry.torch._internals import tree_leaves
from skerry.transformers._attention import attend
from skerry.transformers._code import calls_attention, obstacle

_CROSS_ATTENTION = ("is_encoder_decoder", "add_cross_attention")


def _registered(name: Any) -> Any:
    """Skerry's attention function of this name, or None."""
    function = AttentionInterface._global_mapping.get(name)
    return function if getattr(function, "func", None) is attend else None


def _refusal(model: PreTrainedModel, name: str, cause: str) -> ValueError:
    return ValueError(
        f"skerry.transformers: {type(model).__name__} cannot run on {name!r}: {cause}. In a model "
        f"of several parts, name those that can: attn_implementation={{'text_config': {name!r}}}"
    )


def _parts(module: nn.Module, config: Any = None) -> Iterator[tuple[nn.Module, Any]]:
    """Each module, with its own config or else that of the module around it."""
    own = getattr(module, "config", None)
    config = own if isinstance(own, PreTrainedConfig) else config
    yield module, config
    for child in module.children():
        yield from _parts(child, config)


def _check_code(model: PreTrainedModel, kind: type, name: str) -> None:
    if cause := obstacle(kind, name):
        raise _refusal(model, name, cause)


def _check_layers(model: PreTrainedModel, name: str) -> None:
    parts: list[tuple[Any, Any]] = [
        (type(m), config) for m, config in _parts(model) if config._attn_implementation == name
    ]
    for kind in dict(parts):
        _check_code(model, kind, name)
    served = {type(config) for kind, config in parts if calls_attention(kind)}
    idle = "none of its layers calls the attention function of that name"
    if _registered(name).args[0] is None:
        if not served:
            message = f"{type(model).__name__} does not run on {name!r}: {idle}"
            warnings.warn(f"skerry.transformers: {message}", stacklevel=1)
    elif not served:
        raise _refusal(model, name, f"{idle}, so the pattern would not apply")
    elif any(getattr(config, flag, False) for _, config in parts for flag in _CROSS_ATTENTION):
        raise _refusal(model, name, "a pattern cannot serve an encoder and a decoder")
    elif len(served) > 1:
        raise _refusal(model, name, "a pattern cannot serve several parts")


def _get_correct_attn_implementation(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    name = original(model, *args, **kwargs)
    if _registered(name):  # Before a layer is made, which may fail on the name without saying why.
        _check_code(model, type(model), name)
    return name


def _post_init(original: Any, model: Any) -> None:
    if _registered(name := model.config._attn_implementation):
        _check_layers(model, name)
    original(model)


def _set_attn_implementation(
    original: Any, model: Any, attn_implementation: Any, *args: Any, **kwargs: Any
) -> None:
    before = [(config, config._attn_implementation) for _, config in _parts(model)]
    try:
        original(model, attn_implementation, *args, **kwargs)
        for name in filter(_registered, set(tree_leaves(attn_implementation))):
            _check_layers(model, name)
    except ValueError:
        for config, name in before:
            config._attn_implementation_internal = name
        raise


def _wrap(name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(PreTrainedModel, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(PreTrainedModel, name, method)


@functools.cache
def install_checks() -> None:
    _wrap("get_correct_attn_implementation", _get_correct_attn_implementation)
    _wrap("post_init", _post_init)
    _wrap("set_attn_implementation", _set_attn_implementation)
    look_up = AttentionInterface.get_interface

    def get_interface(self: Any, attn_implementation: str, default: Callable[..., Any]) -> Any:
        found = look_up(self, attn_implementation, default)
        is_ours = isinstance(found, functools.partial) and found.func is attend
        return functools.partial(found, own_attention=default) if is_ours else found

    AttentionInterface.get_interface = get_interface  # type: ignore[method-assign]

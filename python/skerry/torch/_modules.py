"""What lets a layer pass through PyTorch's converters as its own layers do."""

import functools
from types import DynamicClassAttribute
from typing import Any, TypeVar

from torch import nn
from torch.fx import Proxy

Kind = TypeVar("Kind", bound=nn.Module)


def recast(module: nn.Module, kind: type[Kind]) -> Kind:
    """A module of another class, which shares all that `module` holds."""
    twin = kind.__new__(kind)
    vars(twin).update(vars(module))
    return twin


def _reduce_package(module: Any, exporter: Any) -> tuple[Any, ...]:
    """A `torch.package` cannot hold compiled code, so Skerry stays outside, as PyTorch does."""
    exporter.extern("skerry.**")
    return _from_package, (type(module), module.__getstate__())


# For instances alone: the exporter would call a plain method on a pickled class too.
reduce_package = DynamicClassAttribute(lambda module: functools.partial(_reduce_package, module))


def _from_package(importer: object, kind: Any, state: dict[str, Any]) -> Any:
    module = kind.__new__(kind)
    module.__setstate__(state)
    return module


def is_traced_alone(module: nn.Module, proxy: Proxy) -> bool:
    return getattr(proxy.tracer, "root", None) is module


def call_as_leaf(module: nn.Module, proxy: Proxy, *arguments: Any) -> Any:
    """`torch.fx` keeps the layers of `torch.nn` whole, and would step into any other."""
    tracer: Any = proxy.tracer
    if is_traced_alone(module, proxy):
        raise NotImplementedError(
            f"{type(module).__name__}: torch.fx traces this layer as one call, so put it in a model"
        )
    return tracer.create_proxy("call_module", tracer.path_of_module(module), arguments, {})

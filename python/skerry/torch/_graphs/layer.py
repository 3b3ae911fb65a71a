"""What the graph layers share: their options, the sum over edges, and their place in PyG.

PyG's tools find layers by their class. So once PyG has been imported, each layer also derives from
its namesake there. It runs that one's `forward` while an explainer, a hook, a subclass or an
aggregation of PyG's needs to see each message.

The `propagate_type` and `edge_updater_type` comments in the classes are for PyG, which reads them
from the source to learn what that `forward` passes on.
"""

import weakref
from types import ModuleType
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

import skerry as sk
from skerry.torch._bridge import is_transformed
from skerry.torch._graphs import pyg
from skerry.torch._graphs.graph import Graph, is_matrix
from skerry.torch._graphs.traced import find_graph
from skerry.torch._internals import has_forward_hooks, is_view
from skerry.torch._modules import recast, reduce_package
from skerry.torch._pattern_ops import count_entries, spmm

_FLOWS = ("source_to_target", "target_to_source")
_OWN = ("add", "sum", "mean", "max", "min")
_THEIRS = tuple(f"{name}Aggregation" for name in ("Sum", "Sum", "Mean", "Max", "Min"))
_STEPS = ("message", "aggregate", "message_and_aggregate", "edge_update", "update")
_DRIVERS = ("propagate", "edge_updater")
_HOOKS = tuple(
    f"_{stage}_forward{when}_hooks"
    for stage in ("propagate", *_STEPS[:-1])
    for when in ("_pre", "")
)
# What PyG works out from a layer's class.
_DERIVED = ("inspector", "propagate", "_user_args", "_fused_user_args", "_edge_user_args")

_made_before_pyg: "weakref.WeakSet[GraphLayer]" = weakref.WeakSet()


class GraphLayer(nn.Module):
    _namesake: ClassVar[Any] = None
    _has_own_steps: ClassVar[bool] = False

    aggr: Any = "add"
    node_dim = 0

    def __init_subclass__(cls, is_in_pyg: bool = False, **kwargs: Any) -> None:
        """`is_in_pyg` says that PyG has a layer of this name."""
        super().__init_subclass__(**kwargs)
        if is_in_pyg:
            pyg.when_imported(cls._derive_from_namesake)
            return
        for name in (*_STEPS, *_DRIVERS):
            home = getattr(getattr(cls, name, None), "__module__", None) or "torch_geometric"
            # PyG writes the drivers out again for each class, into modules named after them.
            if not (home.startswith("torch_geometric") or home.endswith(_DRIVERS)):
                cls._has_own_steps = True

    @classmethod
    def _derive_from_namesake(cls, layers: ModuleType) -> None:
        cls._namesake = getattr(layers, cls.__name__)
        cls.__bases__ = (*cls.__bases__, cls._namesake)
        # Not the one that PyG has written out for the namesake.
        cls.propagate = layers.MessagePassing.propagate  # type: ignore[attr-defined]
        # PyG reads what a layer supports from these.
        cls.__doc__ = f"{cls.__doc__}\n\n    {cls._namesake.__doc__}"
        cls.forward.__annotations__ = cls._namesake.forward.__annotations__
        for layer in [layer for layer in _made_before_pyg if isinstance(layer, cls)]:
            layer.__setstate__(dict(vars(layer)))

    def __init__(
        self,
        aggr: Any = "add",
        *,
        aggr_kwargs: dict[str, Any] | None = None,
        flow: str = "source_to_target",
        node_dim: int = -2,
        decomposed_layers: int = 1,
    ) -> None:
        if flow not in _FLOWS:
            raise ValueError(f"{self._kind}: flow must be one of {_FLOWS}, got {flow!r}")
        if self._namesake:
            options = {"flow": flow, "node_dim": node_dim, "decomposed_layers": decomposed_layers}
            super(self._namesake, self).__init__(aggr, aggr_kwargs=aggr_kwargs, **options)
        elif aggr in _OWN:
            super().__init__()
            self.aggr, self.flow, self.node_dim = aggr, flow, node_dim
            _made_before_pyg.add(self)
        else:
            raise ValueError(
                f"{self._kind}: aggr must be one of {_OWN} unless PyG is imported, got {aggr!r}"
            )

    @property
    def _kind(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"{self._kind}({self.extra_repr()})"

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out PyG's parts where it can, so that the pickle opens without PyG."""
        state = {name: value for name, value in vars(self).items() if name not in _DERIVED}
        state.pop("_compiled_call_impl", None)
        if self._has_plain_aggregation():
            state["_modules"] = {k: v for k, v in self._modules.items() if k != "aggr_module"}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {name: value for name, value in state.items() if name not in _DERIVED}
        explain, parts = state.pop("_explain", None), state.pop("_decomposed_layers", 1)
        aggr = state["_modules"].get("aggr_module", state.get("aggr", self.aggr))
        GraphLayer.__init__(self, aggr, node_dim=self.node_dim, decomposed_layers=parts)
        nn.Module.__setstate__(self, state | {"_modules": self._modules | state["_modules"]})  # type: ignore[no-untyped-call]
        if self._namesake:
            self.explain = explain

    __reduce_package__ = reduce_package

    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript compiles the namesake, with this layer's parameters."""
        if self._namesake not in type(self).__bases__:
            raise NotImplementedError(
                f"{self._kind}: TorchScript needs PyG to be imported, and takes no subclass"
            )
        twin: Any = recast(self, self._namesake)
        twin.inspector = type(self.inspector)(self._namesake)
        twin.inspector._signature_dict = self.inspector._signature_dict  # type: ignore[union-attr]
        twin._set_jittable_templates()
        return twin  # type: ignore[no-any-return]

    def reset_parameters(self) -> None:
        for child in self._modules.values():
            if hasattr(child, "reset_parameters"):
                child.reset_parameters()  # type: ignore[union-attr, operator]

    def _has_plain_aggregation(self) -> bool:
        module = self._modules.get("aggr_module")
        if module is None:
            return self.aggr in _OWN
        is_named = self.aggr in _OWN and type(module).__name__ == _THEIRS[_OWN.index(self.aggr)]
        return is_named and not has_forward_hooks(module)

    def _needs_messages(self) -> bool:
        if self._namesake is None:
            if self._has_own_steps:
                raise NotImplementedError(
                    f"{self._kind}: only PyG calls a subclass's {', '.join(_STEPS)}: import it"
                )
            return False
        is_watched = self._explain or any(map(self.__dict__.get, _HOOKS + _STEPS))
        return bool(is_watched or self._has_own_steps) or not self._has_plain_aggregation()

    def _pass_messages(self, x: Any, edge_index: Any, *others: Any) -> Any:
        """The namesake's `forward`, on a form of the edges that it takes."""
        if isinstance(edge_index, sk.Pattern):
            edge_index = self._as_given(self._graph(edge_index, pair(x)[0], None))
        elif isinstance(edge_index, Tensor) and edge_index.dtype == torch.int32:
            edge_index = edge_index if is_matrix(edge_index) else edge_index.long()
        return self._namesake.forward(self, x, edge_index, *others)

    def _graph(
        self, edge_index: Any, source: Tensor, target: Tensor | None, size: Any = None
    ) -> Graph:
        """`size` counts the nodes that the two rows of `edge_index` number, or has None."""
        axis, order = self.node_dim, -1 if self.flow == "source_to_target" else 1
        counts = [None if target is None else target.shape[axis], source.shape[axis]]
        for side, stated in enumerate(() if size is None else size[::order]):
            if counts[side] is None:
                counts[side] = stated
            elif stated is not None and stated != counts[side]:
                raise ValueError(f"{self._kind}: size is {size}, but x has {counts[side]} nodes")
        return find_graph(
            self._kind, edge_index, source, (counts[0], source.shape[axis]), self.flow
        )

    def _as_given(self, graph: Graph) -> Tensor:
        return graph.edges.clone() if self.flow == "target_to_source" else graph.edges.flip(0)

    def _reduce(self, weights: Tensor | None, pattern: Any, x: Tensor) -> Tensor:
        """`x` is [..., sources, width], and `weights` broadcast to [..., edges]."""
        shape = (*x.shape[:-2], count_entries(self._kind, pattern))
        values = (x.new_ones(()) if weights is None else weights.to(x.dtype)).expand(shape)
        if self.aggr == "min":
            return -spmm(-values, pattern, x, "max")
        return spmm(values, pattern, x, "sum" if self.aggr == "add" else self.aggr)

    def _aggregate(self, graph: Graph, x: Tensor, weights: Tensor | None) -> Tensor:
        """For a weight on each edge, with the nodes of `x` along `node_dim`."""
        if self.node_dim % x.ndim == x.ndim - 2:
            return self._reduce(weights, graph.pattern(), x)
        out = self._reduce(weights, graph.pattern(), x.movedim(self.node_dim, -2))
        return out.movedim(-2, self.node_dim)

    def _plus(self, fresh: Tensor, other: Tensor | None) -> Tensor:
        """In place where that is the same: a new array of this size costs as much as the gather."""
        if other is None:
            return fresh
        is_free = not (torch.compiler.is_compiling() or is_transformed() or is_view(fresh))
        return fresh.add_(other) if is_free and fresh.dtype == other.dtype else fresh + other

    def _check_nodes(self, *features: Tensor | None, may_be_batched: bool = False) -> None:
        given = [x for x in features if x is not None]
        if any(x.is_nested for x in given):
            raise TypeError(f"{self._kind}: x must not be nested: join the graphs into one")
        if any(x.ndim < 2 or (x.ndim > 2 and not may_be_batched) for x in given):
            shapes = " and ".join(str(list(x.shape)) for x in given)
            form = "[..., nodes, channels]" if may_be_batched else "[nodes, channels]"
            raise ValueError(f"{self._kind}: x must be {form}, got shapes {shapes}")


def pair(value: Any) -> tuple[Any, Any]:
    """For the sources and the targets."""
    return (value[0], value[1]) if isinstance(value, tuple | list) else (value, value)

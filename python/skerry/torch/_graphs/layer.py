"""What the graph layers share: their options, the sum over edges, and their place in PyG.

PyG's tools find layers by their class. So once PyG has been imported, a new layer is also one of
its `MessagePassing`, and takes that slower path while an explainer, a hook or an aggregation of
PyG's needs to see each message.
"""

import functools
import sys
import warnings
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

import skerry as sk
from skerry.torch._bridge import is_transformed
from skerry.torch._graphs.graph import Graph, graph_of
from skerry.torch._handle import size_of
from skerry.torch._pattern_ops import pattern_handle, spmm

_FLOWS = ("source_to_target", "target_to_source")
_OWN = ("add", "sum", "mean", "max", "min")
_STAGES = ("propagate", "message", "aggregate")
_HOOKS = tuple(f"_{stage}_forward{when}_hooks" for stage in _STAGES for when in ("_pre", ""))


def _message_passing() -> Any:
    return getattr(sys.modules.get("torch_geometric.nn"), "MessagePassing", None)


@functools.cache
def _inside_pyg(kind: type, base: type) -> type:
    def compile_nothing(self: object, raise_on_error: bool = False) -> None:
        """PyG would write out a `propagate` for TorchScript."""

    members = {"_set_jittable_templates": compile_nothing, "_plain_kind": kind}
    return type(kind.__name__, (kind, base), members | {"__module__": kind.__module__})


def _blank(kind: type["GraphLayer"]) -> Any:
    return kind.__new__(kind)


class GraphLayer(nn.Module):
    _plain_kind: ClassVar[type | None] = None

    aggr: Any = "add"
    node_dim = 0

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        base, kind = _message_passing(), cast(Any, cls)
        return super().__new__(
            _inside_pyg(kind, base) if base and not issubclass(kind, base) else cls
        )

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
            raise ValueError(f"{self._name}: flow must be one of {_FLOWS}, got {flow!r}")
        if self._is_in_pyg:
            super().__init__(aggr, aggr_kwargs=aggr_kwargs, flow=flow, node_dim=node_dim)
        elif aggr in _OWN:
            super().__init__()
            self.aggr, self.flow, self.node_dim = aggr, flow, node_dim
        else:
            raise ValueError(
                f"{self._name}: aggr must be one of {_OWN} unless PyG is imported, got {aggr!r}"
            )

    @property
    def _name(self) -> str:
        return type(self).__name__

    @property
    def _is_in_pyg(self) -> bool:
        return hasattr(type(self), "explain_message")

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Leaves out PyG's parts where it can, so that the pickle opens without PyG."""
        state = {name: value for name, value in vars(self).items() if name != "inspector"}
        state.pop("_compiled_call_impl", None)
        if self.aggr in _OWN:
            state["_modules"] = {k: v for k, v in self._modules.items() if k != "aggr_module"}
        return _blank, (vars(type(self)).get("_plain_kind") or type(self),), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        explain = state.pop("_explain", None)
        if self._is_in_pyg:
            aggr = state["_modules"].get("aggr_module", state.get("aggr", self.aggr))
            GraphLayer.__init__(self, aggr, node_dim=self.node_dim)
            state["_modules"] = self._modules | state["_modules"]
        nn.Module.__setstate__(self, state)  # type: ignore[no-untyped-call]
        if self._is_in_pyg:
            self.explain = explain

    def reset_parameters(self) -> None:
        for child in self.children():
            child.reset_parameters()  # type: ignore[operator]

    def message(self, x_j: Tensor, weights: Any, extra: Any) -> Tensor:
        """For PyG's `propagate`, which cannot read a union in the annotations."""
        values: Tensor = x_j if extra is None else x_j + extra
        if weights is not None:
            later_axes = x_j.ndim - self.node_dim % x_j.ndim - weights.ndim
            values = values * weights.view(*weights.shape, *[1] * later_axes)
        return values

    def _needs_messages(self) -> bool:
        if self._is_in_pyg:
            is_watched = self.explain or any(getattr(self, name) for name in _HOOKS)
            return bool(is_watched) or self.aggr not in _OWN
        if not torch.compiler.is_compiling() and _message_passing():
            warnings.warn(
                f"{self._name}: this layer was made before PyG was imported, so PyG's explainers "
                "and to_hetero do not see it",
                stacklevel=1,
            )
        return False

    def _graph(self, edge_index: Any, x: Tensor, targets: int | None, sources: int) -> Graph:
        return graph_of(self._name, edge_index, x, (targets, sources), self.flow)

    def _as_given(self, graph: Graph) -> Tensor:
        return graph.edges if self.flow == "target_to_source" else graph.edges.flip(0)

    def _pass_messages(
        self, graph: Graph, x: Tensor, weights: Tensor | None, extra: Tensor | None = None
    ) -> Tensor:
        size = graph.shape[:: 1 if self.flow == "target_to_source" else -1]
        propagate: Any = self.propagate
        out: Tensor = propagate(self._as_given(graph), size, x=x, weights=weights, extra=extra)
        return out

    def _reduce(self, weights: Tensor | None, pattern: sk.Pattern, x: Tensor) -> Tensor:
        """`x` is [..., sources, width], and `weights` broadcast to [..., edges]."""
        shape = (*x.shape[:-2], size_of(pattern_handle(self._name, pattern)))
        values = (x.new_ones(()) if weights is None else weights.to(x.dtype)).expand(shape)
        if self.aggr == "min":
            return -spmm(-values, pattern, x, "max")
        return spmm(values, pattern, x, "sum" if self.aggr == "add" else self.aggr)

    def _aggregate(self, graph: Graph, x: Tensor, weights: Tensor | None) -> Tensor:
        """For a weight on each edge, with the nodes of `x` along `node_dim`."""
        if self._needs_messages():
            return self._pass_messages(graph, x, weights)
        if x.ndim < 2:
            raise ValueError(f"{self._name}: x must be [..., nodes, channels], got {list(x.shape)}")
        if self.node_dim % x.ndim == x.ndim - 2:
            return self._reduce(weights, graph.pattern(), x)
        out = self._reduce(weights, graph.pattern(), x.movedim(self.node_dim, -2))
        return out.movedim(-2, self.node_dim)

    def _plus(self, fresh: Tensor, other: Tensor | None) -> Tensor:
        """In place where that is the same: a new array of this size costs as much as the gather."""
        if other is None:
            return fresh
        is_free = not (self._needs_messages() or is_transformed() or fresh._is_view())
        return fresh.add_(other) if is_free and fresh.dtype == other.dtype else fresh + other

    def _check_nodes(self, *features: Tensor | None) -> None:
        if any(x is not None and x.ndim != 2 for x in features):
            shapes = " and ".join(str(list(x.shape)) for x in features if x is not None)
            raise ValueError(f"{self._name}: x must be [nodes, channels], got shapes {shapes}")


class _Glorot(nn.Linear):
    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.xavier_uniform_(self.weight)


class _LazyGlorot(nn.LazyLinear):
    cls_to_become = _Glorot

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.in_features > 0:
            nn.init.xavier_uniform_(self.weight)


def linear(in_features: int, out_features: int, bias: bool, glorot: bool = False) -> nn.Linear:
    """A negative `in_features` is taken from the first input."""
    if in_features < 0:
        return (_LazyGlorot if glorot else nn.LazyLinear)(out_features, bias)
    return (_Glorot if glorot else nn.Linear)(in_features, out_features, bias)


def pair(value: Any) -> tuple[Any, Any]:
    """For the sources and the targets."""
    return (value[0], value[1]) if isinstance(value, tuple | list) else (value, value)

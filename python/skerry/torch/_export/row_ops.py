"""The rules for PyTorch's ops on features. A `Rows` stands for each traced tensor."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from skerry.torch._export.graph import Graph
from skerry.torch._export.rules import Rule, rule
from skerry.torch._export.values import Dense, Rows, Step, UnrecordableError

Operand = Rows | Tensor | float

# The numbers in these are data, and not the settings of a layer.
TAKE_NUMBERS = {"add", "sub", "rsub", "mul", "div", "pow", "clamp", "clamp_min", "clamp_max"}
_SYMMETRIC = {"cat", "stack", "maximum", "minimum"}


def _rules(**functions: Rule) -> None:
    for name, function in functions.items():
        rule(name, first_may_be_constant=name in (*TAKE_NUMBERS, *_SYMMETRIC))(function)


def constant(value: Any) -> Any:
    if isinstance(value, Rows | Dense):
        raise UnrecordableError("only its first operand may depend on the input")
    return value


def channel_axes(x: Rows, dims: int | Sequence[int] | None) -> list[int]:
    axes = [dim % x.columns.ndim for dim in ([dims] if isinstance(dims, int) else dims or [0])]
    if 0 in axes:
        raise UnrecordableError("it works across the sites")
    return axes


def _spread(x: Rows, shape: Sequence[int]) -> Rows:
    if len(shape) != x.columns.ndim or shape[0] != 1:
        raise UnrecordableError("an operand has a value for each of the example's sites")
    return Rows(x.step, x.columns.expand(*shape))


def affine(graph: Graph, x: Rows, scale: Any = None, shift: Any = None) -> Rows:
    given = {
        key: torch.as_tensor(constant(value), dtype=torch.float64, device="cpu")
        for key, value in (("scale", scale), ("shift", shift))
        if value is not None
    }
    if not given:
        return x
    shape = torch.broadcast_shapes(x.columns.shape, *(value.shape for value in given.values()))  # type: ignore[no-untyped-call]
    x = _spread(x, shape)
    return graph.apply("affine", x, **{key: v.expand(shape).flatten() for key, v in given.items()})


def _scaled(graph: Graph, x: Operand, factor: float) -> Any:
    if factor == 1:
        return x
    return affine(graph, x, factor) if isinstance(x, Rows) else x * factor


def _binary(graph: Graph, op: str, x: Rows, y: Rows) -> Rows:
    if x.columns.ndim != y.columns.ndim:
        raise UnrecordableError(
            "its operands have different numbers of axes. One that serves all sites needs a "
            "first axis of size 1"
        )
    x = graph.repeat_onto(x, y.step.sites)
    y = graph.repeat_onto(y, x.step.sites)
    shape = torch.broadcast_shapes(x.columns.shape, y.columns.shape)  # type: ignore[no-untyped-call]
    operands = [_spread(x, shape), _spread(y, shape)]
    has_wide = max(x.step.channels, y.step.channels) > 1
    steps = [
        graph.gather(Rows.of(r.step) if has_wide and r.step.channels == 1 else r) for r in operands
    ]
    return Rows.of(graph.add(op, *steps), shape)


@rule("add", first_may_be_constant=True)
def _add(graph: Graph, x: Any, y: Any, alpha: float = 1) -> Rows:
    y = _scaled(graph, y, alpha)
    if isinstance(x, Rows) and isinstance(y, Rows):
        return _binary(graph, "add", x, y)
    return affine(graph, x, shift=y) if isinstance(x, Rows) else affine(graph, y, shift=x)


@rule("sub", first_may_be_constant=True)
def _subtract(graph: Graph, x: Any, y: Any, alpha: float = 1) -> Any:
    if isinstance(x, Rows) and isinstance(y, Rows):
        return _binary(graph, "subtract", x, _scaled(graph, y, alpha))
    return _add(graph, x, y, -alpha)


@rule("mul", first_may_be_constant=True)
def _multiply(graph: Graph, x: Any, y: Any) -> Rows:
    if isinstance(x, Rows) and isinstance(y, Rows):
        return _binary(graph, "multiply", x, y)
    return affine(graph, x, y) if isinstance(x, Rows) else affine(graph, y, x)


@rule("div", first_may_be_constant=True)
def _divide(graph: Graph, x: Any, y: Any, rounding_mode: str | None = None) -> Rows:
    if rounding_mode is not None:
        raise UnrecordableError("it rounds")
    if not isinstance(y, Rows):
        return affine(graph, x, 1 / torch.as_tensor(y, dtype=torch.float64))
    if isinstance(x, Rows):
        return _binary(graph, "divide", x, y)
    return affine(graph, graph.apply("reciprocal", y), x)


@rule("clamp")
def _clamp(graph: Graph, x: Rows, min: Any = None, max: Any = None) -> Rows:
    def limit(value: Any, absent: float) -> float | None:
        if isinstance(constant(value), Tensor) and value.numel() != 1:
            raise UnrecordableError("its limits differ from channel to channel")
        return None if value is None or value == absent else float(value)

    low, high = limit(min, -math.inf), limit(max, math.inf)
    if (low, high) == (0, None):
        return graph.apply("relu", x)
    return graph.apply("clamp", x, low=low, high=high)


def _extreme(op: str, limit: str) -> Rule:
    def record(graph: Graph, x: Any, y: Any) -> Any:
        if isinstance(x, Rows) and isinstance(y, Rows):
            return _binary(graph, op, x, y)
        x, y = (x, y) if isinstance(x, Rows) else (y, x)
        return _clamp(graph, x, **{limit: y})

    return record


@rule("elu")
def _elu(graph: Graph, x: Rows, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    if input_scale <= 0:
        raise UnrecordableError("its input's scale is not positive")
    curve = graph.apply("elu", _scaled(graph, x, input_scale), alpha=alpha * input_scale)
    return _scaled(graph, curve, scale / input_scale)


@rule("softplus")
def _softplus(graph: Graph, x: Rows, beta: float = 1, threshold: float = 20) -> Any:
    curve = graph.apply("softplus", _scaled(graph, x, beta), threshold=threshold)
    return _scaled(graph, curve, 1 / beta)


@rule("_prelu_kernel")
def _prelu(graph: Graph, x: Rows, weight: Tensor) -> Rows:
    if constant(weight).numel() == 1:
        return graph.apply("leaky_relu", x, slope=float(weight))
    return _binary(
        graph, "add", affine(graph, _clamp(graph, x, max=0), weight), _clamp(graph, x, 0)
    )


@rule("pow", first_may_be_constant=True)
def _power(graph: Graph, x: Any, exponent: Any) -> Rows:
    if isinstance(exponent, Tensor) and exponent.shape in ((), (1,)):
        exponent = float(exponent)
    if not isinstance(x, Rows) or not isinstance(exponent, int | float):
        raise UnrecordableError("its exponent is not a number")
    if exponent == 2:
        return _binary(graph, "multiply", x, x)
    return graph.apply("sqrt", x) if exponent == 0.5 else graph.apply("pow", x, exponent=exponent)


def _unary(op: str) -> Rule:
    return lambda graph, x: graph.apply(op, x)


_PLAIN = ("relu", "silu", "mish", "sigmoid", "tanh", "hardswish", "abs", "exp", "log", "sqrt")
_rules(**{name: _unary(name) for name in (*_PLAIN, "reciprocal")})
_rules(
    rsub=lambda graph, x, y, alpha=1: _subtract(graph, y, x, alpha),
    neg=lambda graph, x: affine(graph, x, -1),
    rsqrt=lambda graph, x: graph.apply("reciprocal", graph.apply("sqrt", x)),
    maximum=_extreme("maximum", "min"),
    minimum=_extreme("minimum", "max"),
    clamp_min=_extreme("maximum", "min"),
    clamp_max=_extreme("minimum", "max"),
    hardtanh=lambda graph, x, low=-1, high=1: _clamp(graph, x, low, high),
    hardsigmoid=lambda graph, x: _clamp(graph, affine(graph, x, 1 / 6, 0.5), 0, 1),
    leaky_relu=lambda graph, x, slope=0.01: graph.apply("leaky_relu", x, slope=slope),
    celu=lambda graph, x, alpha=1: _elu(graph, x, alpha, 1, 1 / alpha),
    gelu=lambda graph, x, approximate="none": graph.apply(
        "gelu" if approximate == "none" else "gelu_tanh", x
    ),
    log_sigmoid_forward=lambda graph, x: (
        affine(graph, _softplus(graph, affine(graph, x, -1)), -1),
    ),
)


def _over_groups(graph: Graph, op: str, x: Rows, dims: Any, **fields: Any) -> Rows:
    """A reduction leaves its axes with one element."""
    axes = channel_axes(x, dims)
    last = list(range(-len(axes), 0))
    moved = x.columns.movedim(axes, last)
    group = math.prod(moved.shape[-len(axes) :])
    shape = [*moved.shape]
    if op in ("sum", "max", "min", "norm", "argmax"):
        shape[-len(axes) :] = [1] * len(axes)
    source = graph.gather(Rows(x.step, moved))
    step = graph.add(op, source, channels=math.prod(shape), group=group, **fields)
    return Rows(step, Rows.of(step, tuple(shape)).columns.movedim(last, axes))


def reduction(op: str, gives: torch.dtype | None = None) -> Rule:
    def record(graph: Graph, x: Rows, dim: Any = None, keepdim: bool = False, **_: Any) -> Rows:
        result = _over_groups(graph, op, x, dim, gives=gives)
        kept = result.columns if keepdim else result.columns.squeeze(channel_axes(x, dim))
        return Rows(result.step, kept)

    return record


@rule("mean")
def _mean(graph: Graph, x: Rows, *args: Any, **kwargs: Any) -> Rows:
    total = reduction("sum")(graph, x, *args, **kwargs)
    return affine(graph, total, total.columns.numel() / x.columns.numel())


@rule("linalg_vector_norm", "norm")
def _norm(graph: Graph, x: Rows, order: Any = 2, *args: Any, **kwargs: Any) -> Any:
    if order in (2, None):
        return reduction("norm")(graph, x, *args, **kwargs)
    if order not in (1, math.inf):
        raise UnrecordableError("its order is not 1, 2 or infinity")
    return reduction("sum" if order == 1 else "max")(graph, graph.apply("abs", x), *args, **kwargs)


_rules(
    sum=reduction("sum"),
    amax=reduction("max"),
    amin=reduction("min"),
    min=lambda *args, **kwargs: (reduction("min")(*args, **kwargs),),
    _softmax=lambda graph, x, dim, _: _over_groups(graph, "softmax", x, dim),
    _log_softmax=lambda graph, x, dim, _: _over_groups(graph, "log_softmax", x, dim),
)


@rule("native_layer_norm")
def _layer_norm(graph: Graph, x: Rows, shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    plain = _over_groups(graph, "layer_norm", x, range(-len(shape), 0), epsilon=eps)
    return (affine(graph, plain, weight, bias),)


def _per_channel(x: Rows, vector: Any) -> Any:
    return None if vector is None else constant(vector).view(-1, *[1] * (x.columns.ndim - 2))


@rule("native_group_norm")
def _group_norm(graph: Graph, x: Rows, weight: Any, bias: Any, *sizes: Any) -> Any:
    *_, groups, eps = sizes
    plain = graph.apply("layer_norm", x, group=x.columns.numel() // groups, epsilon=eps)
    return (affine(graph, plain, _per_channel(x, weight), _per_channel(x, bias)),)


@rule("native_batch_norm", "cudnn_batch_norm", "_native_batch_norm_legit")
def _batch_norm(graph: Graph, x: Rows, weight: Any, bias: Any, *rest: Any) -> Any:
    *statistics, is_training, _, eps = rest
    if is_training:
        raise UnrecordableError("it uses the statistics of all sites, as in training: call eval()")
    vectors = zip(("scale", "shift", "mean", "variance"), (weight, bias, *statistics), strict=True)
    shape = x.columns.shape
    fields = {
        key: _per_channel(x, v).expand(shape).flatten() for key, v in vectors if v is not None
    }
    return (graph.apply("batch_norm", x, epsilon=eps, **fields),)


@rule("_native_batch_norm_legit_no_training", "_batch_norm_no_update")
def _batch_norm_in_eval(graph: Graph, *args: Any) -> Any:
    return _batch_norm(graph, *args[:-2], False, *args[-2:])


def matrix(graph: Graph, x: Any) -> Step:
    if not isinstance(x, Rows) or x.columns.ndim != 2:
        raise UnrecordableError("its features are not a [sites, channels] result of the input")
    return graph.gather(x)


@rule("mm")
def _linear(graph: Graph, x: Rows, weight: Tensor, bias: Tensor | None = None) -> Rows:
    columns = constant(weight).shape[1]
    return Rows.of(
        graph.add("linear", matrix(graph, x), channels=columns, weight=weight, bias=bias)
    )


@rule("addmm", first_may_be_constant=True)
def _add_product(
    graph: Graph, bias: Any, x: Rows, weight: Tensor, beta: float = 1, alpha: float = 1
) -> Any:
    is_vector = isinstance(bias, Tensor) and bias.shape == constant(weight).shape[1:]
    if is_vector and (alpha, beta) == (1, 1):
        return _linear(graph, x, weight, bias)
    return _add(graph, _scaled(graph, _linear(graph, x, weight), alpha), bias, beta)


@rule("convolution")
def _along_channels(graph: Graph, x: Rows, weight: Tensor, bias: Any, *window: Any) -> Rows:
    """Each site is one item of the batch, so this is a matrix: its rows are the unit vectors'."""
    inputs = x.columns.numel()
    units = torch.eye(inputs, dtype=torch.float64).view(inputs, *x.columns.shape[1:])
    rows = torch.convolution(units, constant(weight).double().cpu(), None, *window)
    shape = (1, *rows.shape[1:])
    flat = _linear(graph, Rows(x.step, x.columns.reshape(1, -1)), rows.flatten(1))
    result = Rows.of(flat.step, shape)
    return affine(graph, result, shift=_per_channel(result, bias))


def _joining(join: Callable[..., Tensor], new_axes: int) -> Rule:
    def record(graph: Graph, parts: list[Any], dim: int = 0) -> Rows:
        if not all(isinstance(part, Rows) for part in parts):
            raise UnrecordableError("a part does not come from the input's features")
        if dim % (parts[0].columns.ndim + new_axes) == 0:
            raise UnrecordableError("it works across the sites")
        steps = [graph.gather(part) for part in parts]
        whole = Rows.of(graph.add("concat", *steps, channels=sum(step.channels for step in steps)))
        pieces = whole.columns.split([step.channels for step in steps], 1)  # type: ignore[no-untyped-call]
        shaped = [new.reshape(old.columns.shape) for new, old in zip(pieces, parts, strict=True)]
        return Rows(whole.step, join(shaped, dim))

    return record


_rules(cat=_joining(torch.cat, 0), stack=_joining(torch.stack, 1))


@rule("copy")
def _copy(graph: Graph, x: Rows, source: Any, *_: Any) -> Rows:
    if not isinstance(source, Rows):
        raise UnrecordableError("it overwrites features with a constant")
    return _spread(graph.repeat_onto(source, x.step.sites), x.columns.shape)

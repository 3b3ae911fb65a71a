"""The features of a drop-in's tensor, which fuse a BatchNorm with the modules that follow it.

Models call the norm, the addition and the ReLU one by one. So a norm updates its statistics at once
and puts off its pass over the features until they are read, or until the ReLU. That cannot be
seen, since only tensors that the model has never been given are waited on.
"""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import skerry as sk
from skerry.torch._batch_norm import Norm, begin_norm
from skerry.torch._bridge import untraced
from skerry.torch._conv import infer_conv, is_inference, measured_conv, sparse_conv
from skerry.torch._export import hooks
from skerry.torch._internals import (
    base_of,
    has_any_hooks,
    has_saved_tensor_hooks,
    is_in_forward_mode,
)

_REAL = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


def is_watched(module: nn.Module) -> bool:
    """Whether somebody would miss its call."""
    return has_any_hooks(module) or "forward" in vars(module)


def can_fuse(features: Tensor, norm: nn.BatchNorm1d) -> bool:
    """If not, PyTorch's own BatchNorm gives the result, or the error."""
    if hooks.recorder() is not None or is_in_forward_mode():
        return False
    is_matrix = features.ndim == 2 and features.shape[1] == norm.num_features
    is_ours = features.is_cpu or any(str(features.device) == own.name for own in sk.devices())
    return is_matrix and is_ours and features.dtype in _REAL and features.shape[0] > 1


class Chain(NamedTuple):
    """The BatchNorm after a convolution, and whether a ReLU follows it."""

    norm: nn.BatchNorm1d
    relu: bool
    factors: tuple[Tensor, Tensor] | None  # If it runs in the convolution's kernel.

    @staticmethod
    def after(conv: Any, following: list[nn.Module], features: Tensor) -> "Chain | None":
        """For a container, which knows what follows. None if they are better called one by one."""
        norm = following[0] if following else None
        if type(norm) is not nn.BatchNorm1d or is_watched(conv) or is_watched(norm):
            return None
        relu = any(type(own) is nn.ReLU and not is_watched(own) for own in following[1:2])
        if norm.training:
            return None if torch.compiler.is_compiling() else Chain(norm, relu, None)
        # Folding a bias into the shift would round differently.
        may_fold = conv.bias is None and conv.groups == 1 and is_inference(features)
        factors = _factors(norm, features.dtype, conv.out_channels) if may_fold else None
        return Chain(norm, relu, factors) if factors else None

    def run(
        self, features: Tensor, weight: Tensor, book: sk.Rulebook, bias: Tensor | None, groups: int
    ) -> tuple[Tensor, int]:
        """The result, and how many of the following modules it has been through."""
        if self.factors:
            return infer_conv(features, weight, book, *self.factors, self.relu), 1 + self.relu
        rows = Features(features).convolved(weight, book, bias, True, groups)
        if not can_fuse(rows.like, self.norm):
            return rows.expose(), 0
        rows = rows.normalised(self.norm)
        return (rows.rectified(True) if self.relu else rows).expose(), 1 + self.relu


def _factors(norm: nn.BatchNorm1d, dtype: torch.dtype, width: int) -> tuple[Tensor, Tensor] | None:
    """BatchNorm itself gives its scale and shift, so that they are rounded as its own are."""
    mean, variance = norm.running_mean, norm.running_var
    if mean is None or mean.shape != (width,) or mean.dtype != dtype or dtype.itemsize < 4:
        return None
    zeros, apply = mean.new_zeros(1, width), nn.functional.batch_norm
    scale = apply(zeros + 1, zeros[0], variance, norm.weight, eps=norm.eps)
    return scale[0], apply(zeros, mean, variance, norm.weight, norm.bias, eps=norm.eps)[0]


def _is_checkpointing() -> bool:
    """Checkpointing counts the tensors that a call saves, so no work may move in or out of it."""
    return has_saved_tensor_hooks()


def _mode() -> tuple[bool, bool, bool]:
    return torch.is_inference_mode_enabled(), torch.is_grad_enabled(), _is_checkpointing()


@contextlib.contextmanager
def _restored(mode: tuple[bool, bool, bool]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(mode[0]))
        stack.enter_context(torch.set_grad_enabled(mode[1]))
        if _is_checkpointing():
            stack.enter_context(
                torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda t: t)
            )
        yield


class _Waiting(NamedTuple):
    norm: Norm
    source: "Features"
    residual: "Features | None"
    mode: tuple[bool, bool, bool]

    def finish(self, relu: bool) -> Tensor:
        is_as_it_was = self.mode == _mode()  # No norm is put off under checkpointing.
        with contextlib.nullcontext() if is_as_it_was else _restored(self.mode):
            residual = None if self.residual is None else self.residual.read()
            return self.norm(self.source.read(), residual, relu)


class Features:
    def __init__(
        self, value: "Tensor | _Waiting", is_private: bool = False, moments: Tensor | None = None
    ) -> None:
        self._is_private, self._moments = is_private, moments
        self._readers: list[weakref.ref[Features]] = []
        self._set(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return Features, (self.expose(),)

    def _set(self, value: "Tensor | _Waiting") -> None:
        self._value = value
        if isinstance(value, _Waiting):
            for operand in filter(None, (value.source, value.residual)):
                operand._readers.append(weakref.ref(self))

    @property
    def like(self) -> Tensor:
        """A tensor with their shape, dtype and device."""
        return self._value.source.like if isinstance(self._value, _Waiting) else self._value

    def read(self) -> Tensor:
        """For an op that neither changes the tensor nor hands it on."""
        if isinstance(self._value, _Waiting):
            self._value = self._value.finish(relu=False)
        return self._value

    @untraced
    def expose(self) -> Tensor:
        self._before_change()
        self._is_private = False
        return self.read()

    def _before_change(self) -> None:
        for reader in self._readers:
            if (waiting := reader()) is not None:
                waiting.read()
        self._readers, self._moments = [], None

    def _waiting(self) -> _Waiting | None:
        is_open = isinstance(self._value, _Waiting) and self._value.mode == _mode()
        return self._value if is_open and hooks.recorder() is None else None  # type: ignore[return-value]

    def convolved(
        self,
        weight: Tensor,
        book: sk.Rulebook,
        bias: Tensor | None,
        training: bool,
        groups: int = 1,
    ) -> "Features":
        """In training a norm usually follows, so the result is measured."""
        features = self.read()
        if training and hooks.recorder() is None:
            result, moments = measured_conv(features, weight, book, bias, groups)
            return Features(result, True, moments)
        # A weight that is computed anew for each call is not worth packing.
        is_kept = isinstance(base_of(weight), nn.Parameter)
        if groups == 1 and is_kept and is_inference(features):
            return Features(infer_conv(features, weight, book, None, bias, False), True)
        return Features(sparse_conv(features, weight, book, bias, groups=groups), True)

    def normalised(self, module: nn.BatchNorm1d) -> "Features":
        """The module has passed `can_fuse`."""
        norm = begin_norm(self.read(), module, self._moments)
        if self._is_private and not _is_checkpointing():
            return Features(_Waiting(norm, self, None, _mode()), True)
        return Features(norm(self.read(), None, False), True)

    def plus(self, other: "Features", in_place: bool = False) -> "Features":
        if in_place:
            self._before_change()
        total = self._joined(other) or (None if in_place else other._joined(self))
        if total is not None:
            value = total if total.residual and total.residual._is_private else total.finish(False)
            if not in_place:
                return Features(value, True)
            self._set(value)
        elif in_place:
            self.read().add_(other.read())
        else:
            return Features(self.read() + other.read(), True)
        return self

    def _joined(self, other: "Features") -> _Waiting | None:
        waiting, own, added = self._waiting(), self.like, other.like
        is_alike = (own.shape, own.dtype, own.device) == (added.shape, added.dtype, added.device)
        if waiting is None or waiting.residual is not None or other is self or not is_alike:
            return None
        other.read()
        return waiting._replace(residual=other)

    def rectified(self, in_place: bool) -> "Features":
        if in_place:
            self._before_change()
        if waiting := self._waiting():
            result = waiting.finish(relu=True)
        else:
            result = nn.functional.relu(self.read(), in_place)
        if not in_place:
            return Features(result, True)
        self._value = result
        return self

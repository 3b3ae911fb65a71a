"""What convolutions and pools share: a window's sizes, and rulebooks kept by `indice_key`."""

import dataclasses
import operator
from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.spconv.pytorch.core import SparseConvTensor
from skerry.spconv.pytorch.modules import SparseModule
from skerry.torch._bridge import placed_like, to_torch
from skerry.torch._export import hooks

Sizes = int | Iterable[int]


@dataclasses.dataclass(frozen=True)
class Keyed:
    """What a tensor's `indice_dict` holds for a key."""

    book: sk.Rulebook
    is_subm: bool
    dilation: list[int]
    indices: Tensor  # The input's, when they were last seen to be the rulebook's.
    version: int | None


def _version_of(indices: Tensor) -> int | None:
    return None if indices.is_inference() else indices._version


def _is_for(keyed: Keyed, indices: Tensor) -> bool:
    # On a GPU a comparison waits, so there we go by PyTorch's count of changes where we can.
    unchanged = keyed.indices is indices and keyed.version == _version_of(indices)
    if indices.is_cuda and unchanged and keyed.version is not None:
        return True
    known = to_torch(keyed.book.in_coords)
    return known.device == indices.device and torch.equal(known, indices)


class Window(SparseModule):
    """A layer that pairs input rows with output rows."""

    ndim: int
    subm = transposed = inverse = False

    def _set_window(
        self,
        ndim: int,
        indice_key: Hashable,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        output_padding: Sizes = 0,
    ) -> None:
        self.ndim = ndim
        self.indice_key = indice_key
        self.kernel_size = self._per_axis("kernel_size", kernel_size)
        self.stride = self._per_axis("stride", stride)
        self.padding = self._per_axis("padding", padding)
        self.dilation = self._per_axis("dilation", dilation)
        self.output_padding = self._per_axis("output_padding", output_padding)

    def _per_axis(self, name: str, given: Any) -> list[int]:
        try:
            sizes = [*given] if isinstance(given, Iterable) else [given] * self.ndim
            if len(sizes) == self.ndim:
                return [operator.index(size) for size in sizes]
        except TypeError:
            pass
        raise self._error(f"{name} must be one integer or {self.ndim}, got {given!r}")

    def _error(self, message: str) -> ValueError:
        return ValueError(f"{type(self).__name__}: {message}")

    def _check_input(self, x: SparseConvTensor) -> None:
        if not isinstance(x, SparseConvTensor):
            raise TypeError(
                f"{type(self).__name__}: input must be a SparseConvTensor, got {type(x).__name__}"
            )
        if len(x.spatial_shape) != self.ndim:
            raise self._error(f"spatial_shape must have {self.ndim} axes, got {x.spatial_shape}")
        if x.features.ndim != 2 or x.features.shape[0] != x.indices.shape[0]:
            raise self._error(
                f"features must have shape [{x.indices.shape[0]}, channels], a row for each row "
                f"of indices, got {list(x.features.shape)}"
            )

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _pair(self, x: SparseConvTensor) -> tuple[sk.Rulebook, SparseConvTensor]:
        """The rulebook, and the output but for its features. `x` is left as it was."""
        if recorder := hooks.recorder():
            with hooks.recording(None):
                book, out = self._pair(x)
                recorder.note_pairs(x, book, out)
            return book, out
        out = x.shadow_copy()
        indices = x.indices.to(x.features.device)
        with placed_like(indices):
            book = self._invert(x) if self.inverse else self._find_or_build(x, indices)
            if not self.subm:
                # A copy, since models change indices in place.
                out.indices = to_torch(book.out_coords).clone()
                out.spatial_shape = list(book.out_shape)
        if self.indice_key is not None and not self.inverse:
            keyed = Keyed(book, self.subm, self.dilation, indices, _version_of(indices))
            out.indice_dict = {**x.indice_dict, self.indice_key: keyed}
        return book, out

    def _find_or_build(self, x: SparseConvTensor, indices: Tensor) -> sk.Rulebook:
        keyed: Keyed | None = x.find_indice_pair(self.indice_key)
        if keyed is not None:
            if not (self.subm and keyed.is_subm):
                raise self._error(
                    f"indice_key {self.indice_key!r} is taken: only SubM layers can share one"
                )
            self._check_same("dilation", keyed.dilation, self.dilation)
            self._check_agrees(x, keyed.book, keyed.book.in_shape, keyed.book.num_inputs)
            if _is_for(keyed, indices):
                return keyed.book
        start = (indices, x.spatial_shape, self.kernel_size)
        if self.subm:
            return sk.Rulebook.submanifold(*start, self.dilation)
        window = (self.stride, self.padding, self.dilation)
        if self.transposed:
            return sk.Rulebook.transposed(*start, *window, self.output_padding)
        return sk.Rulebook.regular(*start, *window)

    def _invert(self, x: SparseConvTensor) -> sk.Rulebook:
        keyed: Keyed | None = x.find_indice_pair(self.indice_key)
        if keyed is None or keyed.is_subm:
            keys = [key for key, entry in x.indice_dict.items() if not entry.is_subm]
            raise self._error(
                "indice_key must be that of an earlier regular convolution or pool, one of "
                f"{keys}, got {self.indice_key!r}"
            )
        self._check_agrees(x, keyed.book, keyed.book.out_shape, keyed.book.num_outputs)
        return keyed.book.inverse()

    def _check_agrees(
        self, x: SparseConvTensor, book: sk.Rulebook, shape: Iterable[int], rows: int
    ) -> None:
        self._check_same("kernel_size", list(book.kernel_size), self.kernel_size)
        self._check_same("spatial_shape", list(shape), [int(size) for size in x.spatial_shape])
        self._check_same("row count", rows, x.indices.shape[0])

    def _check_same(self, name: str, expected: object, given: object) -> None:
        if given != expected:
            raise self._error(f"indice_key {self.indice_key!r} has {name} {expected}, got {given}")

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "indice_key")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

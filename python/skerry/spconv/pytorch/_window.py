"""What convolutions and pools share: a window's sizes, and rulebooks kept by `indice_key`."""

import warnings
from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.spconv.pytorch._keyed import Keyed
from skerry.spconv.pytorch._sliding import Sliding
from skerry.spconv.pytorch.core import SparseConvTensor, expand_nd
from skerry.spconv.pytorch.modules import SparseModule
from skerry.torch._drop_in import (
    SiteSet,
    counted,
    find_sites,
    hooks,
    placed_like,
    to_torch,
    untraced,
    version_of,
)

Sizes = int | Iterable[int]


def _is_rescaled(before: Tensor, after: Tensor) -> bool:
    """Whether each axis was only scaled and shifted, so that the rows mean what they did."""
    old, new = (sites.long() - sites[:1] for sites in (before, after))
    far = old.abs().argmax(0, keepdim=True)
    return torch.equal(new * old.gather(0, far), old * new.gather(0, far))


class Window(SparseModule):
    """A layer that pairs input rows with output rows."""

    ndim: int
    subm = transposed = inverse = False
    output_padding: list[int] = []  # noqa: RUF012  # The pickle of one of spconv's pools lacks it.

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
        is_wrong_step = not self.subm and (min(self.stride) < 1 or min(self.padding) < 0)
        if is_wrong_step or min(self.kernel_size + self.dilation) < 1:
            raise self._error(
                "kernel_size, stride and dilation must be positive, and padding at least 0, got "
                f"{kernel_size}, {stride}, {dilation} and {padding}"
            )

    def _per_axis(self, name: str, given: Any) -> list[int]:
        try:
            return expand_nd(self.ndim, given)
        except (TypeError, ValueError):
            raise self._error(f"{name} must be one integer or {self.ndim}, got {given!r}") from None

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

    def _count_voxels(self, record_voxel_count: bool, device: Any = None) -> None:
        self.record_voxel_count = record_voxel_count
        if record_voxel_count and not (self.subm or self.inverse):
            count = torch.zeros(1, dtype=torch.int32, device=device)
            self.register_buffer("max_num_voxels_during_training", count)

    def get_max_num_voxels(self) -> Tensor | None:
        """With `record_voxel_count`: the most rows that an output has had."""
        return self._buffers.get("max_num_voxels_during_training")

    def _note_voxels(self, count: int) -> None:
        if (most := self.get_max_num_voxels()) is not None:
            most.clamp_(min=count)

    @untraced
    def _has_strided_key(self, x: SparseConvTensor) -> bool:
        keyed: Keyed | None = x.find_indice_pair(self.indice_key)
        return (
            keyed is not None
            and not keyed.window.subm
            and keyed.window.kernel_size == self.kernel_size
        )

    @untraced
    def _pair(self, x: SparseConvTensor) -> tuple[sk.Rulebook, SparseConvTensor]:
        """The rulebook, and the output with the features that it reads. `x` is left as it was."""
        with hooks.recording(None):
            out = x.shadow_copy()
            out.indices = counted(x.indices)
            indices = out.indices.to(x.features.device)
            with placed_like(indices):
                book, shape = (
                    self._invert(out, indices) if self.inverse else self._advance(out, indices)
                )
                if not self.subm:
                    # A copy, since models change indices in place.
                    out.indices = counted(to_torch(book.out_coords).clone())
                    out.spatial_shape = list(shape)
            self._note_voxels(book.num_outputs)
        sliding = x.find_indice_pair(self.indice_key).window if self.inverse else self._sliding
        hooks.tell("note_pairs", x, book, out, sliding, self.inverse)
        return book, out

    def _advance(self, x: SparseConvTensor, indices: Tensor) -> tuple[sk.Rulebook, list[int]]:
        keyed = self._claim_key(x, indices)
        if list(keyed.book.in_shape) != x.spatial_shape:
            self._warn_of_edge(x)
        return keyed.book, keyed.out_shape

    def _claim_key(self, x: SparseConvTensor, indices: Tensor) -> Keyed:
        known: Keyed | None = x.find_indice_pair(self.indice_key)
        keyed = None
        if known is not None and not known.is_inherited:
            if not (self.subm and known.window.subm):
                raise self._error(
                    f"indice_key {self.indice_key!r} is taken: only SubM layers can share one"
                )
            self._check_same("dilation", known.window.dilation, self.dilation)
            self._check_agrees(x, known, known.in_shape, len(known.sites))
            keyed = known.seen_as(indices)
        if keyed is None:
            sites = SiteSet(indices if self.indice_key is None else indices.clone())
            shapes = x.spatial_shape, self._sliding.out_shape(x.spatial_shape)
            keyed = Keyed(sites, self._sliding, *shapes, indices, version_of(indices))
        if self.indice_key is not None:
            x.indice_dict = {**x.indice_dict, self.indice_key: keyed}
        return keyed

    @property
    def _sliding(self) -> Sliding:
        sizes = self.kernel_size, self.stride, self.padding, self.dilation, self.output_padding
        return Sliding(*sizes, self.subm, self.transposed)

    def _warn_of_edge(self, x: SparseConvTensor) -> None:
        if not getattr(x, "_is_known_past_edge", False):
            warnings.warn(
                f"{type(self).__name__}: some indices equal spatial_shape {x.spatial_shape}, so "
                "they lie one past its edge. They take part, but it should be one larger",
                stacklevel=2,
            )
            vars(x)["_is_known_past_edge"] = True

    def _invert(self, x: SparseConvTensor, indices: Tensor) -> tuple[sk.Rulebook, list[int]]:
        keyed: Keyed | None = x.find_indice_pair(self.indice_key)
        if keyed is None or keyed.window.subm:
            keys = [key for key, entry in x.indice_dict.items() if not entry.window.subm]
            raise self._error(
                "indice_key must be that of an earlier regular convolution or pool, one of "
                f"{keys}, got {self.indice_key!r}"
            )
        self._check_agrees(x, keyed, keyed.out_shape, keyed.book.num_outputs)
        expected = to_torch(keyed.book.out_coords)
        if not torch.equal(expected, indices):
            rows = find_sites(indices, expected)
            if (rows >= 0).all():
                x.features = x.features[rows]
            elif not _is_rescaled(expected, indices):
                site = expected[rows < 0][0].tolist()
                raise self._error(
                    f"indice_key {self.indice_key!r} gave the site {site}, which the input lacks"
                )
        return keyed.book.inverse(), keyed.in_shape

    def _check_agrees(self, x: SparseConvTensor, keyed: Keyed, shape: list[int], rows: int) -> None:
        self._check_same("kernel_size", keyed.window.kernel_size, self.kernel_size)
        self._check_same("spatial_shape", shape, x.spatial_shape)
        self._check_same("row count", rows, x.indices.shape[0])

    def _check_same(self, name: str, expected: object, given: object) -> None:
        if given != expected:
            raise self._error(f"indice_key {self.indice_key!r} has {name} {expected}, got {given}")

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "indice_key")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

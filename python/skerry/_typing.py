"""The types of arguments, for the stubs."""

from collections.abc import Sequence
from typing import Any, Protocol, SupportsFloat, SupportsIndex, TypeAlias

from skerry._core import PackedWeight, SelectedRows


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


ArrayLike: TypeAlias = SupportsDLPack | Sequence[Any] | complex
DTypeLike: TypeAlias = object  # A `DType`, one of NumPy or PyTorch, or its name.
GradientLike: TypeAlias = ArrayLike | SelectedRows
Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | SupportsDLPack
Numbers: TypeAlias = SupportsFloat | Sequence[Any] | SupportsDLPack
Offsets: TypeAlias = Sequence[Integers] | SupportsDLPack
WeightLike: TypeAlias = ArrayLike | PackedWeight

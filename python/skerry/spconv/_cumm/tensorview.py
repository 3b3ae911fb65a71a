"""The array type of spconv's voxel generators, and the activations of its layers."""

from types import SimpleNamespace
from typing import Any

from numpy.typing import NDArray

from skerry.spconv._cumm.core_cc.tensorview_bind import Activation

gemm = SimpleNamespace(Activation=Activation)


class Tensor:
    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    def numpy(self) -> NDArray[Any]:
        """A copy."""
        return self._array.copy()

    def numpy_view(self) -> NDArray[Any]:
        return self._array


def from_numpy(array: NDArray[Any]) -> Tensor:
    return Tensor(array)

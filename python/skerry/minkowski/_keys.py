"""Names for sets of sites."""

import itertools
from collections.abc import Sequence
from typing import Any


class CoordinateMapKey:
    """A tensor stride and a name, or else only the number of columns."""

    def __init__(self, tensor_stride: Any, string_id: str = "") -> None:
        self._size = tensor_stride if isinstance(tensor_stride, int) else len(tensor_stride) + 1
        self._key: tuple[tuple[int, ...], str] | None = None
        if not isinstance(tensor_stride, int):
            self.set_key(tensor_stride, string_id)

    def set_key(self, tensor_stride: Any, string_id: str | None = None) -> None:
        """It also takes the pair that `get_key` gives."""
        if string_id is None:
            tensor_stride, string_id = tensor_stride
        self._key = tuple(map(int, tensor_stride)), string_id

    def is_key_set(self) -> bool:
        return self._key is not None

    def get_key(self) -> tuple[list[int], str]:
        if self._key is None:
            raise ValueError("CoordinateMapKey: the key is not set")
        return list(self._key[0]), self._key[1]

    def get_tensor_stride(self) -> list[int]:
        return self.get_key()[0]

    def get_coordinate_size(self) -> int:
        return self._size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CoordinateMapKey) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"coordinate map key:{self._key}"


def free_key(
    taken: dict[CoordinateMapKey, Any], tensor_stride: Sequence[int], name: str
) -> CoordinateMapKey:
    names = itertools.chain([name], (f"{name}-{n}" for n in itertools.count(len(taken))))
    return next(key for own in names if (key := CoordinateMapKey(tensor_stride, own)) not in taken)

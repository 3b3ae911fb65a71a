"""The tree of an E57 file, through pye57's libE57: reading its records, and copying it."""

import contextlib
import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from skerry.scans._scan import CHUNK_POINTS, Column
from skerry.scans._splice import BLOCK_BYTES

Added = tuple[str, Column]  # A field's name, and its values.


class Leaf(NamedTuple):
    """One of a record's values."""

    stored: np.dtype[Any]  # As it is copied: a scaled integer stays an integer.
    meant: np.dtype[Any]
    limits: tuple[int, int] | None = None  # Of a plain integer.


@contextlib.contextmanager
def opened(path: str | Path, mode: str) -> Iterator[Any]:
    from pye57 import libe57

    try:
        image = libe57.ImageFile(os.fsencode(path), mode)
        try:
            yield image
        except BaseException:
            image.cancel()
            raise
        image.close()
    except libe57.E57Exception as error:
        raise ValueError(f"libE57 reports: {str(error).splitlines()[0]}") from error


def leaves_of(vector: Any) -> dict[str, Leaf]:
    from pye57 import libe57

    def walk(node: Any) -> Iterator[tuple[str, Leaf]]:
        name, whole = node.pathName().lstrip("/"), np.dtype(np.longlong)
        if isinstance(node, libe57.StructureNode | libe57.VectorNode):
            for number in range(node.childCount()):
                yield from walk(node[number])
        elif isinstance(node, libe57.FloatNode):
            dtype = np.dtype("f" if node.precision() == libe57.E57_SINGLE else "d")
            yield name, Leaf(dtype, dtype)
        elif isinstance(node, libe57.ScaledIntegerNode):
            yield name, Leaf(whole, np.dtype(np.float64))
        elif isinstance(node, libe57.IntegerNode):
            low, high = node.minimum(), node.maximum()
            kinds = (k for k in "BbHhIiq" if np.iinfo(k).min <= low and high <= np.iinfo(k).max)
            yield name, Leaf(whole, np.dtype(next(kinds)), (low, high))
        else:
            yield name, Leaf(np.dtype(object), np.dtype(object))

    return dict(walk(libe57.StructureNode(vector.prototype())))


def _buffers(image: Any, arrays: dict[str, Column], is_scaled: bool) -> Any:
    from pye57 import libe57

    buffers = libe57.VectorSourceDestBuffer()
    for name, array in arrays.items():
        if array.dtype.hasobject:
            raise ValueError(f"the field '{name}' is text, which pye57 cannot read or copy")
        buffers.append(libe57.SourceDestBuffer(image, name, array, len(array), True, is_scaled))
    return buffers


def read_records(
    image: Any, vector: Any, types: dict[str, np.dtype[Any]], is_scaled: bool
) -> Generator[dict[str, Column], None, None]:
    """Each part overwrites the one before it."""
    if (count := vector.childCount()) == 0:
        return
    arrays = {name: np.empty(min(count, CHUNK_POINTS), dtype) for name, dtype in types.items()}
    done, reader = 0, vector.reader(_buffers(image, arrays, is_scaled))
    with contextlib.closing(reader):
        while done < count and (size := reader.read()):
            done += size
            yield {name: array[:size] for name, array in arrays.items()}
    if done != count:
        raise ValueError(f"{vector.pathName()} counts {count} records, and has {done}")


def copy_tree(old: Any, new: Any, added: dict[str, Added]) -> None:
    """`added` has a byte field for each list of records, by its path. It may replace a field."""
    from pye57 import libe57
    from pye57.utils import copy_node

    unfilled = []

    def copy(node: Any, twin: Any = None) -> Any:
        if isinstance(node, libe57.StructureNode):
            twin = libe57.StructureNode(new) if twin is None else twin
            for child in (node[n] for n in range(node.childCount())):
                twin.set(child.elementName(), copy(child))
        elif isinstance(node, libe57.VectorNode):
            twin = libe57.VectorNode(new, node.allowHeteroChildren())
            for child in (node[n] for n in range(node.childCount())):
                twin.append(copy(child))
        elif isinstance(node, libe57.CompressedVectorNode):
            record = copy_node(libe57.StructureNode(node.prototype()), new)[0]
            if node.pathName() in added and not record.isDefined(name := added[node.pathName()][0]):
                record.set(name, libe57.IntegerNode(new, 0, 0, 255))
            # The standard has one codec, and asking a file that lists none crashes libE57.
            twin = libe57.CompressedVectorNode(new, record, libe57.VectorNode(new, True))
            unfilled.append((node, twin))
        elif isinstance(node, libe57.BlobNode):
            unfilled.append((node, twin := libe57.BlobNode(new, node.byteCount())))
        elif isinstance(node, libe57.FloatNode) and _would_be_rounded(node):
            twin = libe57.FloatNode(new, node.value())
        else:
            twin = copy_node(node, new)[0]
        return twin

    copy(old.root(), new.root())
    for source, target in unfilled:
        if isinstance(source, libe57.BlobNode):
            _copy_blob(source, target)
        else:
            _copy_records(old, source, new, target, added.get(source.pathName()))


def _would_be_rounded(node: Any) -> bool:
    """libE57 writes a lone float32 with eight digits, and some need nine."""
    from pye57 import libe57

    if node.precision() != libe57.E57_SINGLE:
        return False
    return bool(np.float32(f"{node.value():.7e}") != np.float32(node.value()))


def _copy_records(old: Any, source: Any, new: Any, target: Any, added: Added | None) -> None:
    size, done = min(max(source.childCount(), 1), CHUNK_POINTS), 0
    arrays = {name: np.zeros(size, leaf.stored) for name, leaf in leaves_of(target).items()}
    types = {name: leaf.stored for name, leaf in leaves_of(source).items()}
    writer = target.writer(_buffers(new, arrays, is_scaled=False))
    with (
        contextlib.closing(writer),
        contextlib.closing(read_records(old, source, types, False)) as parts,
    ):
        for values in parts:
            size = len(next(iter(values.values())))
            if added is not None:
                values[added[0]] = added[1][done : (done := done + size)]
            for name, column in values.items():
                arrays[name][:size] = column
            writer.write(size)
        if source.childCount() == 0:
            writer.write(0)


def _copy_blob(source: Any, target: Any) -> None:
    block = np.empty(BLOCK_BYTES, np.uint8)
    for start in range(0, source.byteCount(), BLOCK_BYTES):
        size = min(BLOCK_BYTES, source.byteCount() - start)
        source.read(block, start, size)
        target.write(block, start, size)

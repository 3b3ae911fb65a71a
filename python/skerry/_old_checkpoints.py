"""Repacks a checkpoint of PyTorch's first format, in which OpenPCDet still saves, as a zip file.

Recent releases of PyTorch take only zip files under `weights_only`. Nothing is unpickled here, so
PyTorch still judges every object in the file.
"""

import io
import pickle
import pickletools
import zipfile
from typing import Any, BinaryIO

import torch

_START = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)
_ELEMENT_BYTES = {
    f"{module} {kind}Storage": size
    for module in ("torch", "torch.cuda")
    for size, kinds in {
        1: "Bool Byte Char",
        2: "BFloat16 Half Short",
        4: "Float Int",
        8: "ComplexFloat Double Long",
        16: "ComplexDouble",
    }.items()
    for kind in kinds.split()
}


def known_as(name: str, made: Any) -> Any:
    """Gives a new class or function the name by which `safe_globals` then finds it."""
    made.__module__, _, made.__name__ = name.rpartition(".")
    made.__qualname__ = made.__name__
    return made


def as_zip(file: BinaryIO) -> BinaryIO:
    """A file of any other format is given back as it is."""
    if file.read(len(_START)) != _START:
        file.seek(0)
        return file
    packed = io.BytesIO()
    try:
        for _ in ("the protocol's version", "the machine's sizes"):
            list(pickletools.genops(file))
        objects, element_bytes = _read_objects(file)
        keys = [key for _, key, _ in pickletools.genops(file) if isinstance(key, str)]
        with zipfile.ZipFile(packed, "w") as archive:
            archive.writestr("archive/version", "3")
            archive.writestr("archive/data.pkl", objects)
            for key in keys:
                size = int.from_bytes(_read(file, 8), "little") * element_bytes[key]
                archive.writestr(f"archive/data/{key}", _read(file, size))
    except (ValueError, KeyError, EOFError) as error:
        raise ValueError("the checkpoint is damaged or cut short") from error
    packed.seek(0)
    return packed


def _read(file: BinaryIO, size: int) -> bytes:
    start = file.tell()
    if size > file.seek(0, io.SEEK_END) - start:
        raise EOFError
    file.seek(start)
    return file.read(size)


def _read_objects(file: BinaryIO) -> tuple[bytes, dict[str, int]]:
    """The pickle as a zip file has it, and the bytes of an element of each storage.

    A storage is named by ("storage", type, key, device, size, None). A zip file lacks the None.
    """
    start, memo, element_bytes = file.tell(), {}, {}
    pushed: list[tuple[Any, int]] = []
    dropped = []
    for op, value, place in pickletools.genops(file):
        if op.name.endswith("PUT"):
            memo[value] = pushed[-1][0] if pushed else None
            continue
        if op.name == "BINPERSID" and len(pushed) >= 7 and pushed[-7][0] == "storage":
            element_bytes[pushed[-5][0]] = _ELEMENT_BYTES[pushed[-6][0]]
            dropped.append(pushed[-2][1])
        pushed.append((memo[value] if op.name.endswith("GET") else value, (place or 0) - start))
    size = file.tell() - start
    file.seek(start)
    objects = file.read(size)
    parts = zip([-1, *dropped], [*dropped, size], strict=True)
    return b"".join(objects[after + 1 : before] for after, before in parts), element_bytes

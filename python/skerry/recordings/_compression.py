"""The compressions that recordings use, by their names in the file."""

import bz2
import importlib
import sys
from typing import Any

from skerry.recordings._recording import Bytes

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_PLAIN = ("", "none")


def zstd() -> Any:
    package = "compression" if sys.version_info >= (3, 14) else "backports"
    return importlib.import_module(f"{package}.zstd")


def _library(name: str) -> Any:
    if name not in ("bz2", "lz4", "zstd"):
        raise ValueError(f"it is compressed with '{name}', and only bz2, lz4 and zstd are read")
    return (
        bz2 if name == "bz2" else zstd() if name == "zstd" else importlib.import_module("lz4.frame")
    )


def decompress(name: str, data: Bytes) -> memoryview:
    if name in _PLAIN:
        return memoryview(data)
    library = _library(name)
    try:
        return memoryview(library.decompress(data))
    except MemoryError:
        raise
    except Exception as error:  # Each library has its own.
        raise ValueError(f"its {name} data is damaged: {error}") from error


def compress(name: str, data: Bytes) -> Bytes:
    if name in _PLAIN:
        return data
    # ROS 1 has its own reader of LZ4 frames, which takes no other flags than these.
    flags = {"block_linked": False, "content_checksum": True, "store_size": False}
    packed: bytes = _library(name).compress(data, **(flags if name == "lz4" else {}))
    return packed

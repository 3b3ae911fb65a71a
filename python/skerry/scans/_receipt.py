"""What an output came from, so that `--resume` knows whether it is done.

A receipt is an extended attribute of the output, which leaves its bytes and its folder as they are.
Where the file system has no such attributes, it is a hidden file beside the output.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from skerry.scans._output import writing
from skerry.scans._splice import BLOCK_BYTES

RECEIPT_SUFFIX = ".skerry-receipt"
_ATTRIBUTE = "user.skerry.receipt"
_VERSION = 1

Sources = dict[str, str]  # A digest for each of the model, the options, the input and so on.


def digest_of_files(paths: Iterable[Path]) -> str:
    """A folder, such as a ROS 2 bag, stands for its files."""
    parts = []
    for path in paths:
        for each in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
            digest = hashlib.sha256()
            with each.open("rb") as file:
                while block := file.read(BLOCK_BYTES):
                    digest.update(block)
            parts.append(digest.hexdigest())
    return digest_of(parts)


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def receipt_beside(output: Path) -> Path:
    return output.with_name(f".{output.name}{RECEIPT_SUFFIX}")


def sign(output: Path, sources: Sources, may_add_file: bool, contents: Path) -> None:
    """`contents` is the output, or the file that is about to become it."""
    receipt = {"version": _VERSION, **sources, "output": digest_of_files([contents])}
    text = json.dumps(receipt).encode()
    try:
        os.setxattr(contents, _ATTRIBUTE, text)
    except (OSError, AttributeError):
        if may_add_file:
            # Without a receipt, resuming only takes longer.
            beside = receipt_beside(output)
            with contextlib.suppress(OSError), writing(beside, True, contents) as file:
                file.write(text)


def changes(output: Path, sources: Sources) -> list[str] | None:
    """The sources that differ from the receipt's, or else "output". None if it has no receipt."""
    found = [_changes(output, sources, receipt) for receipt in _receipts(output)]
    return min(found, key=len, default=None)


def _changes(output: Path, sources: Sources, receipt: dict[str, object]) -> list[str]:
    if receipt.get("output") != digest_of_files([output]):
        return ["output"]
    return [name for name, digest in sources.items() if receipt.get(name) != digest]


def _receipts(output: Path) -> list[dict[str, object]]:
    found = []
    with contextlib.suppress(OSError, AttributeError, ValueError):
        found.append(json.loads(os.getxattr(output, _ATTRIBUTE)))
    with contextlib.suppress(OSError, ValueError):
        found.append(json.loads(receipt_beside(output).read_bytes()))
    return [each for each in found if isinstance(each, dict) and each.get("version") == _VERSION]

"""Files that appear whole or not at all, and replace nothing unless asked."""

import contextlib
import os
import secrets
import shutil
import signal
import stat
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_EXISTS = "it exists: give --overwrite to replace it"


def check_output(path: Path, overwrite: bool) -> None:
    if not path.parent.is_dir():
        raise ValueError(f"its folder, {path.parent}, does not exist")
    if path.exists() and not path.is_file():
        raise ValueError("it exists, and is not a regular file")
    if os.path.lexists(path) and not overwrite:
        raise ValueError(_EXISTS)
    if not os.access(folder := path.resolve().parent, os.W_OK | os.X_OK):
        raise ValueError(f"its folder, {folder}, cannot be written to")


@contextlib.contextmanager
def writing(path: Path, overwrite: bool, source: Path) -> Iterator[BinaryIO]:
    """A new file is no more open to others than `source`. One that is replaced keeps its access."""
    if overwrite:
        path = path.resolve()  # A symbolic link stays one.
    partial = path.with_name(f".skerry-{secrets.token_hex(4)}.partial")
    mode = 0o600 if path.exists() else source.stat().st_mode & 0o066 | 0o600
    with _unwinding_on_signals():
        try:
            with open(
                partial, "x+b", opener=lambda name, flags: os.open(name, flags, mode)
            ) as file:
                yield file
                if overwrite and path.exists():
                    file.flush()
                    os.fsync(file.fileno())  # Or a power cut could leave neither file.
                    _copy_access(path, partial)
            if overwrite:
                partial.replace(path)
            else:
                _add(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def _add(partial: Path, path: Path) -> None:
    """Fails if `path` has appeared meanwhile."""
    try:
        try:
            os.link(partial, path)
        except OSError:  # Memory cards and some shares have no hard links.
            path.touch(exist_ok=False)
            partial.replace(path)
    except FileExistsError:
        raise ValueError(_EXISTS) from None


def _copy_access(old: Path, new: Path) -> None:
    status = old.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(OSError):  # Only root may give a file away.
            os.chown(new, owner, group)
    shutil.copystat(old, new)
    os.utime(new)
    if new.stat().st_gid != status.st_gid:  # Another group must not gain the old one's rights.
        new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Signals that would end the process at once do so after the `finally` blocks within."""
    is_main = threading.current_thread() is threading.main_thread()
    fatal = [signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT] if is_main else []
    fatal = [number for number in fatal if signal.getsignal(number) == signal.SIG_DFL]
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise SystemExit(128 + number)

    try:
        for number in fatal:
            signal.signal(number, unwind)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])

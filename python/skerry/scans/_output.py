"""Files that appear whole or not at all, and replace nothing unless asked."""

import collections
import contextlib
import filecmp
import hashlib
import os
import secrets
import shutil
import signal
import stat
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

Sign = Callable[[Path], None]

_EXISTS = "it exists: give --overwrite to replace it"
_OPEN_FILES = Path("/proc/self/fd")


def check_output(path: Path, overwrite: bool) -> None:
    if not path.parent.is_dir():
        raise ValueError(f"its folder, {path.parent}, does not exist")
    if path.exists() and not path.is_file():
        raise ValueError("it exists, and is not a regular file")
    if os.path.lexists(path) and not overwrite:
        raise ValueError(_EXISTS)
    if not os.access(folder := path.resolve().parent, os.W_OK | os.X_OK):
        raise ValueError(f"its folder, {folder}, cannot be written to")


def version_of(path: Path) -> tuple[int, ...]:
    """It changes when the file is written to or replaced."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextlib.contextmanager
def writing(
    path: Path, overwrite: bool, source: Path, keeps_equal: bool = False, sign: Sign | None = None
) -> Iterator[BinaryIO]:
    """A new file is no more open to others than `source`. One that is replaced keeps its access.

    With `keeps_equal`, a file that has these very bytes is left alone, and is no error. `sign` is
    given the finished file before it takes its place.
    """
    if overwrite:
        path = path.resolve()  # A symbolic link stays one.
    partial = path.with_name(f"{_partial_prefix(path)}{secrets.token_hex(4)}.partial")
    mode = 0o600 if path.exists() else source.stat().st_mode & 0o066 | 0o600
    with _unwinding_on_signals():
        try:
            with _opening_draft(partial, mode) as (file, draft):
                yield file
                file.flush()
                is_kept = keeps_equal and path.is_file() and has_same_bytes(draft, path)
                if overwrite and path.exists() and not is_kept:
                    os.fsync(file.fileno())  # Or a power cut could leave neither file.
                    _copy_access(path, draft)
                if sign is not None and (is_kept or overwrite or not os.path.lexists(path)):
                    sign(path if is_kept else draft)
                if is_kept:
                    return
                if draft != partial:
                    _name(draft, partial, mode)
            if overwrite:
                partial.replace(path)
            else:
                _add(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def has_same_bytes(first: Path, second: Path) -> bool:
    filecmp.clear_cache()  # It goes by names, and those of open files are used again.
    return filecmp.cmp(first, second, shallow=False)


def remove_partials(outputs: Iterable[Path]) -> None:
    """Those that a process left when it was killed while it wrote one of these outputs."""
    prefixes = collections.defaultdict(set)
    for path in (Path(os.path.realpath(output)) for output in outputs):
        prefixes[path.parent].add(_partial_prefix(path))
    for folder, own in prefixes.items():
        with contextlib.suppress(OSError):
            for partial in folder.glob(".skerry-*-*.partial"):
                if f"{partial.name.rpartition('-')[0]}-" in own:
                    partial.unlink(missing_ok=True)


def _partial_prefix(path: Path) -> str:
    return f".skerry-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}-"


@contextlib.contextmanager
def _opening_draft(partial: Path, mode: int) -> Iterator[tuple[BinaryIO, Path]]:
    """Where the file system allows it the file has no name, so that not even SIGKILL leaves it."""
    descriptor, draft = None, partial
    if hasattr(os, "O_TMPFILE") and _OPEN_FILES.is_dir():
        with contextlib.suppress(OSError):
            descriptor = os.open(partial.parent, os.O_TMPFILE | os.O_RDWR, mode)
            draft = _OPEN_FILES / str(descriptor)
    if descriptor is None:
        descriptor = os.open(partial, os.O_CREAT | os.O_EXCL | os.O_RDWR, mode)
    with open(descriptor, "r+b") as file:
        try:
            yield file, draft
        except Exception:
            # lazrs and libE57 hide why a write failed. If the disk is full, this says so.
            os.pwrite(descriptor, b"\0", os.fstat(descriptor).st_size)
            raise


def _name(draft: Path, partial: Path, mode: int) -> None:
    folder = os.open(draft.parent, os.O_RDONLY)  # Python follows the link only if given a folder.
    try:
        os.link(draft.name, partial, src_dir_fd=folder)
    except OSError:
        partial.touch(mode, exist_ok=False)
        shutil.copy2(draft, partial)
    finally:
        os.close(folder)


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

"""Headers and rows of ASCII text, as PLY and PCD have them."""

import codecs
import contextlib
import io
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from skerry.scans._rows import Rows
from skerry.scans._scan import Column, Records, is_exact
from skerry.scans._splice import Splice, read_range

MAX_HEADER_BYTES = 1 << 24
_BLOCK_CHARACTERS = 1 << 22


def encode(text: str) -> bytes:
    """Gives back the bytes that were read, in whichever encoding they were."""
    return text.encode("utf-8", "surrogateescape")


@contextlib.contextmanager
def _open_text(path: Path, start: int) -> Iterator[TextIO]:
    with path.open("rb") as file:
        file.seek(start)
        yield io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="")


def data_of(line: str) -> str:
    """The line without its comment and its end. Windows's 1.#QNAN starts no comment."""
    return (re.split(r"\s#", line)[0] if "#" in line else line).rstrip()


class Header:
    """The lines up to the one that starts with `last_word`, each with its own line end."""

    def __init__(self, path: Path, kind: str, last_word: str) -> None:
        if read_range(path, 0, 2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise ValueError(f"it is UTF-16 text, and a {kind} file must be ASCII or UTF-8")
        self.lines: list[str] = []
        self.words: list[list[str]] = []
        left = MAX_HEADER_BYTES
        with _open_text(path, 0) as file:
            while not self.words or self.words[-1][:1] != [last_word]:
                if not (line := file.readline(left)):
                    raise ValueError(f"it is not a {kind} file: its header has no {last_word} line")
                left -= len(line)
                self.lines.append(line)
                self.words.append(line.removeprefix("\ufeff").split())
        if self.lines[0].endswith("\r"):  # A line feed would then be the first byte of the data.
            self.lines[-1] = self.lines[-1].removesuffix("\n")
        self.size = len(encode("".join(self.lines)))

    def error(self, number: int, cause: str) -> ValueError:
        return ValueError(f"line {number + 1} {cause}: {self.lines[number].strip()[:80]!r}")


def with_word(line: str, word: str) -> str:
    """The line with one more word, spaced as its last two are."""
    data = data_of(line)
    gap = "\t" if data.rpartition(" ")[2].count("\t") else " "
    return f"{data}{gap}{word}{line[len(data) :]}"


class TextRows(Rows):
    """A line for each point. Only the label's text is ever written: the rest is copied.

    `before` and `after` count the rows of other things around the points. If lines differ in
    length, `places` finds each field among a line's words.
    """

    def __init__(
        self,
        path: Path,
        header: Header,
        count: int,
        declared: np.dtype[Any],
        before: int = 0,
        after: int = 0,
        places: Callable[[list[str]], list[int]] | None = None,
    ) -> None:
        self._path, self._header, self._places = path, header, places
        self._own, self._total = range(before, before + count), before + count + after
        types = {name: declared[name] for name in declared.names or ()}
        self._wide = np.dtype([(name, _widest(dtype)) for name, dtype in types.items()])
        self._parts = [
            self._parse(lines, own, first) for lines, own, first in self._blocks() if own
        ]
        for name, dtype in types.items():
            if not all(_holds_as_written(dtype.base, part[name]) for part in self._parts):
                types[name] = self._wide[name]
        self.dtype = np.dtype(list(types.items()))
        for number, part in enumerate(self._parts):
            self._parts[number] = part.astype(self.dtype)

    def _blocks(self) -> Iterator[tuple[list[str], list[int], int]]:
        """Some lines, which of them are points, and the number of the first."""
        first, done, following = len(self._header.lines) + 1, 0, ""
        with _open_text(self._path, self._header.size) as file:
            while lines := file.readlines(_BLOCK_CHARACTERS):
                # Some editors end a file with Ctrl-Z, and some writers pad it with zeros.
                rows = [i for i, line in enumerate(lines) if line.lstrip()[:1] not in "#\x1a\0"]
                own = rows[max(self._own.start - done, 0) : max(self._own.stop - done, 0)]
                if done <= self._own.stop < done + len(rows):
                    following = lines[rows[self._own.stop - done]]
                yield lines, own, first
                first, done = first + len(lines), done + len(rows)
        # Other elements may take more lines than they count, if the first is plainly no point.
        may_be_more = self._own.stop < self._total and len(following.split()) != sum(self._sizes())
        if done < self._total or (done > self._total and not may_be_more):
            what = "points" if self._total == len(self._own) else "points and other elements"
            raise ValueError(f"its header has {self._total} {what}, and its data {done}")

    def _parse(self, lines: list[str], own: list[int], first: int) -> Records:
        rows = [data_of(lines[i]) for i in own]
        try:
            if self._places is not None:
                rows = [" ".join(w[i] for i in self._places(w)) for w in map(str.split, rows)]
            return np.loadtxt(rows, self._wide, comments=None, ndmin=1)
        except ValueError:
            if len(own) > 1:  # One of the halves names the line.
                self._parse(lines, own[: len(own) // 2], first)
                self._parse(lines, own[len(own) // 2 :], first)
            wanted = sum(self._sizes())
            raise ValueError(
                f"line {first + own[0]} must have the header's {wanted} numbers, with spaces "
                f"between them and '.' before decimals, got {lines[own[0]].strip()[:80]!r}"
            ) from None

    def _sizes(self) -> list[int]:
        return [math.prod(self._wide[name].shape) for name in self._wide.names or ()]

    def chunks(self) -> Iterator[Records]:
        return iter(self._parts)

    def write(self, splice: Splice, field: str, labels: Column) -> None:
        names, done = self.dtype.names or (), 0
        edit = self._overwriter(names.index(field)) if field in names else with_word
        with splice.replacing(self._header.size, self._path.stat().st_size) as file:
            for lines, own, _ in self._blocks():
                for i, label in zip(own, labels[done : done + len(own)].tolist(), strict=True):
                    lines[i] = edit(lines[i], str(label))
                done += len(own)
                file.write(encode("".join(lines)))

    def _overwriter(self, field: int) -> Callable[[str, str], str]:
        usual = sum(self._sizes()[:field])

        def overwrite(line: str, word: str) -> str:
            place = usual if self._places is None else self._places(line.split())[field]
            start, stop = list(re.finditer(r"\S+", line))[place].span()
            return f"{line[:start]}{word}{line[stop:]}"

        return overwrite


def _widest(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.base.itemsize == 8 else np.dtype((np.float64, dtype.shape))


def _holds_as_written(dtype: np.dtype[Any], values: NDArray[Any]) -> bool:
    """Headers often declare float32 over more digits than it has: 0.1 fits, 5400000.123 does not.

    A value fits if its float32, rounded to some number of decimals, gives it back.
    """
    if dtype.kind != "f":
        return is_exact(values, dtype)
    values = values[np.isfinite(values)]
    with np.errstate(all="ignore"):
        errors = np.abs(values - values.astype(dtype))
        steps = (values / 10 ** np.ceil(np.log10(1.999 * errors)))[errors > 0]
        return bool(np.isfinite(errors).all() and np.allclose(steps, np.rint(steps), 1e-15, 0))

"""Runs a task for each file, one after another. _cluster.py does the same on Dask."""

import collections
import contextlib
import dataclasses
import pickle
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Generic, Protocol, TypeVar

Result = TypeVar("Result")
Shared = Callable[[], Any]  # Work that is done once for all tasks that need it.


@dataclasses.dataclass(frozen=True)
class Task(Generic[Result]):
    work: Callable[..., Result]  # It is given the results of `needs`.
    needs: Sequence[Shared] = ()


class Runner(Protocol):
    def each(
        self, tasks: Mapping[Path, Task[Result]]
    ) -> Iterator[tuple[Path, Result | ValueError]]:
        """Each file with its result or its error, as it is done."""


def attempt(work: Callable[..., Result], *needed: Any) -> Result | ValueError:
    try:
        return work(*needed)
    except ValueError as error:
        return ValueError(str(error))  # Without the traceback, which holds the file's points.


def count_uses(tasks: Mapping[Path, Task[Result]]) -> collections.Counter[Shared]:
    return collections.Counter(need for task in tasks.values() for need in task.needs)


class InTurn:
    def each(
        self, tasks: Mapping[Path, Task[Result]]
    ) -> Iterator[tuple[Path, Result | ValueError]]:
        shelf = _Shelf(count_uses(tasks))
        try:
            for path, task in tasks.items():
                yield path, attempt(task.work, *map(shelf.take, task.needs))
        finally:
            shelf.close()


class _Shelf:
    """Shared results wait in a file without a name, so that memory does not grow with a survey."""

    def __init__(self, uses: collections.Counter[Shared]) -> None:
        self._uses, self._places = uses, dict[Shared, int]()
        self._file: IO[bytes] | None = None

    def take(self, need: Shared) -> Any:
        self._uses[need] -= 1
        if self._file is not None and need in self._places:
            self._file.seek(self._places[need])
            return pickle.load(self._file)
        result = need()
        if self._uses[need] > 0:
            try:
                self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
                place = self._file.seek(0, 2)
                pickle.dump(result, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
                self._places[need] = place
            except OSError:  # Without room, the work is done again.
                self.close()
        return result

    def close(self) -> None:
        file, self._file, self._places = self._file, None, {}
        if file is not None:
            with contextlib.suppress(OSError):
                file.close()

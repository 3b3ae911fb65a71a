"""Finds each file's neighbours in a survey. It goes by the points, since headers may be wrong."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from skerry.scans import _strays
from skerry.scans._columns import Wanted, points_for
from skerry.scans._errors import naming
from skerry.scans._footprint import Box, Footprint, Grid, joined, overlap
from skerry.scans._frames import Frame, unite
from skerry.scans._margins import Member, Neighbourhood, Points
from skerry.scans._model import Model
from skerry.scans._options import Options
from skerry.scans._output import version_of
from skerry.scans._place import check_place
from skerry.scans._read import open_scan
from skerry.scans._receipt import digest_of, digest_of_files
from skerry.scans._runner import Runner, Shared, Task
from skerry.scans._scan import Positions
from skerry.scans._tiles import settings_of


@dataclasses.dataclass(frozen=True)
class _Measured:
    member: Member
    count: int
    dtype: np.dtype[Any]
    footprint: Footprint
    frame: Frame | None
    digest: str
    misplacement: str | None  # Why the network could not take it alone.


def _measure(model: Model, options: Options, path: Path, anchor: Positions | None) -> _Measured:
    with naming(path):
        network, version = model.load(), version_of(path)
        settings, scan = settings_of(network), open_scan(path, options.columns)
        scan.anchor = anchor
        member = Member(path, version, Wanted.by(settings), options, anchor)
        points = points_for(member.wanted, scan, options)
        system = scan.system() if options.units is None else None
        frame = None if system is None or scan.anchor is None else Frame(system, scan.anchor)
        footprint, digest = (
            Grid(network).footprint(points),
            digest_of_files([path, *scan.companions()]),
        )
    try:
        check_place(points, settings, options.origin)
        misplacement = None
    except ValueError as error:
        misplacement = str(error)
    return _Measured(member, len(points), points.dtype, footprint, frame, digest, misplacement)


class Survey:
    """A file that fails is in `errors`, and the others are a survey without it."""

    def __init__(
        self, model: Model, grid: Grid, options: Options, scans: Iterable[Path], runner: Runner
    ) -> None:
        self._grid, self._runner = grid, runner
        self.errors: dict[Path, ValueError] = {}
        measure = functools.partial(_measure, model, options)
        self._files: dict[Path, _Measured] = self._each(
            {path: functools.partial(measure, path, None) for path in scans}
        )
        frames = {path: file.frame for path, file in self._files.items() if file.count}
        anchors, misfits = unite(frames, options.origin is not None)
        self.errors |= misfits
        self._files |= self._each({p: functools.partial(measure, p, a) for p, a in anchors.items()})
        self._files = {path: file for path, file in self._files.items() if path not in self.errors}
        misplacements = [file.misplacement for file in self._files.values() if file.count]
        if misplacements and all(misplacements):
            raise ValueError(f"the survey: {misplacements[0]}")
        self._without_strays = self._find_grid()
        self._surroundings = {
            path: self._grid.surroundings(file.footprint) for path, file in self._files.items()
        }

    def _each(self, works: dict[Path, Callable[[], Any]]) -> dict[Path, Any]:
        """In the survey's order."""
        results = dict(self._runner.each({path: Task(work) for path, work in works.items()}))
        self.errors |= {p: results[p] for p in works if isinstance(results[p], ValueError)}
        return {path: results[path] for path in works if path not in self.errors}

    def _of_points(self, works: Iterable[Callable[[Points], Any]]) -> list[Any]:
        pairs = zip(self._files.items(), works, strict=True)
        found = self._each({p: functools.partial(f.member.apply, work) for (p, f), work in pairs})
        self._files = {path: self._files[path] for path in found}
        return list(found.values())

    def _find_grid(self) -> Box | None:
        """None if there are no strays."""
        grid, files = self._grid, self._files.values()
        whole = joined([file.footprint.box for file in files])
        if grid.has_bounds or _strays.grid_around(grid, whole) is not None:
            return None
        *firsts, total = itertools.accumulate((file.count for file in files), initial=0)
        step = -(-total // _strays.SAMPLE_SIZE)
        parts = self._of_points(functools.partial(_strays.sample_of, grid, n, step) for n in firsts)
        sample = np.hstack([np.empty((3, 0)), *parts])
        find_boxes = functools.partial(_strays.boxes_by_radius, grid, _strays.middle_of(sample))
        return _strays.grid_of_most(grid, sample, self._of_points([find_boxes] * len(self._files)))

    def neighbourhoods(self) -> dict[Path, Neighbourhood]:
        files, found = list(self._files.values()), {}
        boxes = np.array([file.footprint.box for file in files])
        dtype = np.result_type(np.float32, *{file.dtype for file in files})
        for number, (path, own) in enumerate(self._files.items()):
            around = self._surroundings[path]
            close = np.flatnonzero(overlap(boxes, around.box)).tolist()
            near = [n for n in close if n != number and around.meets(files[n].footprint)]
            order = sorted([number, *near])
            anchors = [files[n].member.anchor for n in order]
            arrays = [None if a is None else a.tolist() for a in (*anchors, self._without_strays)]
            # The type of the points matters only to the cells of a grid with bounds.
            rounding = dtype.name if self._grid.has_bounds else None
            digest = digest_of([[files[n].digest for n in order], arrays, rounding])
            found[path] = Neighbourhood(
                self._grid,
                own.member,
                around,
                [files[n].member for n in near],
                order.index(number),
                dtype,
                self._without_strays,
                digest,
            )
        return found


def rims_for(neighbourhoods: dict[Path, Neighbourhood]) -> dict[Path, list[Shared]]:
    """The arguments of each one's `gather`. A file is read once for all its neighbours."""
    readers: dict[Path, list[Footprint]] = {}
    rims: dict[Path, Shared] = {}
    for each in neighbourhoods.values():
        for other in each.neighbours:
            if other.path not in rims:
                readers[other.path] = []
                rims[other.path] = functools.partial(other.rim, each.grid, readers[other.path])
            readers[other.path].append(each.surroundings)
    return {path: [rims[n.path] for n in each.neighbours] for path, each in neighbourhoods.items()}

"""A survey's file, and the points that it takes from its neighbours."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skerry.scans._columns import Wanted, points_for
from skerry.scans._errors import naming
from skerry.scans._footprint import Box, Footprint, Grid, is_inside
from skerry.scans._options import Options
from skerry.scans._output import version_of
from skerry.scans._read import open_scan
from skerry.scans._scan import Positions, spans

Points = NDArray[Any]


@dataclasses.dataclass(frozen=True)
class Member:
    """A file as it was when the survey was measured."""

    path: Path
    version: tuple[int, ...]
    wanted: Wanted
    options: Options
    anchor: Positions | None = None

    def read(self) -> Points:
        with naming(self.path):
            scan = open_scan(self.path, self.options.columns)
            scan.anchor = self.anchor
            points = points_for(self.wanted, scan, self.options)
            if version_of(self.path) != self.version:
                raise ValueError("it changed while the survey was being labelled")
        return points

    def apply(self, work: Callable[[Points], Any]) -> Any:
        return work(self.read())

    def rim(self, grid: Grid, surroundings: Sequence[Footprint]) -> Points | None:
        """All that its neighbours need, so that they do not each read the whole file.

        None if that is most of it, or if it fails. They then read it, and meet the error.
        """
        try:
            points = self.read()
        except ValueError:
            return None
        rim = grid.within(points, surroundings)
        return rim if 2 * len(rim) <= len(points) else None


@dataclasses.dataclass(frozen=True)
class Neighbourhood:
    grid: Grid
    own: Member
    surroundings: Footprint
    neighbours: Sequence[Member]  # In the survey's order, as a voxel's points must be.
    place: int  # The file's own in that order.
    dtype: np.dtype[Any]  # That of all the survey's points together.
    without_strays: Box | None
    digest: str  # Of all else that the labels depend on.

    def gather(self, rims: Sequence[Points | None]) -> tuple[Points, slice]:
        """The file's points among those of its margins, and where they are."""
        parts = []
        for neighbour, rim in zip(self.neighbours, rims, strict=True):
            try:
                near = self.grid.within(
                    neighbour.read() if rim is None else rim, [self.surroundings]
                )
            except ValueError as error:
                raise ValueError(f"its margin cannot be read: {error}") from error
            parts.append(near)
        start = sum(map(len, parts[: self.place]))
        parts.insert(self.place, self.own.read())
        points = np.concatenate(parts, dtype=self.dtype)
        if self.without_strays is not None:
            for span in spans(len(points)):
                part = points[span]
                part[~is_inside(self.grid.cells(part), self.without_strays), :3] = np.nan
        return points, slice(start, start + len(parts[self.place]))

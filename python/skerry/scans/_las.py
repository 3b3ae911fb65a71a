"""LAS and LAZ, a part at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from skerry.scans._las_fields import PointFields
from skerry.scans._las_layout import COMPRESSED, EXTERNAL_WAVEFORMS, Layout
from skerry.scans._las_system import system_of
from skerry.scans._las_writer import LasWriter
from skerry.scans._laz import CompressedPoints
from skerry.scans._metres import System, thinned, to_metres
from skerry.scans._rows import BinaryRows
from skerry.scans._scan import Column, Positions, Records, Scan, ToMetres


class LasScan(Scan):
    def __init__(self, path: Path) -> None:
        self.path, self._layout = path, (layout := Layout(path))
        self.count, self._fields = layout.count, PointFields(layout)
        self._points = _open_points(layout, self._fields)
        none = np.zeros(0, self._fields.stored)
        self.dtype = self._records(none, self._fields.names).dtype

    def _records(self, points: Records, fields: Sequence[str]) -> Records:
        columns = {name: self._fields.get(points, name) for name in fields}
        types = [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
        records = np.empty(len(points), types)
        for name, column in columns.items():
            records[name] = column
        return records

    def chunks(self, fields: Sequence[str]) -> Iterator[Records]:
        return (self._records(points, fields) for points in self._points.chunks())

    def holds(self, field: str, values: Column) -> bool:
        if field not in self.fields:
            return True
        points = np.zeros(len(values), self._fields.stored)
        try:
            self._fields.set(points, field, values)
        except (OverflowError, ValueError):  # Too few bits, or several values for each point.
            return False
        stored = self._fields.get(points, field)
        return stored.shape == values.shape and np.allclose(stored, values, 0, 1e-9)

    def system(self) -> System | None:
        return system_of(self._layout, self._beside(".prj"))

    def to_metres(self, sample: Positions) -> ToMetres | None:
        if self.anchor is None:
            self.anchor = thinned(sample)
        system = self.system()
        return None if system is None else to_metres(system, self.anchor)

    def _beside(self, *suffixes: str) -> list[Path]:
        found = (
            [path for case in (s, s.upper()) if (path := self.path.with_suffix(case)).is_file()]
            for s in suffixes
        )
        return [paths[0] for paths in found if paths]

    def companions(self) -> list[Path]:
        has_waveforms = self._layout.header["encoding"] & EXTERNAL_WAVEFORMS
        return self._beside(".prj", *((".wdp", ".wdz") if has_waveforms else ()))

    def write(self, file: BinaryIO, suffix: str, field: str, labels: Column) -> None:
        writer = LasWriter(self._layout, self._fields, self._points, suffix == ".laz", field)
        writer.run(file, labels)


def _open_points(layout: Layout, fields: PointFields) -> BinaryRows | CompressedPoints:
    points: BinaryRows | CompressedPoints
    if layout.header["point_format"] & COMPRESSED:
        points = CompressedPoints(layout, fields.stored)
    else:
        points = BinaryRows(layout.path, layout.points_start, layout.count, fields.stored)
        points.refuse_more_points(layout.next_part(points.stop))
    if layout.extended and layout.extended[0].start < points.stop:
        raise ValueError(f"its {layout.count} points would run into its extended records")
    return points

"""Writes the labelled twin of a LAS or LAZ file."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from skerry.scans import _copc
from skerry.scans._las_fields import EXTRA_BYTES, PointFields
from skerry.scans._las_layout import COMPRESSED, Kind, Layout
from skerry.scans._laz import LASZIP, CompressedPoints, Compressor
from skerry.scans._rows import BinaryRows, with_labels
from skerry.scans._scan import Column, Records
from skerry.scans._splice import Splice, splicing

_DESCRIPTIONS = {EXTRA_BYTES: b"Extra Bytes Record", LASZIP: b"http://laszip.org"}


class LasWriter:
    """Replaces the points and the records that describe them, and mends what points past those."""

    def __init__(
        self,
        layout: Layout,
        fields: PointFields,
        points: BinaryRows | CompressedPoints,
        compresses: bool,
        field: str,
    ) -> None:
        self._layout, self._fields, self._points, self._field = layout, fields, points, field
        self._added_bytes = int(field not in fields.names)
        self._new: dict[Kind, bytes] = {}
        self._gone: set[Kind] = set()
        self._copc: CompressedPoints | None = None
        self._compressor: Compressor | None = None
        if (description := fields.describing(field)) is not None:
            self._new[EXTRA_BYTES] = description
        if isinstance(points, CompressedPoints):
            self._gone.add(LASZIP)
            if not compresses:
                self._gone |= {_copc.INFO, _copc.HIERARCHY}
            elif layout.find(_copc.INFO) and points.has_variable_chunks and points.table:
                self._copc = points
        if compresses:
            extra_size, is_variable = fields.extra_size + self._added_bytes, self._copc is not None
            self._compressor = Compressor(layout, fields.format_id, extra_size, is_variable)
            self._new[LASZIP] = self._compressor.record()
        self._gone |= self._new.keys()

    def run(self, file: BinaryIO, labels: Column) -> None:
        layout = self._layout
        with splicing(layout.path, file) as splice:
            stops = self._write_records(splice)
            with splice.replacing(self._points.start, self._points.stop):
                points_start = file.tell()
                chunks = self._write_points(file, labels)
            for record in layout.extended:
                if record.kind in self._gone:
                    splice.replace(record.start, record.stop, b"")
        if self._compressor is not None:
            file.seek(stops[LASZIP] - len(self._new[LASZIP]))
            file.write(self._compressor.record(splice.moved))
        if self._copc is not None:
            _copc.update_index(file, layout, chunks, splice.moved)
        file.seek(0)
        file.write(self._header(splice, points_start))

    def _write_records(self, splice: Splice) -> dict[Kind, int]:
        """Each new record takes the place of the first of its kind. Gives where they end."""
        layout, stops = self._layout, dict[Kind, int]()
        places = [(r.kind, r.start, r.stop) for r in layout.records if r.kind in self._gone]
        places += [(kind, layout.records_stop, layout.records_stop) for kind in self._new]
        for kind, start, stop in places:
            with splice.replacing(start, stop) as file:
                if kind in self._new and kind not in stops:
                    file.write(layout.packed_record(kind, _DESCRIPTIONS[kind], self._new[kind]))
                    stops[kind] = file.tell()
        return stops

    def _labelled(self, parts: Iterator[Records], labels: Column) -> Iterator[Records]:
        done = 0
        for points in parts:
            own = labels[done : (done := done + len(points))]
            if self._added_bytes:
                yield with_labels(points, self._field, own)
            else:
                self._fields.set(points, self._field, own)
                yield points

    def _write_points(self, file: BinaryIO, labels: Column) -> dict[int, tuple[int, int]]:
        """For COPC, gives each chunk's new start and size by its old start."""
        if self._compressor is None:
            for points in self._labelled(self._points.chunks(), labels):
                file.write(points.view(np.uint8).data)
        elif self._copc is None:
            parts = self._labelled(self._points.chunks(), labels)
            self._compressor.write(file, ([points] for points in parts))
        else:
            start, batches = file.tell(), _copc.batches_of(self._copc.table)
            parts = self._labelled(self._copc.chunks([sum(batch) for batch in batches]), labels)
            pairs = zip(parts, batches, strict=True)
            table = self._compressor.write(file, (np.split(p, np.cumsum(b)[:-1]) for p, b in pairs))
            old = _copc.places_of(self._copc.start, self._copc.table)
            return {
                at: new for (at, _), new in zip(old, _copc.places_of(start, table), strict=True)
            }
        return {}

    def _header(self, splice: Splice, points_start: int) -> bytes:
        layout = self._layout
        records, extended = (
            sum(record.kind not in self._gone for record in group)
            for group in (layout.records, layout.extended)
        )
        changes = {
            "points_start": points_start,
            "records": records + len(self._new),
            "point_format": self._fields.format_id | (COMPRESSED if self._compressor else 0),
            "point_size": self._fields.stored.itemsize + self._added_bytes,
            "extended_records": extended,
        }
        for name in ("waveforms_start", "extended_start"):
            if self._points.stop <= (start := int(layout.header[name])) <= layout.size:
                changes[name] = splice.moved(start)
        if layout.extended and not extended:
            changes["extended_start"] = 0
        return layout.packed_header(**changes)

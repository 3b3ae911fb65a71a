"""LAS and LAZ, a part at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from skerry.scans._scan import Labels, Records, Scan, spans


class LasScan(Scan):
    def __init__(self, path: Path) -> None:
        import laspy

        self._path = path
        with laspy.open(path) as reader:
            self.count = reader.header.point_count
            names = reader.header.point_format.dimension_names
            self.fields = [name.lower() if name in ("X", "Y", "Z") else name for name in names]

    def _parts(self, reader: Any) -> Iterator[tuple[slice, Any]]:
        for span in spans(self.count):
            points = reader.read_points(span.stop - span.start)
            if span.start + len(points) < span.stop:
                raise ValueError(
                    f"it is cut short: it has {span.start + len(points)} of {self.count} points"
                )
            yield span, points

    def chunks(self) -> Iterator[Records]:
        import laspy

        with laspy.open(self._path) as reader:
            for _, points in self._parts(reader):
                columns = {name: np.asarray(points[name]) for name in self.fields}
                types = [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
                yield np.rec.fromarrays(list(columns.values()), types)

    def write(self, path: Path, suffix: str, field: str, labels: Labels) -> None:
        import laspy

        with laspy.open(self._path) as reader, path.open("wb") as file:
            header = reader.header.copy()
            if field not in self.fields:
                header.add_extra_dim(laspy.ExtraBytesParams(field, np.uint8, "Skerry's class"))
            # A cloud-optimised file's index points at its own compressed bytes.
            header.vlrs = [record for record in header.vlrs if record.user_id != "copc"]
            extended = [record for record in header.evlrs or () if record.user_id != "copc"]
            header.evlrs = None
            with laspy.open(file, "w", header=header, do_compress=suffix == ".laz") as writer:
                for span, points in self._parts(reader):
                    labelled = laspy.PackedPointRecord.zeros(len(points), header.point_format)
                    for name in points.array.dtype.names:
                        labelled.array[name] = points.array[name]
                    labelled[field] = labels[span]
                    writer.write_points(labelled)
                if extended:
                    writer.write_evlrs(laspy.vlrs.vlrlist.VLRList(extended))

"""PLY and PCD, whose libraries hold a whole file in memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from skerry.scans._scan import Labels, Records, Scan, spans, with_labels


class _InMemory(Scan):
    def _hold(self, records: Records) -> None:
        self._records, self.count = records, len(records)
        self.fields = list(records.dtype.names or ())

    def chunks(self) -> Iterator[Records]:
        return (self._records[span] for span in spans(self.count))


class PlyScan(_InMemory):
    def __init__(self, path: Path) -> None:
        import plyfile

        self._file = plyfile.PlyData.read(path)
        if "vertex" not in self._file:
            raise ValueError(f"it has no 'vertex' element, only {[e.name for e in self._file]}")
        self._hold(self._file["vertex"].data)

    def write(self, path: Path, suffix: str, field: str, labels: Labels) -> None:
        import plyfile

        vertex = self._file["vertex"]
        vertex.data = with_labels(self.chunks(), field, labels)
        if field not in self.fields:
            vertex.properties = (*vertex.properties, plyfile.PlyProperty(field, "uchar"))
        self._file.write(path)


def write_ply(path: Path, records: Records) -> None:
    import plyfile

    plyfile.PlyData([plyfile.PlyElement.describe(records, "vertex")]).write(path)


class PcdScan(_InMemory):
    def __init__(self, path: Path) -> None:
        import pypcd4

        with path.open("rb") as file:
            lines = [""]
            while not lines[-1].startswith("DATA"):
                if not (line := file.readline(65536)) or len(lines) > 1000:
                    raise ValueError("it is not a PCD file: its header has no DATA line")
                lines.append(line.decode("utf-8-sig", "replace").strip())
            self._header = pypcd4.MetaData.parse_header(lines)
            if self._header.data == pypcd4.Encoding.ASCII and self._header.points > 0:
                # pypcd4 takes only a single space between values.
                self._hold(np.loadtxt(file, self._header.build_dtype(), ndmin=1))
            else:
                self._hold(pypcd4.PointCloud.from_path(path).pc_data)
        if self.count != self._header.points:
            raise ValueError(
                f"its header has {self._header.points} points, and its data {self.count}"
            )

    def write(self, path: Path, suffix: str, field: str, labels: Labels) -> None:
        header = self._header
        if field not in self.fields:
            added = {"fields": field, "size": 1, "type": "U", "count": 1}
            header = header.derive(
                **{key: (*getattr(header, key), new) for key, new in added.items()}
            )
        _save_pcd(path, header, with_labels(self.chunks(), field, labels))


def write_pcd(path: Path, records: Records) -> None:
    import pypcd4

    names = records.dtype.names or ()
    types = [records.dtype[name] for name in names]
    header = pypcd4.MetaData(
        fields=names,
        size=tuple(dtype.itemsize for dtype in types),
        type=tuple(dtype.kind.upper() for dtype in types),
        count=(1,) * len(names),
        points=len(records),
        width=len(records),
        data=pypcd4.Encoding.BINARY,
    )
    _save_pcd(path, header, records.astype(header.build_dtype()))


def _save_pcd(path: Path, header: Any, records: Records) -> None:
    import pypcd4

    if header.data != pypcd4.Encoding.ASCII:
        return pypcd4.PointCloud(header, records).save(path, header.data)  # type: ignore[no-any-return]
    # pypcd4 keeps ten decimals, which loses small numbers and packed colours.
    digits = {"f4": "%.9g", "f8": "%.17g"}
    formats = [digits.get(records.dtype[name].str[1:], "%d") for name in records.dtype.names or ()]
    np.savetxt(path, records, formats, header=header.compose_header().rstrip(), comments="")

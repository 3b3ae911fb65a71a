"""Compares labels with a field of the file."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

import skerry as sk
from skerry.scans._field import class_names, codes_in
from skerry.scans._scan import Labels, Scan, find_field

Confusion = NDArray[np.int64]  # Points by their label, and by the field's value.

_OTHER = 256  # Stands for any value that is not a byte.


class Truth:
    """The field has what would be written into it: codes, or else the classes' numbers."""

    def __init__(self, network: sk.Network, field: str, codes: Sequence[int] | None) -> None:
        self._field, self._codes = field, codes_in(network, field, codes)
        self._names = class_names(network)

    def field_in(self, scan: Scan) -> str:
        if (name := find_field(scan.fields, self._field)) is None:
            raise ValueError(
                f"--truth needs the field '{self._field}', and it has only {', '.join(scan.fields)}"
            )
        if scan.dtype[name].kind not in "biuf":
            raise ValueError(f"--truth needs one number for each point, and '{name}' is not that")
        return name

    def compare(self, scan: Scan, labels: Labels) -> Confusion:
        name, classes, done = self.field_in(scan), len(self._names), 0
        counts = np.zeros((classes + 1) * (_OTHER + 1), np.int64)
        for chunk in scan.chunks([name]):
            values = chunk[name].astype(float)
            is_byte = (values >= 0) & (values < _OTHER) & (values == np.floor(values))
            rows = np.minimum(labels[done : (done := done + len(chunk))], classes).astype(np.int64)
            places = rows * (_OTHER + 1) + np.where(is_byte, values, _OTHER).astype(np.int64)
            counts += np.bincount(places, minlength=len(counts))
        return counts.reshape(classes + 1, -1)

    def table(self, confusion: Confusion) -> list[str]:
        """Classes that share a code are one. A point whose value is no class's does not count."""
        codes = list(dict.fromkeys(self._codes.tolist()))
        rows, known = [], confusion[:, codes]
        for column, code in enumerate(codes):
            own = np.flatnonzero(self._codes == code)
            both, points = known[own, column].sum(), known[:, column].sum()
            union = known[own].sum() + points - both
            name = " + ".join(self._names[number] for number in own)
            rows.append((name, both / union if union else None, f"{points} points"))
        scores = [score for _, score, _ in rows if score is not None]
        rows.append(("mean", float(np.mean(scores)) if scores else None, ""))
        width = max(len(name) for name, _, _ in rows)
        lines = [f"IoU against '{self._field}':"]
        for name, score, note in rows:
            shown = "-" if score is None else f"{score:.3f}"
            lines.append(f"  {name:<{width}}  {shown:>5}  {note}".rstrip())
        if others := confusion.sum() - known.sum():
            lines.append(f"  {others} points are left out, since their value is no class's")
        return lines

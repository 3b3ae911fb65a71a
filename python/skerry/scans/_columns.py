"""Matches a scan's columns to those that a model reads."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import skerry as sk
from skerry.scans._options import Options
from skerry.scans._read import points_of
from skerry.scans._scan import Scan, find_field, single_values


@dataclasses.dataclass(frozen=True)
class Wanted:
    columns: Sequence[str]
    used: Sequence[str]  # The others may hold anything.

    @classmethod
    def by(cls, settings: sk.ScanSettings) -> "Wanted":
        return cls(settings.columns, getattr(settings, "used_columns", settings.columns))


def points_for(wanted: Wanted, scan: Scan, options: Options) -> NDArray[Any]:
    try:
        used = points_of(scan, wanted.used, options.origin, options.units)
    except ValueError as error:
        fields = list(single_values(scan.dtype))
        if all(find_field(fields, name) for name in wanted.used):
            raise
        raise ValueError(f"{error}; the model reads {', '.join(wanted.used)}") from error
    if list(wanted.used) == list(wanted.columns):
        return used
    points = np.zeros((len(used), len(wanted.columns)), used.dtype)
    points[:, [wanted.columns.index(name) for name in wanted.used]] = used
    return points

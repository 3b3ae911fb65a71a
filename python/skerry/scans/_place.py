"""Refuses points that lie where a network's results would mean nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import skerry as sk
from skerry.scans._scan import AXES, Column, spans

# Metres from zero to the nearest points. A sensor's own frame has zero in their midst.
_FAR = 100


def check_place(
    points: NDArray[Any], settings: sk.ScanSettings, origin: Sequence[float] | None
) -> None:
    if settings.bounds:
        low, high = np.array(settings.bounds, points.dtype).reshape(2, 3)
        parts = (points[span, :3] for span in spans(len(points)))
        if len(points) and not any(((p >= low) & (p < high)).all(axis=1).any() for p in parts):
            raise ValueError(
                f"no point is within the model's bounds {settings.bounds}: give --origin"
            )
    elif origin is None:
        moved = {"none": "", "middle": "xy", "floor": "xyz"}[settings.centre]
        for column, name in enumerate(settings.columns):
            if name.lower() in AXES and name in settings.fields and name.lower() not in moved:
                _refuse_far(name, points[:: len(points) // 10_000 + 1, column])


def _refuse_far(axis: str, values: Column) -> None:
    values = values[np.isfinite(values)]
    # Scanners write points without a return as zeros, and those say nothing of where they stood.
    if len(values := values[values != 0]) == 0:
        return
    low, high = np.quantile(values, [0.01, 0.99])
    if (distance := max(low, -high)) > _FAR:
        raise ValueError(
            f"the model reads {axis} as a field, and the points lie {distance:.0f} m from zero: "
            "give --origin X Y Z, the place in the file's coordinates that is the model's zero"
        )

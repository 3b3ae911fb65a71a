"""Which files of a survey have coordinates that mean the same places."""

import dataclasses
from pathlib import Path

import numpy as np

from skerry.scans._errors import printable
from skerry.scans._metres import System, to_metres
from skerry.scans._scan import Positions

_TOLERANCE = 0.01  # Metres.


@dataclasses.dataclass(frozen=True)
class Frame:
    system: System
    anchor: Positions  # Some points, in the file's own coordinates.

    def __str__(self) -> str:
        crs, unit = self.system.crs, self.system.horizontal or 1
        return f"'{crs.name}'" if crs is not None else f"units of {unit:g} m"

    def metres(self, positions: Positions) -> Positions:
        return (to_metres(self.system, self.anchor) or np.asarray)(positions)

    def middle(self) -> Positions:
        return np.quantile(self.anchor, [0.5], axis=0, method="lower")

    def agrees_with(self, other: "Frame") -> bool:
        """Whether a place has the same metres in both, as with one map in feet and in metres."""
        own, others = self.system.crs, other.system.crs
        if own is None or others is None or own == others:
            return True
        if own.is_engineering or others.is_engineering:  # A site's grid lies nowhere on the earth.
            return bool(own.is_engineering and others.is_engineering)
        import pyproj

        try:
            step = pyproj.Transformer.from_crs(own, others, always_xy=True)
        except pyproj.exceptions.ProjError:
            return False
        point = self.middle()
        moved = np.column_stack(step.transform(*(point * self._scales()).T)) / other._scales()
        return bool(
            np.allclose(self.metres(point)[:, :2], other.metres(moved)[:, :2], 0, _TOLERANCE)
        )

    def _scales(self) -> list[float]:
        """To the units of the coordinate system, which a file's own unit outranks."""
        scale = self.system.horizontal / self.system.crs.axis_info[0].unit_conversion_factor
        return [scale, scale, 1]


def unite(
    frames: dict[Path, Frame | None], has_origin: bool
) -> tuple[dict[Path, Positions], dict[Path, ValueError]]:
    """The anchors of the files that need another map than their own, and the files that do not fit.

    The survey's system is the one that most of its files have. A frame is None for a file without.
    """
    groups: list[dict[Path, Frame]] = []
    for path, frame in frames.items():
        if frame is None:
            continue
        for group in groups:
            known = (each for each in group.values() if each.system.crs is not None)
            same = (each for each in group.values() if each.system.crs == frame.system.crs)
            # Degrees on both sides of a zone's border need one map.
            anchored = Frame(frame.system, next(same, frame).anchor)
            if anchored.agrees_with(next(known, frame)):
                group[path] = anchored
                break
        else:
            groups.append({path: frame})
    if not groups:
        return {}, {}
    survey = max(groups, key=len)
    name, first = next(iter(survey.items()))
    is_metres = to_metres(first.system, first.anchor) is None
    anchors, causes = {}, {}
    for path, frame in frames.items():
        if frame is None:
            if not is_metres:
                causes[path] = f"it has no coordinate system, and {name} is in {first}"
        elif path not in survey:
            causes[path] = f"its coordinates are in {frame}, and those of {name} in {first}"
        elif has_origin and not _has_same_units(frame.system, first.system):
            causes[path] = f"--origin cannot be in both its units and those of {name}"
        elif not np.array_equal(frame.metres(frame.anchor), survey[path].metres(frame.anchor)):
            anchors[path] = survey[path].anchor
    return anchors, {p: ValueError(printable(f"{p}: {cause}")) for p, cause in causes.items()}


def _has_same_units(first: System, second: System) -> bool:
    units = [(s.horizontal or 1, s.vertical or s.horizontal or 1) for s in (first, second)]
    return bool(np.allclose(units[0], units[1], rtol=1e-12, atol=0))

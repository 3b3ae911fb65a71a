"""What the columns of a table of text are: by its header, by its format, or as the user says."""

import itertools
import re
from collections.abc import Sequence

from skerry.scans._dialect import SEPARATORS, SPACES, Dialect
from skerry.scans._scan import AXES, distinct, find_field

SAY_COLUMNS = "name them with --columns, as in x,y,z,intensity"
SKIPPED = "_"

_ALIASES = {
    "x": r"e|east(ing)?|x[ _-]?coord(inate)?|(coord|pos|position|point)[ _.]?x|points\w*[:_]0",
    "y": r"n|north(ing)?|y[ _-]?coord(inate)?|(coord|pos|position|point)[ _.]?y|points\w*[:_]1",
    "z": r"h|height|elev(ation)?|z[ _-]?coord(inate)?|(coord|pos|position|point)[ _.]?z"
    r"|points\w*[:_]2",
    "intensity": r"i|scalar_intensity",
}
_UNIT = re.compile(r"\s*[(\[](.*)[)\]]$|(?<=^[xyzXYZ])_(m|cm|mm|ft)$")
_PTS = {4: ["intensity"], 6: ["red", "green", "blue"], 7: ["intensity", "red", "green", "blue"]}


class Heading:
    """A line above the points, read as the names of the columns."""

    def __init__(self, line: str, dialect: Dialect) -> None:
        self.line, text = line, line.lstrip(" ").lstrip("#/%")
        if dialect.separator == SPACES:
            text = re.sub(r"\s+(?=[(\[])", "", text)  # A unit is no column.
        words = dialect.values(text)
        self.units = [(m[1] or m[2] or "") if (m := _UNIT.search(w)) else "" for w in words]
        self.names = [_UNIT.sub("", word) for word in words]
        for name, pattern in _ALIASES.items():
            alike = [n for n, word in enumerate(self.names) if re.fullmatch(pattern, word, re.I)]
            if find_field(self.names, name) is None and len(alike) == 1:
                self.names[alike[0]] = name
        self.dialect, self.has_axes = dialect, all(find_field(self.names, axis) for axis in AXES)


def heading_of(line: str, dialect: Dialect) -> Heading:
    """Some writers separate the names in another way than the numbers."""
    headings = [Heading(line, each) for each in (dialect, *map(Dialect, SEPARATORS))]
    return next((heading for heading in headings if heading.has_axes), headings[0])


def filled(names: Sequence[str], width: int) -> list[str]:
    """A distinct name for each of `width` columns."""
    padded = [*names, *[""] * (width - len(names))]
    return distinct(
        f"column{n}" if name in ("", SKIPPED) else name for n, name in enumerate(padded)
    )


def check_axes(names: Sequence[str]) -> None:
    lowered = [name.lower() for name in names]
    for name in _ALIASES:
        if (count := lowered.count(name)) > 1 or (count == 0 and name in AXES):
            raise ValueError(
                f"its columns are {', '.join(names)}, and it is not clear which is {name}: "
                f"{SAY_COLUMNS}"
            )


def usual_names(suffix: str, width: int, first_column: Sequence[float]) -> list[str]:
    """For a table without a header. Surveyors' lists often start with the point's number."""
    if width == len(AXES):
        return list(AXES)
    steps = [after - before for before, after in itertools.pairwise(first_column)]
    may_be_numbers = all(value.is_integer() for value in first_column) and all(s > 0 for s in steps)
    if suffix not in (".xyz", ".pts") or not first_column or may_be_numbers:
        raise ValueError(
            f"it has {width} columns and no header, so they are ambiguous: {SAY_COLUMNS}"
        )
    return [*AXES, *(_PTS.get(width, []) if suffix == ".pts" else [])]

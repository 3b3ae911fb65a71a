"""How scans are read and their results written."""

import dataclasses
from collections.abc import Sequence

from skerry.scans._read import Columns, Units
from skerry.scans._tiles import TILE_SIZE


@dataclasses.dataclass(frozen=True)
class Options:
    """`label_file` describes them, and `skerry run` has a flag of each name."""

    field: str = "label"
    codes: Sequence[int] | None = None
    overwrite: bool = False
    columns: Columns = None
    origin: Sequence[float] | None = None
    units: Units | None = None
    tile_size: int = TILE_SIZE
    topic: str | None = None
    output_topic: str | None = None

    def shaping(self, is_recording: bool) -> dict[str, object]:
        """Those on which an output's bytes depend."""
        idle = ["overwrite", "tile_size", *([] if is_recording else ["topic", "output_topic"])]
        return dataclasses.asdict(self) | dict.fromkeys(idle)

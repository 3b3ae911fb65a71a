"""spconv's choice of algorithm."""

import enum


class ConvAlgo(enum.Enum):
    """All of them run Skerry's one algorithm."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


class AlgoHint(enum.Enum):
    NoHint = 0
    Fowrard = 1  # As spconv spells it.
    BackwardInput = 2
    BackwardWeight = 4

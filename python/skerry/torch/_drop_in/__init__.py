"""The layer that the spconv, MinkowskiEngine and TorchSparse drop-ins stand on.

They take nothing else from the private modules of `skerry.torch`.
"""

from skerry.torch._bridge import placed_like, plain, sum_dtype, to_torch, untraced
from skerry.torch._conv import infer_conv, is_inference
from skerry.torch._drop_in.boxes import Box
from skerry.torch._drop_in.numbers import as_tensor, floor_to_int32, ravel_hash
from skerry.torch._drop_in.on_features import OnFeatures
from skerry.torch._export import hooks
from skerry.torch._features import Chain, Features, can_fuse, is_watched
from skerry.torch._internals import version_of
from skerry.torch._pool import POOLS, pool_rows, take_rows, weighted_rows
from skerry.torch._sites import (
    Offsets,
    SiteSet,
    find_sites,
    offsets_of,
    pool_batches,
    standardised,
    unique_sites,
)
from skerry.torch._unchanged import counted, is_unchanged

__all__ = [
    "POOLS",
    "Box",
    "Chain",
    "Features",
    "Offsets",
    "OnFeatures",
    "SiteSet",
    "as_tensor",
    "can_fuse",
    "counted",
    "find_sites",
    "floor_to_int32",
    "hooks",
    "infer_conv",
    "is_inference",
    "is_unchanged",
    "is_watched",
    "offsets_of",
    "placed_like",
    "plain",
    "pool_batches",
    "pool_rows",
    "ravel_hash",
    "standardised",
    "sum_dtype",
    "take_rows",
    "to_torch",
    "unique_sites",
    "untraced",
    "version_of",
    "weighted_rows",
]

"""`fps` and `grid_cluster`."""

import sys
from collections.abc import Sequence

import torch
from torch import Tensor

import skerry.torch as skt
from skerry.torch_cluster._search import as_rows, count_items, item_offsets


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | Sequence[int] | None = None,
) -> Tensor:
    if ptr is None:
        ptr = item_offsets("fps", "batch", batch, src, batch_size or count_items(batch))
    offsets = torch.as_tensor(ptr, device=src.device)
    sizes = offsets.diff()
    # The original rounds the ratio to the points' dtype, and that decides the count.
    kind = src.dtype if src.is_floating_point() else None
    share = torch.as_tensor(0.5 if ratio is None else ratio, dtype=kind, device=src.device)
    counts = (sizes.float() * share).ceil().long()
    starts = (torch.rand(len(sizes), dtype=torch.float64) * sizes.cpu() * random_start).long()
    picks = skt.farthest_points(as_rows(src), counts.tolist(), offsets, starts=starts.tolist())
    return picks.where(picks >= 0, offsets[:-1].repeat_interleave(counts))


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """Each point's cell, counted with the first axis fastest."""
    pos = as_rows(pos.detach())
    if not len(pos):
        return pos.new_zeros(0, dtype=torch.int64)
    start = pos.amin(0) if start is None else start
    end = pos.amax(0) if end is None else end
    sides = ((end - start) / size).long() + 1
    steps = torch.cat([sides.new_ones(1), sides.cumprod(0)[:-1]])
    return (((pos - start) / size).long() * steps).sum(1)


def supply_pyg_grid() -> None:
    """Since 2.8, PyG's `voxel_grid` takes this op from pyg-lib, which is a compiled package too."""
    flags = vars(sys.modules["torch_geometric.typing"])
    if flags.get("WITH_GRID_CLUSTER") is False:
        schema = "(Tensor pos, Tensor size, Tensor? start=None, Tensor? end=None) -> Tensor"
        torch.library.define("pyg::grid_cluster", schema)
        torch.library.impl("pyg::grid_cluster", "CompositeImplicitAutograd", grid_cluster)
        flags["WITH_GRID_CLUSTER"] = True

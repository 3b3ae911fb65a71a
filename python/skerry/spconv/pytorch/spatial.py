"""Modules that change a sparse tensor's rows."""

from skerry.spconv.pytorch.core import SparseConvTensor
from skerry.spconv.pytorch.modules import SparseModule
from skerry.torch._drop_in import hooks, unique_sites, untraced


class RemoveDuplicate(SparseModule):
    """Keeps the first row of each site, ascending."""

    @untraced
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        rows = unique_sites(x.indices, ascending=True)[0]
        hooks.tell("note_unrecordable", "RemoveDuplicate", rows)
        return x.select_by_index(rows)

"""Finding hashes."""

from torch import Tensor

from skerry.torch._drop_in import find_sites, untraced

__all__ = ["sphashquery"]


@untraced
def sphashquery(queries: Tensor, references: Tensor) -> Tensor:
    """The place of each query among the references, or -1."""
    return find_sites(references.reshape(-1, 1), queries.reshape(-1, 1)).view(queries.shape)

"""What a tensor's `indice_dict` holds for a key."""

import dataclasses
from typing import Any

from torch import Tensor

import skerry as sk
from skerry._stored import upgrade_keyed
from skerry.spconv.pytorch._sliding import Sliding, is_past_edge
from skerry.torch._drop_in import SiteSet, is_unchanged, version_of


@dataclasses.dataclass(frozen=True)
class Keyed:
    """A window on the sites of a layer's input."""

    sites: SiteSet
    window: Sliding
    in_shape: list[int]
    out_shape: list[int]
    indices: Tensor  # The input's, when they were last seen to be these sites.
    version: int | None
    is_inherited: bool = False  # Through a sum, after which the key is free again.

    @property
    def book(self) -> sk.Rulebook:
        """A large pool has none until an inverse layer asks for it."""
        return self.sites.cached("window", self._build)

    def _build(self) -> sk.Rulebook:
        try:
            return self.window.rulebook(self.sites.coords, self.in_shape)
        except IndexError:
            if not is_past_edge(self.sites.coords, self.in_shape):
                raise
        return self.window.rulebook_past_edge(self.sites.coords, self.in_shape)

    def seen_as(self, indices: Tensor) -> "Keyed | None":
        """None if they are other sites."""
        if not is_unchanged(
            indices, self.version if indices is self.indices else None, self.sites.coords
        ):
            return None
        return dataclasses.replace(self, indices=indices, version=version_of(indices))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgrade_keyed(state))

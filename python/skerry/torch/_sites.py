"""Sets of sites on a grid without an edge, with their rulebooks: what the drop-ins plan with."""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

import skerry as sk
from skerry.torch._bridge import placed_like, sum_dtype, to_torch
from skerry.torch._export import hooks
from skerry.torch._internals import version_of
from skerry.torch._pool import pool_rows, sparse_sum_pool, take_rows
from skerry.torch._unchanged import counted, is_unchanged

Offsets = tuple[tuple[int, ...], ...]
Plan = TypeVar("Plan")


def offsets_of(ranges: Sequence[Iterable[int]], first_is_fastest: bool) -> Offsets:
    """Each combination of a step along every axis."""
    if first_is_fastest:
        return tuple(offset[::-1] for offset in itertools.product(*ranges[::-1]))
    return tuple(itertools.product(*ranges))


def unique_sites(coords: Tensor, ascending: bool = False) -> tuple[Tensor, Tensor]:
    """int64 (rows, inverse), as `sk.unique_sites` gives them."""
    with hooks.recording(None), placed_like(coords):
        rows, inverse = sk.unique_sites(coords, ascending)
        return to_torch(rows).long(), to_torch(inverse).long()


def find_sites(coords: Tensor, queries: Tensor) -> Tensor:
    """The int64 row of each query, or -1."""
    with placed_like(coords):
        return to_torch(sk.find_sites(coords, queries)).long()


@dataclasses.dataclass(frozen=True, eq=False)
class Lineage:
    """Where a set comes from. It keeps no sites alive."""

    count: int
    sources: "tuple[Lineage, ...]" = ()
    rule: dict[str, Any] = dataclasses.field(default_factory=dict)
    chosen_from: "Lineage | None" = None  # If a mask chose its sites, for which there is no rule.

    def ancestry(self) -> "set[Lineage]":
        """Itself, and all that it was made of."""
        found, waiting = set(), [self]
        while waiting:
            if (own := waiting.pop()) not in found:
                found.add(own)
                waiting += [own.chosen_from] if own.chosen_from else own.sources
        return found


# For each tensor that a model was given: a copy of it, its version, and its sites.
_handed_out: Any = WeakTensorKeyDictionary()


class SiteSet:
    """`coords` is [sites, 1 + axes] with the batch first, and nobody else has it.

    So what is planned on it cannot go stale, and it is the one cache of rulebooks.
    """

    def __init__(self, coords: Tensor, lineage: Lineage | None = None) -> None:
        with hooks.recording(None):
            self.coords, self.lineage = coords, lineage or Lineage(len(coords))
        self._derived: dict[str, SiteSet] = {}
        self._books: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return self.lineage.count

    @property
    def axes(self) -> int:
        return self.coords.shape[1] - 1

    @staticmethod
    def behind(coords: Tensor, batch_last: bool = False) -> "SiteSet | None":
        """The set that `coords` was tied to, unless that tensor has changed since."""
        with hooks.recording(None):
            copy, version, was_last, sites = _handed_out.get(coords, (None, None, None, None))
            is_tied = sites is not None and was_last == batch_last
            return sites if is_tied and is_unchanged(coords, version, copy) else None

    def tie(self, coords: Tensor, batch_last: bool = False) -> Tensor:
        with hooks.recording(None):
            copy = coords.clone() if batch_last else self.coords
            _handed_out[coords] = copy, version_of(coords), batch_last, self
        return self.shown(coords)

    def hand_out(self, batch_last: bool = False) -> Tensor:
        """Coordinates that a model may keep and change."""
        with hooks.recording(None):
            coords = self.coords.roll(-1, 1) if batch_last else self.coords.clone()
        return self.tie(counted(coords), batch_last)

    def shown(self, coords: Tensor) -> Tensor:
        """Tells an export that these are no constant."""
        hooks.tell("note_coords", coords, self)
        return coords

    def shown_count(self) -> int:
        """Likewise for their number."""
        active = hooks.recorder()
        return len(self) if active is None else active.layers.traced_count(len(self))

    def cached(self, key: Hashable, build: Callable[[], Plan]) -> Plan:
        if key not in self._books:
            with hooks.recording(None), placed_like(self.coords):
                self._books[key] = build()
        plan: Plan = self._books[key]
        return plan

    def covers(self, other: "SiteSet") -> bool:
        def search() -> bool:
            return bool((find_sites(self.coords, other.coords) >= 0).all())

        return other is self or other.cached((self.lineage, "is within"), search)

    def is_akin_to(self, other: "SiteSet") -> bool:
        """Whether each input and each mask that went into `other` went into this set too."""
        if other is self:
            return True
        return all(own.sources for own in other.lineage.ancestry() - self.lineage.ancestry())

    def stray_site(self, stride: Sequence[int]) -> list[int] | None:
        """One that is no multiple of the stride."""

        def search() -> list[int] | None:
            places = self.coords[:, 1:]
            strays = places[(places % torch.tensor(stride, device=places.device)).any(1)]
            return strays[0].tolist() if len(strays) else None

        rule = self.lineage.rule
        is_known = max(stride) <= 1 or (rule.get("cell") == [*stride] and "in_cells" not in rule)
        return None if is_known else self.cached(("stray", *stride), search)

    def check_stride(self, op: str, stride: Sequence[int]) -> None:
        """For an op that looks only at the multiples, and would pass over any other site."""
        if site := self.stray_site(stride):
            raise ValueError(
                f"{op}: coordinates must be multiples of the tensor stride {[*stride]}, got {site}"
            )

    def select(self, rows: Tensor) -> "SiteSet":
        coords = self.coords.index_select(0, rows)
        with hooks.recording(None):
            return SiteSet(coords, Lineage(len(coords), chosen_from=self.lineage))

    def derive(self, **rule: Any) -> "SiteSet":
        """The arguments are `sk.derive_sites`'s."""
        key = repr(rule)
        if key not in self._derived:
            self._derived[key] = SiteSet.union([self], **rule)
        return self._derived[key]

    @staticmethod
    def union(sets: "Sequence[SiteSet]", **rule: Any) -> "SiteSet":
        with hooks.recording(None):
            coords = torch.cat([own.coords for own in sets]) if len(sets) > 1 else sets[0].coords
            with placed_like(coords):
                derived = to_torch(sk.derive_sites(coords, **rule))
            return SiteSet(derived, Lineage(len(derived), tuple(own.lineage for own in sets), rule))

    def batches(self) -> "SiteSet":
        """A site at the origin for each batch."""
        return self.derive(scale=0)

    def pairs(
        self, onto: "SiteSet", offsets: Offsets, stride: Sequence[int] | None = None
    ) -> sk.Rulebook:
        """From this set's site `site * stride + offset` to `site` of `onto`."""
        steps = tuple(stride or [1] * self.axes)
        window = {"kind": "listed", "offsets": offsets, "stride": steps}
        book = self.cached(
            (onto.lineage, *window.values()),
            lambda: sk.Rulebook.between(self.coords, onto.coords, offsets, steps),
        )
        hooks.tell("note_listed", book, self, onto, window)
        return book

    def inverse_pairs(
        self, onto: "SiteSet", offsets: Offsets, stride: Sequence[int] | None = None
    ) -> sk.Rulebook:
        """From this set's `site` to `site * stride + offset` of `onto`."""
        steps = tuple(stride or [1] * self.axes)
        window = {"kind": "listed_inverse", "offsets": offsets, "stride": steps}
        book = self.cached(
            (onto.lineage, *window.values()), lambda: onto.pairs(self, offsets, steps).inverse()
        )
        hooks.tell("note_listed", book, self, onto, window)
        return book

    def same_sites(self, onto: "SiteSet") -> sk.Rulebook:
        return self.pairs(onto, ((0,) * self.axes,))

    def same_rows(self) -> sk.Rulebook:
        """Each row with itself, even if sites repeat."""

        def build() -> sk.Rulebook:
            rows = torch.arange(len(self), device=self.coords.device)[:, None]
            line = torch.nn.functional.pad(rows, (1, 0))
            return sk.Rulebook.between(line, line, [[0]])

        book = self.cached(None, build)
        hooks.tell("note_listed", book, self, self, None)
        return book

    def spread(self, features: Tensor, onto: "SiteSet") -> Tensor:
        """With zeros on the sites that this set lacks."""
        return sparse_sum_pool(features, self.same_sites(onto)).to(features.dtype)

    def corners(self, points: Tensor, cell: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        """For each corner of each point's cell: its row or -1, the point's row, and its weight."""
        self.check_stride("interpolation", cell)
        dtype = sum_dtype(points) if points.is_floating_point() else torch.float64
        real = points.detach().to(self.coords.device, dtype)
        with hooks.recording(None), placed_like(self.coords):
            rows, weights = map(to_torch, sk.find_corners(self.coords, real, cell))
            own = torch.arange(len(rows), dtype=rows.dtype, device=rows.device)
        hooks.tell("note_unrecordable", "interpolation", weights)
        return rows, own[:, None].expand_as(rows), weights

    def batch_rows(self, batches: "SiteSet") -> Tensor:
        """For each site, the row of its batch."""
        with hooks.recording(None):
            return find_sites(batches.coords[:, :1], self.coords[:, :1])

    def broadcast(self, features: Tensor, batches: "SiteSet") -> Tensor:
        """Each site gets the row of its batch."""
        with hooks.recording(None):
            result = take_rows(features, self.batch_rows(batches))
        hooks.tell("note_broadcast", features, result, self)
        return result


def pool_batches(features: Tensor, batch_rows: Tensor, count: int, pooling: str) -> Tensor:
    """`pool_rows`, where the groups are known to be the batches."""
    with hooks.recording(None):
        result = pool_rows(features, batch_rows, count, pooling)
    hooks.tell("note_global_pool", features, result, pooling)
    return result


def standardised(
    features: Tensor, sites: SiteSet, batches: SiteSet, epsilon: float, group: int = 1
) -> Tensor:
    """With mean 0 and variance 1 over each batch's sites and each run of `group` channels."""
    rows = sites.batch_rows(batches)

    def mean(values: Tensor) -> Tensor:
        means = pool_batches(values, rows, len(batches), "mean")
        if group > 1:
            runs = means.view(-1, means.shape[1] // group, group).mean(2, keepdim=True)
            means = runs.expand(-1, -1, group).flatten(1)
        return means

    wide = features.to(sum_dtype(features))  # float16 holds neither the squares nor `epsilon`.
    centred = wide - sites.broadcast(mean(wide), batches)
    result = centred * sites.broadcast((mean(centred * centred) + epsilon).rsqrt(), batches)
    return result.to(features.dtype) if features.is_floating_point() else result

"""From dense tensors to features on maps, and from one map to another."""

import dataclasses
import math
from collections.abc import Collection, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import torch

from skerry._core import MAX_NETWORK_CHANNELS
from skerry.torch._export.graph import Graph
from skerry.torch._export.layout import channels_in, grid_names_in, simplified
from skerry.torch._export.values import Dense, Fields, Link, Sites, Step, UnrecordableError, Value

if TYPE_CHECKING:
    from skerry.torch._export.record import Record

UPRIGHT = ["axis0", "axis1"]


class Border(NamedTuple):
    """Lines around a map, by the map's axes. Negative numbers crop it."""

    before: list[int]
    after: list[int]
    mode: str = "zeros"


class Maps:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._known: dict[Hashable, Sites] = {}
        self._folded: dict[tuple[Step, tuple[int, ...]], Step] = {}
        self.depths: set[Hashable] = set()  # The extents that have become channels.
        self.padded: dict[Step, tuple[Step, Border]] = {}  # A convolution may read the source.

    def fold(self, x: Dense, across: Collection[int] = ()) -> Dense:
        """All axes of the grid but two become channels: first those in the tensor's axes `across`.

        Then come those that share an axis with channels, and then the shortest.
        """
        if x.step.sites.is_map:
            return x
        dims = {name: dim for dim, axis in enumerate(x.axes) for name in grid_names_in(axis)}
        if len(dims) < 2:
            raise UnrecordableError("a dense layer needs a grid of two axes or more")

        def rank(name: str) -> tuple[bool, bool, int]:
            return dims[name] not in across, channels_in(x.axes[dims[name]]) == 1, x.sizes[name]

        kept = sorted(dims, key=rank)[-2:]
        return self._onto_plane(x, tuple(int(name[-1]) for name in dims if name in kept))

    def fold_like(self, x: Dense, other: Dense) -> Dense:
        return self.fold(x, [dim for dim, axis in enumerate(other.axes) if not grid_names_in(axis)])

    def as_view_of(self, value: Value, step: Step) -> Dense | None:
        """The same elements as channels of `step`, if they are that."""
        if not isinstance(value, Dense):
            return None
        for (source, plane), folded in self._folded.items():
            if source is value.step and folded is step:
                return self._onto_plane(value, plane)
        return value if value.step is step else None

    def _onto_plane(self, x: Dense, plane: tuple[int, ...]) -> Dense:
        sites = x.step.sites
        depths = {f"axis{i}": size for i, size in enumerate(sites.shape) if i not in plane}
        depth = math.prod(depths.values())
        if (channels := x.step.channels * depth) > MAX_NETWORK_CHANNELS:
            raise UnrecordableError(f"it has {channels} channels, past {MAX_NETWORK_CHANNELS}")
        if (x.step, plane) not in self._folded:
            link = Link("map_cells", [sites], {"axes": [*plane]})
            shape, extents = [sites.shape[i] for i in plane], [sites.extents[i] for i in plane]
            onto = self._map((sites, plane), link, shape, extents)
            self.depths |= set(sites.extents) - set(extents)
            self._folded[x.step, plane] = self._graph.add(
                "to_map", x.step, onto, sites=onto, channels=channels, axes=[*plane]
            )
        factors = [factor for axis in x.axes for factor in axis]
        columns = x.columns.reshape([f if isinstance(f, int) else 1 for f in factors])
        for name, size in depths.items():
            along = [size if factor == name else 1 for factor in factors]
            columns = columns * size + torch.arange(size, device="cpu").view(along)
        renamed: dict[Any, Any] = depths | {f"axis{old}": UPRIGHT[i] for i, old in enumerate(plane)}
        axes = [simplified([renamed.get(factor, factor) for factor in axis]) for axis in x.axes]
        columns = columns.reshape([channels_in(axis) for axis in axes])
        return Dense(self._folded[x.step, plane], columns, axes, x.batch_size)

    def _map(self, key: Hashable, link: Link, shape: Sequence[int], extents: Any) -> Sites:
        if key not in self._known:
            self._known[key] = Sites(link, math.prod(shape), tuple(shape), map_extents=(*extents,))
        return self._known[key]

    def image(self, x: Any) -> Dense:
        """On a map, and [batch, channels, height, width] or with the last two exchanged."""
        if not isinstance(x, Dense):
            raise UnrecordableError("its operand does not come from dense()")
        x = self.fold(x, (0, 1))
        lines = x.axes[2:]
        is_image = x.axes[0] == ["batch"] and lines in (
            [[a], [b]] for a, b in (UPRIGHT, UPRIGHT[::-1])
        )
        if not is_image:
            raise UnrecordableError(
                "its operand's axes are not the batch, channels and two of the grid"
            )
        return cast(Dense, x)

    def compact(self, x: Dense) -> Dense:
        """With a step of features that has each element of a cell just once."""
        is_each_once = x.columns.numel() == x.step.channels == len(torch.unique(x.columns))
        if is_each_once and x.step.dtype is None:
            return x
        return x.with_step(self._graph.gather(x.rows))

    def window(self, source: Sites, window: Fields, shape: Sequence[int]) -> tuple[Link, Sites]:
        """The pairs, and the map that they lead to."""
        link = Link("window_cells", [source], window)
        extents = [_extent_after(extent, window, i) for i, extent in enumerate(source.extents)]
        onto = self._map((source, str(window)), link, shape, extents)
        return Link("cell_pairs", [source, onto], window), onto

    def pool(self, op: str, x: Dense, window: Fields, shape: Sequence[int]) -> Dense:
        """With a window of one cell, a `sum_pool` only moves the cells."""
        x = self.compact(x)
        pairs, onto = self.window(x.step.sites, window, shape)
        return dataclasses.replace(x, step=self._graph.add(op, x.step, pairs, sites=onto))

    def on_one_map(self, steps: list[Step]) -> list[Step]:
        onto = self.union([step.sites for step in steps])
        moved = {step: self.move(step, onto) for step in dict.fromkeys(steps)}
        return [moved[step] for step in steps]

    def union(self, maps: list[Sites]) -> Sites:
        parts = list(dict.fromkeys(maps))
        if len(shapes := {part.shape for part in parts}) > 1:
            raise UnrecordableError(f"its operands are on maps of different shapes, {shapes}")
        for part in parts:
            held = part.link.inputs if part.link.op == "union_cells" else []
            if all(other is part or other in held for other in parts):
                return part
        link = Link("union_cells", [*parts])
        return self._map(frozenset(parts), link, parts[0].shape, parts[0].extents)

    def move(self, step: Step, onto: Sites) -> Step:
        if step.sites is onto:
            return step
        source = step if step.dtype is None else self._graph.add("cast", step)
        return self._graph.add("rows_at", source, onto, sites=onto)

    def with_extent(self, extents: tuple[Hashable, ...]) -> Sites | None:
        return next((own for own in self._known.values() if own.extents == extents), None)


def _extent_after(extent: Hashable, window: Fields, axis: int) -> Hashable:
    """Windows that give the same size on every grid give the same extent."""
    if window["kind"] == "nearest":
        return extent, *((key, window[key][axis]) for key in ("scale", "size") if key in window)
    names = "kernel", "stride", "dilation", "padding", "padding_after"
    kernel, stride, dilation, before, after = (window[name][axis] for name in names)
    growth = before + after - dilation * (kernel - 1)
    return extent if (growth, stride) == (0, 1) else (extent, window["kind"], growth, stride)


def window_of(
    border: Border,
    kernel: Sequence[int] = (1, 1),
    stride: Sequence[int] = (1, 1),
    dilation: Sequence[int] = (1, 1),
    kind: str = "regular",
) -> Fields:
    window = {"kind": kind, "kernel": [*kernel], "stride": [*stride], "dilation": [*dilation]}
    window |= {"padding": border.before, "padding_after": border.after}
    return window | ({} if border.mode == "zeros" else {"padding_mode": border.mode})


def by_map_axes(image: Dense, sizes: Any) -> list[Any]:
    """One size, or the tensor's height and width, in the order of its map's axes."""
    pair = [*sizes] if isinstance(sizes, Sequence) else [sizes]
    return (pair * 2)[:2][:: 1 if image.axes[2] == ["axis0"] else -1]


def features_of(record: "Record", tensor: torch.Tensor) -> Step:
    """The features on a map that a [batch, channels, height, width] tensor stands for."""
    image = record.maps.image(record.memory.get(tensor))
    if image.axes[2] != ["axis0"]:
        raise UnrecordableError("its height and width were exchanged after a dense layer")
    return record.graph.gather(image.rows)

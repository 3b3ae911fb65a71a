"""What is known of the call so far: its graph, its tensors, and what Python has done with them."""

import math
from typing import Any

import torch
from torch import Tensor

from skerry._core import MAX_NETWORK_CHANNELS
from skerry.torch._bridge import to_torch
from skerry.torch._export.frames import users_line
from skerry.torch._export.graph import Graph
from skerry.torch._export.layout import simplified
from skerry.torch._export.maps import Maps
from skerry.torch._export.memory import Memory
from skerry.torch._export.numbers import Source, Traced
from skerry.torch._export.values import (
    INPUT,
    Axes,
    BatchColumn,
    Dense,
    Fields,
    Link,
    Origin,
    Result,
    Rows,
    Sites,
    Step,
    Unknown,
    Value,
)
from skerry.torch._export.windows import Windows, new_sites

Namespace = dict[str, Any]


class Record:
    def __init__(self) -> None:
        self.graph = Graph()
        self.memory = Memory()
        self.windows = Windows()
        self.maps = Maps(self.graph)
        self.input: Step | None = None  # The features of the first sparse tensor.
        self.points: Step | None = None  # Their coordinates, if that is a field.
        self.given: dict[str, Tensor] = {}  # A copy of each input, and of all that may become one.
        self.batch_size: int | None = None  # That of a dense step.
        self.fixed_grid: Unknown | None = None  # The first step that holds on this grid alone.
        self.before_picks: list[tuple[Rows | Dense, Tensor]] = []  # What rows were picked by.
        self.is_batch_first = True  # In the coordinates that the model is shown.
        self.sizes: list[Traced] = []  # All that the model was given.
        self.use_len: list[Namespace] = []
        self.reading: Unknown | None = None  # The first time that Python was given values...
        self.escape: Unknown | None = None  # ...the first since the input was made...
        self.branch: Unknown | None = None  # ...and the first `if` on them.
        self._choices: list[tuple[Source, Unknown]] = []
        # Arguments whose values Python was given, and the number of steps before that.
        self._read: list[tuple[Unknown, int]] = []
        self.read_early: set[str] = set()  # Those of them from before the input.
        self.made_input: set[str] = set()  # The arguments that the input was made of.

    @property
    def sites(self) -> Sites:
        assert self.input is not None
        return self.input.sites

    def unknown(self, what: str, why: str = "", origin: Origin = INPUT) -> Unknown:
        module = f" in '{self.graph.scope}'" if self.graph.scope else ""
        return Unknown(f"{what}{module} at {users_line()}{why and ': '}{why}", origin)

    def fix_grid(self, what: str) -> None:
        """A run on another grid than the example's becomes an error."""
        self.fixed_grid = self.fixed_grid or self.unknown(what)

    def dense(
        self, source: Step, box: Fields | None, batch_size: int, channels_first: bool
    ) -> Dense:
        """Sites without an edge need a `box`: the grid's `shape`, and its `origin` and `stride`."""
        if box is not None:
            onto = self.windows.within(source.sites, box)
            index = Result(onto.link, 1)
            source = self.graph.add("pool_rows", source, index, sites=onto, pooling="sum")
        self.batch_size = batch_size
        axes: Axes = [["batch"]]
        axes += [[f"axis{axis}"] for axis in range(len(source.sites.shape))]
        axes.insert(1 if channels_first else len(axes), simplified([source.channels]))
        return Dense.of(source, axes, batch_size)

    def note_reading(self, what: str, is_real: bool = True) -> None:
        """Sizes such as `coords.max() + 96` are the caller's, if they come before the input."""
        unknown = self.unknown(what, "Python's own numbers cannot be followed")
        if self.input is not None:
            self.escape = self.escape or unknown
        if self.input is not None or is_real:
            self.reading = self.reading or unknown

    def note_size(self, what: str) -> None:
        """For a plain number. Most go into a shape, where they do no harm."""
        self.reading = self.reading or self.unknown(what, "it may have become a constant")

    def note_branch(self, what: str) -> None:
        if self.input is not None:
            self.branch = self.branch or self.unknown(what, "what follows depends on the example")
            self.escape = self.escape or self.branch

    def note_choice(self, what: str, source: Source) -> None:
        """Python has acted on a traced number."""
        if source.is_only_grid and source.axes:
            return self.fix_grid(what)
        self._choices.append((source, self.unknown(what, "the network would hold the example's")))
        if source.is_other or source.axes:
            self.note_branch(what)
        else:
            self.note_size(what)

    def note_len(self, caller: Namespace, source: Source) -> None:
        if not any(caller is known for known in self.use_len):
            self.use_len.append(caller)
        self.note_choice(f"len(), which is {source.what},", source)

    def note_argument_read(self, what: str, origin: Origin) -> None:
        names = ", ".join(sorted(origin.arguments))
        why = f"the network would hold the example's '{names}'"
        self._read.append((self.unknown(what, why, origin), len(self.graph.steps)))
        if self.input is None:
            self.read_early |= origin.arguments

    def choice_by_length(self, lengths: set[int]) -> Unknown | None:
        """Such a choice may be between results that were there before it, so no output is safe."""
        choices = (
            own for size, own in self._choices if size.counts_sites or size.lengths & lengths
        )
        return next(choices, None)

    def constant_argument(self, needed: set[Step | Link] | None = None) -> Unknown | None:
        """What the input is made of may be read, as for its grid. Other arguments are inputs.

        With `needed`, only a reading counts that came before one of those steps.
        """
        for read, start in self._read:
            matters = needed is None or not needed.isdisjoint(self.graph.steps[start:])
            if matters and not read.origin.arguments <= self.made_input:
                return read
        return None

    def add_argument(self, name: str, tensor: Tensor) -> None:
        """It becomes a further input if an output turns out to need it."""
        origin = Origin(frozenset([name]))
        self.memory.add(tensor, Unknown(f"the call's argument '{name}'", origin))
        is_rows = tensor.ndim > 0 and tensor.layout == torch.strided and not tensor.is_complex()
        if is_rows and 0 < math.prod(tensor.shape[1:]) <= MAX_NETWORK_CHANNELS and len(tensor):
            length = Sites(Link("input_length", [], {"input": name}), len(tensor))
            is_real, is_mask = tensor.is_floating_point(), tensor.dtype == torch.bool
            dtype = None if is_real else torch.bool if is_mask else torch.int64
            self._add_rows(name, tensor, length, dtype).origin = origin

    def _add_rows(self, name: str, tensor: Tensor, on: Sites, dtype: torch.dtype | None) -> Step:
        width = math.prod(tensor.shape[1:])
        step = self.graph.add("input_rows", on, sites=on, channels=width, gives=dtype, input=name)
        if dtype is not None:
            step.fields["dtype"] = str(dtype).removeprefix("torch.")
        step.origin, self.given[name] = INPUT, tensor.detach().clone()
        self.memory.add(tensor, Rows.of(step, (1, *tensor.shape[1:])))
        return step

    def note_sparse(self, features: Any, coords: Any, shape: Any) -> None:
        """The first sparse tensor is the input."""
        if self.input is not None:
            return
        own = coords if isinstance(coords, Tensor) else to_torch(coords)
        sizes = tuple(map(int, shape))
        grid = {"shape": sizes} if any(sizes) else {"axes": len(sizes)}
        sites = new_sites(
            Link("input_sites", [], {"input": "coords", **grid}), len(own), sizes, own
        )
        earlier = self.memory.get(coords) if isinstance(coords, Tensor) else None
        self.note_sources(features, coords)
        self.windows.note_root(sites)
        self._start(features, sites)
        self.given["coords"] = own.long().clone()
        if isinstance(earlier, Rows) and earlier.is_whole:
            self.memory.change(lambda value: _as_coords(value, earlier.step, sites))
        if isinstance(coords, Tensor):
            self.memory.add(coords, sites)

    def note_field(self, features: Any, coords: Tensor, points: Tensor) -> None:
        """Or the first field is. `points` is the drop-in's own copy of `coords`."""
        if self.input is None:
            length = new_sites(Link("input_length", [], {"input": "coords"}), len(points), ())
            self.note_sources(features, coords)
            self._start(features, length)
            self.points = self._add_rows("coords", points, length, torch.float64)
            self.memory.add(coords, Rows.of(self.points))

    def note_sources(self, *tensors: Any) -> None:
        """Those that the input is made of."""
        for tensor in tensors:
            if isinstance(tensor, Tensor) and (value := self.memory.get(tensor)):
                self.made_input |= value.origin.arguments

    def _start(self, features: Any, sites: Sites) -> None:
        if not (
            isinstance(features, Tensor) and features.ndim == 2 and features.is_floating_point()
        ):
            raise ValueError("export: the input's features must be a real [sites, channels] tensor")
        sites.is_input = True
        # An argument with as many rows is taken to have one for each site.
        for own in {step.sites for step in self.graph.steps}:
            if own.is_argument and own.count == sites.count:
                self.graph.move(own, sites)
        earlier = self.memory.get(features)
        if not (isinstance(earlier, Rows) and earlier.step.op == "input_rows" and earlier.is_whole):
            self.input = self._add_rows("features", features, sites, None)
            return
        # It is an argument, so what the model has made of that depends on the input too.
        self.input, self.given["features"] = earlier.step, features.detach().clone()
        self.input.fields["input"] = "features"
        names = self.input.origin.arguments
        for step in self.graph.steps:
            step.origin |= Origin(has_input=bool(names & step.origin.arguments))


def _as_coords(value: Value, argument: Step, sites: Sites) -> Value:
    """For the views and copies of an argument that has turned out to be the coordinates."""
    if not isinstance(value, Rows) or value.step is not argument:
        return value
    if value.is_whole and value.columns.ndim == 2:
        return sites
    if value.columns.tolist() == [0]:
        return BatchColumn(sites)
    return Unknown("arithmetic on coordinates", value.origin)

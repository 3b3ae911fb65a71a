"""What the drop-ins tell an export, since their sites are no tensors that PyTorch's ops show."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._export.numbers import SITES, Traced, traced_size
from skerry.torch._export.record import Record
from skerry.torch._export.row_ops import affine, matrix
from skerry.torch._export.values import (
    Dense,
    Link,
    Operand,
    Result,
    Rows,
    Sites,
    Step,
    Unknown,
    UnrecordableError,
)
from skerry.torch._export.windows import Slide, check_sites, new_sites, window_fields
from skerry.torch._handle import handle_of
from skerry.torch._sites import SiteSet


class Layers:
    def __init__(self, record: Record) -> None:
        self._record, self._graph = record, record.graph
        self._memory, self._windows = record.memory, record.windows
        self.note_sparse, self.note_field = record.note_sparse, record.note_field

    def note_pairs(self, x: Any, book: sk.Rulebook, out: Any, sliding: Any, inverse: bool) -> None:
        """For a layer of spconv's, whose coordinates are tensors that the model may change."""
        self.note_sparse(x.features, x.indices, x.spatial_shape)
        kind = "submanifold" if sliding.subm else "transposed" if sliding.transposed else "regular"
        window = window_fields(kind, *sliding[:5])
        self._windows.note_slide(book, Slide(window, inverse, x.spatial_shape, out.spatial_shape))
        sites, handle = self._memory.get(x.indices), handle_of("export", "book", book, sk.Rulebook)
        try:
            if isinstance(sites, Sites):
                self._memory.add(out.indices, self._windows.through(sites, handle).onto)
                return
        except UnrecordableError as error:
            sites = self._record.unknown("a sparse layer", str(error))
        if not isinstance(sites, Unknown):
            sites = self._record.unknown("a sparse layer", "its coordinates are not the input's")
        self._memory.add_unknown(out.indices, sites)
        # Only the op that follows is affected, and it finds the rulebook by this tensor.
        self._memory.spoil(handle, sites)

    def note_sum(self, terms: Sequence[Any], out: Any) -> None:
        values = [self.value_of_sparse(term) for term in terms]
        total = next((v for v in values if isinstance(v, Unknown)), self._record.branch)
        if total is not None:
            self._memory.add(out.features, total)
            return self._memory.add(out.indices, total)
        steps = [matrix(self._graph, term) for term in values]
        sites = self._windows.union([step.sites for step in steps], out.indices)
        self._memory.add(
            out.features, Rows.of(self._graph.add("sparse_add", sites, *steps, sites=sites))
        )
        self._memory.add(out.indices, sites)

    def value_of_sparse(self, x: Any) -> Rows | Unknown:
        """`x` is a sparse tensor of any drop-in."""
        has_edge = not hasattr(x, "_parts")
        given, coords = (x.features, x.indices) if has_edge else x._parts()
        features = self._memory.get(given)
        for value in (features, self._memory.get(coords) if has_edge else None):
            if isinstance(value, Unknown):
                return value
        try:
            if not (isinstance(features, Rows) and features.columns.ndim == 2):
                raise UnrecordableError("its features do not come from the input's")
            if has_edge:
                check_sites(features.step.sites, coords, x.spatial_shape)
            else:
                self._windows.check_set(features.step.sites, coords.lineage)
        except UnrecordableError as error:
            return self._record.unknown("a sparse tensor", str(error))
        return features

    def note_input(self, features: Tensor, sites: SiteSet, *sources: Tensor) -> None:
        """The first sparse tensor is the input. `sources` are the tensors that it was made of."""
        if self._record.input is None:
            self._record.note_sources(*sources)
            self._record.note_sparse(features, sites.coords, [0] * sites.axes)
            self._windows.sets[sites.lineage] = self._record.sites

    def note_coords(self, coords: Tensor, sites: SiteSet) -> None:
        self._record.is_batch_first &= torch.equal(coords.to(sites.coords), sites.coords)
        try:
            self._memory.add(coords, self._windows.sites_for(sites.lineage))
        except UnrecordableError as error:
            self._memory.add(coords, self._record.unknown("coordinates", str(error)))

    def traced_count(self, count: int) -> Any:
        return traced_size(count, SITES)

    def note_listed(self, book: sk.Rulebook, source: SiteSet, onto: SiteSet, window: Any) -> None:
        """Without a window, the rulebook pairs each row with itself."""
        self._windows.note_listed(book, source.lineage, onto.lineage, window)

    def note_global_pool(self, features: Tensor, result: Tensor, pooling: str) -> None:
        def pool(source: Step) -> Rows:
            if not source.sites.shape:
                raise UnrecordableError("it pools points, and not their sites")
            onto = self._windows.batches(len(result))
            return self._pooled(source, Link("batch_index", [source.sites, onto]), onto, pooling)

        self.note_step("a global pool", features, result, pool)

    def note_field_pool(self, field: Any, result: Tensor, batches: SiteSet, pooling: str) -> None:
        """It pools the points of each cell, and then the cells of each batch item."""

        def pool(source: Step) -> Rows:
            points = self._points_of(field, source.sites)
            link = Link("field_sites", [points], {"stride": [1] * batches.axes}, 3)
            cells = Sites(link, source.sites.count, (0,) * batches.axes)
            self._windows.note_root(cells)
            onto = self._windows.sets[batches.lineage] = self._windows.batches(len(result))
            graph, items = self._graph, Link("batch_index", [cells, onto])

            def twice(step: Step) -> Step:
                first = "max" if pooling == "max" else "sum"
                in_cells = self._pooled(step, Result(link, 1), cells, first).step
                return self._pooled(in_cells, items, onto, pooling).step

            if pooling != "mean":
                return Rows.of(twice(source))
            ones = affine(graph, Rows(points, Rows.of(points).columns[:, :1]), 0, 1)
            return Rows.of(graph.add("divide", twice(source), twice(ones.step)))

        self.note_step("a global pool", field.F, result, pool)

    def note_broadcast(self, features: Tensor, result: Tensor, onto: SiteSet) -> None:
        def broadcast(source: Step) -> Rows:
            if source.sites.link.op not in ("batch_sites", "input_length"):
                raise UnrecordableError("its rows come from no global pool, and no argument")
            sites = self._windows.sites_for(onto.lineage)
            return self._graph.take(
                Rows.of(source), Link("batch_index", [sites, source.sites]), sites
            )

        self.note_step("a broadcast", features, result, broadcast)

    def note_dense(
        self, x: Any, result: Tensor, shape: Any, origin: Any, stride: list[int]
    ) -> None:
        """For MinkowskiEngine's `dense`."""

        def spread(source: Step) -> Dense:
            self._windows.check_set(source.sites, x._sites.lineage)
            if shape is None:
                raise UnrecordableError("its size follows the coordinates: give it a shape")
            is_traced = any(isinstance(size, Traced) for size in shape[2:])
            if is_traced or (origin is not None and self._memory.get(origin)):
                raise UnrecordableError("its shape or min_coordinate depends on the call")
            box = {"shape": [*result.shape[2:]], "stride": stride}
            box |= {} if origin is None else {"origin": origin.flatten().tolist()}
            return self._record.dense(source, box, len(result), True)

        self.note_step("SparseTensor.dense", x.F, result, spread)

    def note_merge(
        self, field: Any, result: Tensor, sites: SiteSet, stride: list[int], pooling: str | None
    ) -> None:
        """For `TensorField.sparse`. Without a pooling each site takes its first point."""

        def merge(source: Step) -> Rows:
            link = Link(
                "field_sites", [self._points_of(field, source.sites)], {"stride": stride}, 3
            )
            onto = self._windows.sets[sites.lineage] = new_sites(link, len(sites), [0] * sites.axes)
            self._windows.note_root(onto)
            if pooling is None:
                return self._graph.take(Rows.of(source), Result(link, 2), onto)
            return self._pooled(source, Result(link, 1), onto, pooling)

        self.note_step("TensorField.sparse", field.F, result, merge)

    def note_slice(self, x: Any, field: Any, result: Tensor) -> None:
        def spread(source: Step) -> Rows:
            self._windows.check_set(source.sites, x._sites.lineage)
            points, link = self._points_of(field, self._record.sites), source.sites.link
            if not all(x.tensor_stride):
                raise UnrecordableError("its sites are those of a global pool")
            index: Operand = Link("find_cells", [points, source.sites], {"stride": x.tensor_stride})
            if link.op == "field_sites":
                index = Result(link, 1)
            return self._graph.take(Rows.of(source), index, points.sites)

        self.note_step("slice", x.F, result, spread)

    def _points_of(self, field: Any, rows: Sites) -> Step:
        points = self._memory.get(field._points)
        if not isinstance(points, Rows) or points.step is not self._record.points:
            raise UnrecordableError("its field is not the input")
        if rows is not points.step.sites:
            raise UnrecordableError("its features are not those of the field's points")
        return points.step

    def _pooled(self, source: Step, index: Operand, onto: Sites, pooling: str) -> Rows:
        return Rows.of(self._graph.add("pool_rows", source, index, sites=onto, pooling=pooling))

    def note_unrecordable(self, what: str, *results: Tensor) -> None:
        if self._record.input is not None:
            for result in results:
                self._memory.add(result, self._record.unknown(what, "a network has no such step"))

    def note_step(
        self, what: str, features: Tensor, result: Tensor, make: Callable[[Step], Rows | Dense]
    ) -> None:
        value = self._record.branch or self._memory.get(features)
        try:
            if not isinstance(value, Unknown):
                value = make(matrix(self._graph, value))
        except UnrecordableError as error:
            value = self._record.unknown(what, str(error))
        self._memory.add(result, value)

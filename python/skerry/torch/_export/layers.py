"""What the drop-ins tell an export, since their sites are no tensors that PyTorch's ops show."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor

import skerry as sk
from skerry.torch._export.row_ops import matrix
from skerry.torch._export.sparse_ops import check_sites
from skerry.torch._export.values import Rows, Sites, Step, Unknown, UnrecordableError
from skerry.torch._handle import handle_of
from skerry.torch._sites import SiteSet

if TYPE_CHECKING:
    from skerry.torch._export.recorder import Recorder


class Layers:
    def __init__(self, recorder: "Recorder") -> None:
        self._recorder, self._memory, self._rules = recorder, recorder.memory, recorder.sparse

    def note_sparse(self, features: Any, coords: Any, shape: Any) -> None:
        self._recorder.note_sparse(features, coords, shape)

    def note_pairs(self, x: Any, book: sk.Rulebook, out: Any) -> None:
        """For a layer of spconv's, whose coordinates are tensors that the model may change."""
        self.note_sparse(x.features, x.indices, x.spatial_shape)
        sites = self._memory.get(x.indices)
        try:
            if isinstance(sites, Sites):
                self._memory.add(out.indices, self._rules.through(sites, book)[1])
                return
        except UnrecordableError as error:
            sites = self._recorder.unknown("a sparse layer", str(error))
        if not isinstance(sites, Unknown):
            sites = self._recorder.unknown("a constant as coordinates")
        self._memory.add_unknown(out.indices, sites)
        # Only the op that follows is affected, and it finds the rulebook by this tensor.
        self._memory.spoil(handle_of("export", "book", book, sk.Rulebook), sites)

    def note_sum(self, terms: Sequence[Any], out: Any) -> None:
        values = [self.value_of_sparse(term) for term in terms]
        unknown = next((v for v in values if isinstance(v, Unknown)), self._recorder.branch)
        total = unknown or self._rules.add(values, out.indices)
        self._memory.add(out.features, total)
        self._memory.add(out.indices, total.step.sites if isinstance(total, Rows) else total)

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
                self._rules.check_set(features.step.sites, coords.lineage)
        except UnrecordableError as error:
            return self._recorder.unknown("a sparse tensor", str(error))
        return features

    def note_input(self, features: Tensor, sites: SiteSet) -> None:
        """The first sparse tensor is the input."""
        if self._recorder.input is None:
            self._recorder.note_sparse(features, sites.coords, [0] * sites.axes)
            self._rules.sets[sites.lineage] = self._recorder.graph.steps[0].sites

    def note_coords(self, coords: Tensor, sites: SiteSet) -> None:
        try:
            self._memory.add(coords, self._rules.sites_for(sites.lineage))
        except UnrecordableError as error:
            self._memory.add(coords, self._recorder.unknown("coordinates", str(error)))

    def note_listed(self, book: sk.Rulebook, source: SiteSet, onto: SiteSet, window: Any) -> None:
        """Without a window, the rulebook pairs each row with itself."""
        number = int(handle_of("export", "book", book, sk.Rulebook)[0])
        self._rules.listed[number] = source.lineage, onto.lineage, window

    def note_global_pool(self, features: Tensor, result: Tensor, pooling: str) -> None:
        def pool(source: Step) -> Step:
            sites = self._rules.batches(len(result))
            return self._recorder.graph.add("global_pool", source, sites=sites, pooling=pooling)

        self._note_step("a global pool", features, result, pool)

    def note_broadcast(self, features: Tensor, result: Tensor, onto: SiteSet) -> None:
        def broadcast(source: Step) -> Step:
            sites = self._rules.sites_for(onto.lineage)
            return self._recorder.graph.add("broadcast", source, sites=sites, onto=sites)

        self._note_step("a broadcast", features, result, broadcast)

    def note_unrecordable(self, what: str, *results: Tensor) -> None:
        if self._recorder.input is not None:
            for result in results:
                self._memory.add(result, self._recorder.unknown(what, "a network has no such step"))

    def _note_step(
        self, what: str, features: Tensor, result: Tensor, make: Callable[[Step], Step]
    ) -> None:
        value = self._recorder.branch or self._memory.get(features)
        try:
            if not isinstance(value, Unknown):
                value = Rows.of(make(matrix(self._recorder.graph, value)))
        except UnrecordableError as error:
            value = self._recorder.unknown(what, str(error))
        self._memory.add(result, value)

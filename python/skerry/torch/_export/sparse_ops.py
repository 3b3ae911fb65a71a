"""The steps for Skerry's own ops. A rulebook is recognised by its coordinates."""

from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._bridge import to_torch
from skerry.torch._export.graph import Graph
from skerry.torch._export.row_ops import Rule, constant, matrix
from skerry.torch._export.values import Dense, Rows, Sites, Step, UnrecordableError, Window
from skerry.torch._handle import plan_of
from skerry.torch._sites import Lineage


def check_sites(sites: Sites, coords: Tensor, shape: Any) -> None:
    if tuple(shape) != sites.shape:
        raise UnrecordableError(f"its grid is {tuple(shape)}, and its features' is {sites.shape}")
    if not torch.equal(coords.to(sites.coords), sites.coords):
        raise UnrecordableError("its coordinates are not those that its features came with")


def sites_of(coords: Any, shape: Any, *origin: Any) -> Sites:
    given = coords if isinstance(coords, Tensor) else to_torch(coords)
    if len(given) == 0:
        # Models skip layers when there are no rows, so the record would lack them.
        raise ValueError("export: the example must have sites, and some at every level")
    return Sites(given.to(torch.int64, copy=True), tuple(map(int, shape)), *origin)


class SparseRules:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._known: dict[Any, Sites] = {}
        self.sets: dict[Lineage, Sites] = {}
        self.listed: dict[int, tuple[Lineage, Lineage, Window | None]] = {}  # By handle.
        self.by_name: dict[str, Rule] = {
            "sparse_conv": self._convolve,
            "sparse_max_pool": self._max_pool,
            "sparse_sum_pool": self._sum_pool,
            "sparse_to_dense": self._to_dense,
        }

    def sites_for(self, lineage: Lineage) -> Sites:
        if lineage not in self.sets:
            if not lineage.sources:
                raise UnrecordableError("its sites are not the input's, nor a layer's on those")
            sources = [self.sites_for(source) for source in lineage.sources]
            if lineage.rule.get("scale") == 0:
                return self.batches(lineage.count)
            own = Sites(
                torch.empty(lineage.count, 0), sources[0].shape, derivation=(sources, lineage.rule)
            )
            self.sets[lineage] = own
        return self.sets[lineage]

    def check_set(self, sites: Sites, lineage: Lineage) -> None:
        if self.sites_for(lineage) is not sites:
            raise UnrecordableError("its coordinates are not those that its features came with")

    def batches(self, count: int) -> Sites:
        shape = tuple(min(size, 1) for size in self._graph.steps[0].sites.shape)
        return self._known.setdefault("batches", Sites(torch.empty(count, 0), shape))

    def _window(self, sites: Sites, handle: Tensor) -> tuple[Window | None, Sites, bool]:
        if int(handle[0]) not in self.listed:
            return self.through(sites, plan_of(handle, sk.Rulebook))
        source, onto, window = self.listed[int(handle[0])]
        self.check_set(sites, source)
        own = self.sites_for(onto)
        if window and own is not sites:
            if own is self._known.get("batches"):
                raise UnrecordableError("a window cannot end on the sites of a global pool")
            window = {**window, "onto": own}
        return window, own, False

    def through(self, sites: Sites, book: sk.Rulebook) -> tuple[Window, Sites, bool]:
        """The window, the outputs' sites, and whether the kernel is mirrored."""
        check_sites(sites, to_torch(book.in_coords), book.in_shape)
        _, kind, _, _, kernel, stride, padding, dilation, extra, inverted = book.__getstate__()
        window = {"kind": kind, "kernel": kernel, "dilation": dilation}
        if kind == "submanifold":
            return window, sites, inverted
        window |= {"stride": stride, "padding": padding}
        if kind == "transposed":
            window["output_padding"] = extra
        if inverted:
            if sites.source is None or sites.window != window:
                raise UnrecordableError("its features' sites are not from the layer that it undoes")
            check_sites(sites.source, to_torch(book.out_coords), book.out_shape)
            return {"kind": "inverse"}, sites.source, False
        key = (sites, str(window))
        if key not in self._known:
            self._known[key] = sites_of(book.out_coords, book.out_shape, sites, window)
        return window, self._known[key], False

    def add(self, terms: list[Any], coords: Tensor) -> Rows:
        steps = [matrix(self._graph, term) for term in terms]
        key = frozenset(step.sites for step in steps)
        sites = self._known.setdefault(key, sites_of(coords, steps[0].sites.shape))
        return Rows.of(self._graph.add("sparse_add", *steps, sites=sites))

    def _convolve(
        self, graph: Graph, x: Rows, weight: Tensor, handle: Tensor, bias: Any, groups: int = 1
    ) -> Rows:
        source, weight, bias = matrix(graph, x), constant(weight), constant(bias)
        window, sites, is_mirrored = self._window(source.sites, handle)
        if is_mirrored:
            weight = weight.flip(list(range(len(sites.shape))))
        depth, channels = weight.shape[-2:]

        def add(op: str, step: Step, weight: Tensor, bias: Tensor | None) -> Step:
            fields = {"window": window, "weight": weight, "bias": bias}
            return graph.add(op, step, sites=sites, channels=weight.shape[-1], **fields)

        if window is None:
            return Rows.of(add("linear", source, weight[0], bias))
        if groups == 1 or (depth == 1 and groups == channels):
            return Rows.of(add("conv" if groups == 1 else "depthwise", source, weight, bias))
        columns = Rows.of(source).columns.chunk(groups, 1)
        biases = [None] * groups if bias is None else bias.chunk(groups)
        parts = [
            add("conv", graph.gather(Rows(source, own)), part, part_bias)
            for own, part, part_bias in zip(columns, weight.chunk(groups, -1), biases, strict=True)
        ]
        return Rows.of(graph.add("concat", *parts, channels=channels))

    def _pool(self, op: str, x: Rows, handle: Tensor) -> Rows:
        source = matrix(self._graph, x)
        window, sites, _ = self._window(source.sites, handle)
        return Rows.of(self._graph.add(op, source, sites=sites, window=window))

    def _max_pool(self, graph: Graph, x: Rows, handle: Tensor) -> Rows:
        return self._pool("max_pool", x, handle)

    def _sum_pool(self, graph: Graph, x: Rows, handle: Tensor, averages: bool) -> Rows:
        return self._pool("avg_pool" if averages else "sum_pool", x, handle)

    def _to_dense(
        self, graph: Graph, x: Rows, coords: Any, shape: list[int], batch_size: int, first: bool
    ) -> Dense:
        source = matrix(graph, x)
        if not any(source.sites.shape):
            raise UnrecordableError("a grid without an edge has no dense form")
        check_sites(source.sites, coords.coords if isinstance(coords, Sites) else coords, shape)
        sizes = {"batch": batch_size} | {f"axis{i}": size for i, size in enumerate(shape)}
        axes: list[list[int | str]] = [[name] for name in sizes]
        axes.insert(1 if first else len(axes), [source.channels])
        return Dense(graph.add("dense", source, channels_first=first), axes, sizes)

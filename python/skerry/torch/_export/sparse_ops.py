"""The steps for Skerry's own ops. A rulebook is recognised by its coordinates."""

from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._bridge import to_torch
from skerry.torch._export.graph import Graph
from skerry.torch._export.row_ops import Rule, constant, matrix
from skerry.torch._export.values import Dense, Rows, Sites, UnrecordableError, Window
from skerry.torch._handle import plan_of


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
        self.by_name: dict[str, Rule] = {
            "sparse_conv": self._convolve,
            "sparse_max_pool": self._max_pool,
            "sparse_to_dense": self._to_dense,
        }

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

    def _convolve(self, graph: Graph, x: Rows, weight: Tensor, handle: Tensor, bias: Any) -> Rows:
        source = matrix(graph, x)
        window, sites, is_mirrored = self.through(source.sites, plan_of(handle, sk.Rulebook))
        if is_mirrored:
            weight = constant(weight).flip(list(range(len(sites.shape))))
        fields = {"window": window, "weight": constant(weight), "bias": constant(bias)}
        return Rows.of(graph.add("conv", source, sites=sites, channels=weight.shape[-1], **fields))

    def _max_pool(self, graph: Graph, x: Rows, handle: Tensor) -> Rows:
        source = matrix(graph, x)
        window, sites, _ = self.through(source.sites, plan_of(handle, sk.Rulebook))
        return Rows.of(graph.add("max_pool", source, sites=sites, window=window))

    def _to_dense(
        self, graph: Graph, x: Rows, coords: Any, shape: list[int], batch_size: int, first: bool
    ) -> Dense:
        source = matrix(graph, x)
        check_sites(source.sites, coords.coords if isinstance(coords, Sites) else coords, shape)
        sizes = {"batch": batch_size} | {f"axis{i}": size for i, size in enumerate(shape)}
        axes: list[list[int | str]] = [[name] for name in sizes]
        axes.insert(1 if first else len(axes), [source.channels])
        return Dense(graph.add("dense", source, channels_first=first), axes, sizes)

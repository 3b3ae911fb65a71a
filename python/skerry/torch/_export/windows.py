"""From the example's rulebooks and sets of sites to the steps that make them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._bridge import to_torch
from skerry.torch._export.values import Fields, Link, Sites, UnrecordableError
from skerry.torch._handle import handle_of, plan_of
from skerry.torch._sites import Lineage


class Slide(NamedTuple):
    """A window on a grid with an edge, as the model means it."""

    window: Fields
    is_inverse: bool
    in_shape: Any
    out_shape: Any


class Paired(NamedTuple):
    pairs: Link | None  # None pairs each row with itself.
    onto: Sites
    kernel: tuple[int, ...]
    is_mirrored: bool = False


def window_fields(
    kind: str, kernel: Any, stride: Any, padding: Any, dilation: Any, extra: Any
) -> Fields:
    window = {"kind": kind, "kernel": [*kernel], "dilation": [*dilation]}
    if kind != "submanifold":
        window |= {"stride": [*stride], "padding": [*padding]}
    return window | ({"output_padding": [*extra]} if kind == "transposed" else {})


def check_sites(sites: Sites, coords: Tensor, shape: Any) -> None:
    if tuple(shape) != sites.shape:
        raise UnrecordableError(f"its grid is {tuple(shape)}, and its features' is {sites.shape}")
    if sites.coords is None or not torch.equal(coords.to(sites.coords), sites.coords):
        raise UnrecordableError("its coordinates are not those that its features came with")


def new_sites(link: Link, count: int, shape: Any, coords: Tensor | None = None) -> Sites:
    if count == 0:
        # Models skip layers when there are no rows, so the record would lack them.
        raise ValueError("export: the example must have sites, and some at every level")
    return Sites(link, count, tuple(shape), None if coords is None else coords.long().clone())


def _number_of(book: sk.Rulebook) -> int:
    return int(handle_of("export", "book", book, sk.Rulebook)[0])


class Windows:
    def __init__(self) -> None:
        self.sets: dict[Lineage, Sites] = {}
        self._known: dict[Any, Sites] = {}
        self._listed: dict[int, tuple[Lineage, Lineage, Fields | None]] = {}
        self._slides: dict[int, Slide] = {}

    def note_root(self, sites: Sites) -> None:
        """For the input's sites, or those of its points."""
        self._known.setdefault("root", sites)

    def note_listed(self, book: sk.Rulebook, source: Lineage, onto: Lineage, window: Any) -> None:
        self._listed[_number_of(book)] = source, onto, window

    def note_slide(self, book: sk.Rulebook, slide: Slide) -> None:
        """If sites lie past the edge, the rulebook itself has another form."""
        self._slides[_number_of(book)] = slide

    def sites_for(self, lineage: Lineage) -> Sites:
        if lineage not in self.sets:
            if not lineage.sources:
                raise UnrecordableError("its sites are not the input's, nor a layer's on those")
            sources = [self.sites_for(source) for source in lineage.sources]
            if lineage.rule.get("scale") == 0:
                return self.batches(lineage.count)
            link = Link("derive_sites", [*sources], lineage.rule)
            self.sets[lineage] = Sites(link, lineage.count, sources[0].shape)
        return self.sets[lineage]

    def check_set(self, sites: Sites, lineage: Lineage) -> None:
        if self.sites_for(lineage) is not sites:
            raise UnrecordableError("its coordinates are not those that its features came with")

    def batches(self, count: int) -> Sites:
        """Those of the input, so that pruning cannot take a batch item's row away."""
        if "root" not in self._known:
            raise UnrecordableError("it pools points, and not their sites")
        first = self._known["root"]
        shape = tuple(min(size, 1) for size in first.shape)
        return self._known.setdefault("batches", Sites(Link("batch_sites", [first]), count, shape))

    def union(self, parts: list[Sites], coords: Tensor) -> Sites:
        link = Link("union_sites", [*dict.fromkeys(parts)])
        return self._known.setdefault(
            frozenset(parts), new_sites(link, len(coords), parts[0].shape, coords)
        )

    def within(self, sites: Sites, box: Fields) -> Sites:
        """Sites without an edge, on a grid with one."""
        if not sites.shape:
            raise UnrecordableError("its rows are points, and not their sites")
        link = Link("merge_sites", [sites], box, 2)
        return self._known.setdefault((sites, str(box)), Sites(link, sites.count, (*box["shape"],)))

    def paired(self, sites: Sites, handle: Tensor) -> Paired:
        if int(handle[0]) not in self._listed:
            return self.through(sites, handle)
        source, target, window = self._listed[int(handle[0])]
        self.check_set(sites, source)
        onto = self.sites_for(target)
        if window is None:
            return Paired(None, onto, ())
        if onto is not sites and onto.link.op == "batch_sites":
            raise UnrecordableError("a window cannot end on the sites of a global pool")
        fields, kernel = {key: window[key] for key in ("offsets", "stride")}, len(window["offsets"])
        if window["kind"] == "listed":
            return Paired(Link("listed_pairs", [sites, onto], fields), onto, (kernel,))
        return Paired(
            Link("inverse", [Link("listed_pairs", [onto, sites], fields)]), onto, (kernel,)
        )

    def through(self, sites: Sites, handle: Tensor) -> Paired:
        """For a grid with an edge."""
        book = plan_of(handle, sk.Rulebook)
        slide = self._slides.get(int(handle[0])) or _slide_of(book)
        window, is_inverse, in_shape, out_shape = slide
        check_sites(sites, to_torch(book.in_coords), in_shape)
        kernel, coords = tuple(window["kernel"]), to_torch(book.out_coords)
        if window["kind"] == "submanifold":
            return Paired(Link("window_pairs", [sites], window), sites, kernel, is_inverse)
        if is_inverse:
            fine = next(iter(sites.link.inputs), None)
            if not isinstance(fine, Sites) or sites.link.fields != window:
                raise UnrecordableError("its features' sites are not from the layer that it undoes")
            check_sites(fine, coords, out_shape)
            return Paired(
                Link("inverse", [Link("window_pairs", [fine, sites], window)]), fine, kernel
            )
        if (key := (sites, str(window))) not in self._known:
            link = Link("window_sites", [sites], window)
            self._known[key] = new_sites(link, len(coords), out_shape, coords)
        onto = self._known[key]
        return Paired(Link("window_pairs", [sites, onto], window), onto, kernel)


def _slide_of(book: sk.Rulebook) -> Slide:
    if not book.in_shape:
        raise UnrecordableError("Rulebook.between is recorded only inside the drop-ins")
    _, kind, _, _, *sizes, is_inverse = book.__getstate__()
    return Slide(window_fields(kind, *sizes), is_inverse, book.in_shape, book.out_shape)

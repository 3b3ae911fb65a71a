"""The steps of the layers that turn a detector's maps into boxes."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from skerry.torch._detect.anchors import AnchorDecoder
from skerry.torch._detect.candidates import Picking
from skerry.torch._detect.centers import CenterDecoder
from skerry.torch._detect.layer import BoxLayer, Detections
from skerry.torch._detect.selection import BoxNMS, Selection
from skerry.torch._export.maps import features_of
from skerry.torch._export.record import Record
from skerry.torch._export.row_ops import matrix
from skerry.torch._export.rules import rule_for_function
from skerry.torch._export.values import Link, Result, Rows, Sites, Step, UnrecordableError
from skerry.torch._export.windows import check_sites
from skerry.torch._export.writer import needed_by

_DTYPES = (torch.float32, torch.float32, torch.int64, torch.int64)  # Of `Detections`.


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _head_step(record: Record, values: Any) -> Step:
    """For a dense map, a sparse tensor or its features."""
    if isinstance(values, Tensor) and values.ndim == 4:
        return features_of(record, values)
    step = matrix(record.graph, record.memory.get(getattr(values, "features", values)))
    if not isinstance(values, Tensor):
        sites = record.memory.get(values.indices)
        if not isinstance(sites, Sites):
            raise UnrecordableError(getattr(sites, "cause", "its coordinates are constants"))
        check_sites(step.sites, values.indices, values.spatial_shape)
    return step


class _Candidates:
    """The step that picks from a head's scores, and its results."""

    def __init__(
        self, record: Record, scores: Step, picking: Picking, anchors: int, labels: list[int]
    ) -> None:
        self._record = record
        fields = _given(dataclasses.asdict(picking)) | {"anchors": anchors, "labels": labels}
        link = Link("candidates", [scores], fields, results=7)
        self._cells = Sites(link, 0, scores.sites.shape, is_picked=True)
        self.list = Sites(link, 0, is_picked=True)
        self.index = Result(link, 2)
        self.scores, self.labels, self.items, self.anchors = (
            record.graph.result(link, number, self.list, 1, dtype)
            for number, dtype in enumerate([*_DTYPES[1:], torch.int64], 3)
        )

    def read(self, values: Any) -> Step:
        step = _head_step(self._record, values)
        return self._record.graph.add("rows_at", step, self._cells, sites=self._cells)

    def add(self, op: str, *inputs: Step, channels: int, **fields: Any) -> Step:
        """A step that gives float32 for each candidate."""
        return self._record.graph.add(
            op,
            self.index,
            *inputs,
            sites=self.list,
            channels=channels,
            gives=torch.float32,
            **fields,
        )


def _decode_anchors(
    record: Record, layer: AnchorDecoder, scores: Any, codes: Any, directions: Any
) -> list[Step]:
    step, count = _head_step(record, scores), len(layer.anchors)
    chosen = _Candidates(
        record, step, layer.picking, count, layer.labels_for(step.channels) * count
    )
    heads = [chosen.read(own) for own in (codes, directions) if own is not None]
    anchors = layer.anchors_for(heads[0].channels)
    boxes = chosen.add(
        "decode_anchors",
        chosen.anchors,
        *heads,
        channels=len(anchors[0]),
        anchors=[number for anchor in anchors for number in anchor],
        cell_size=layer.cell_size,
        coder=layer.coder,
        direction_offset=layer.direction_offset,
        direction_limit_offset=layer.direction_limit_offset,
    )
    return [boxes, chosen.scores, chosen.labels, chosen.items]


def _decode_centers(record: Record, layer: CenterDecoder, heatmap: Any, *maps: Any) -> list[Step]:
    step = _head_step(record, heatmap)
    chosen = _Candidates(
        record, step, layer.picking, step.channels, layer.labels_for(step.channels)
    )
    *parts, iou = maps
    heads = [chosen.read(own) for own in parts if own is not None]
    codes = record.graph.add("concat", *heads, channels=sum(head.channels for head in heads))
    boxes = chosen.add(
        "decode_centers",
        codes,
        channels=codes.channels - 1,
        cell_size=layer.cell_size,
        origin=layer.origin,
        sine_first=layer.sine_first,
        log_sizes=layer.log_sizes,
    )
    scores = chosen.scores
    if iou is not None:
        inputs = chosen.read(iou), scores, chosen.labels
        scores = chosen.add("rectify_scores", *inputs, channels=1, weights=layer.iou_weights)
    return [boxes, scores, chosen.labels, chosen.items]


def _columns_of(record: Record, layer: Selection, parts: tuple[Detections, ...]) -> list[Step]:
    steps = []
    for part in parts:
        for tensor, dtype in zip(part, _DTYPES, strict=True):
            rows = record.memory.get(tensor)
            if not (isinstance(rows, Rows) and rows.is_whole and rows.step.dtype == dtype):
                raise UnrecordableError("its detections must be as another box layer gave them")
            steps.append(rows.step)
    for step in needed_by(steps):
        if step.op == "candidates":  # The example need not have a box of every label.
            layer.check_label(max(step.fields["labels"]))
    return steps


@rule_for_function("skerry.torch._detect.layer.BoxLayer.run")
def _record_layer(record: Record, out: Detections, layer: BoxLayer, *arguments: Any) -> list[Rows]:
    if isinstance(layer, AnchorDecoder):
        link = Link("select_boxes", [*_decode_anchors(record, layer, *arguments)], {}, 5)
    elif isinstance(layer, CenterDecoder):
        fields = _given(layer.within.fields)
        link = Link("select_boxes", [*_decode_centers(record, layer, *arguments)], fields, 5)
    else:
        assert isinstance(layer, Selection)
        op = "nms" if isinstance(layer, BoxNMS) else "select_boxes"
        link = Link(op, [*_columns_of(record, layer, arguments)], _given(layer.fields), 5)
    found = Sites(link, len(out.boxes), is_picked=True)
    shapes = [(1, *tensor.shape[1:]) for tensor in out]
    return [
        Rows.of(record.graph.result(link, number, found, shape[-1], dtype), shape)
        for number, (shape, dtype) in enumerate(zip(shapes, _DTYPES, strict=True), 1)
    ]

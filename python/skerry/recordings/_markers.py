"""Boxes as the `MarkerArray` that RViz and Foxglove draw."""

import colorsys
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from skerry.recordings._messages import Codec

MARKERS = "visualization_msgs/MarkerArray"
_MARKER = "visualization_msgs/Marker"
_CUBE, _TEXT = 1, 9
_ADD, _DELETE_ALL = 0, 3
_TEXT_HEIGHT = 0.5  # Metres.
_GOLDEN_TURN = 0.381966  # Keeps the hues of any number of classes apart.


def markers_of(
    codec: Codec, header: Any, boxes: Any, scores: Any, labels: Any, classes: Sequence[str]
) -> Any:
    """One that clears the last cloud's, and then a cube and a caption for each box."""
    blank = _blank_fields(codec) | {"header": header}

    def marker(
        place: Sequence[float], heading: float, size: Sequence[float], colour: Any, **fields: Any
    ) -> Any:
        turn = 0.0, 0.0, math.sin(heading / 2), math.cos(heading / 2)
        pose = (
            codec.new("geometry_msgs/Point", *place),
            codec.new("geometry_msgs/Quaternion", *turn),
        )
        fields["pose"] = codec.new("geometry_msgs/Pose", *pose)
        fields["scale"] = codec.new("geometry_msgs/Vector3", *size)
        fields["color"] = codec.new("std_msgs/ColorRGBA", *colour)
        return codec.new(_MARKER, **(blank | fields))

    markers = [marker((0, 0, 0), 0, (0, 0, 0), (0, 0, 0, 0), action=_DELETE_ALL)]
    found = zip(boxes.tolist(), scores.tolist(), labels.tolist(), strict=True)
    for number, (box, score, label) in enumerate(found):
        name = classes[label] if 0 <= label < len(classes) and classes[label] else f"class {label}"
        colour = colorsys.hsv_to_rgb(label * _GOLDEN_TURN % 1, 0.8, 1)
        cube = {"type": _CUBE, "ns": name, "id": number}
        markers.append(marker(box[:3], box[6], box[3:6], (*colour, 0.5), **cube))
        above = box[0], box[1], box[2] + (box[5] + _TEXT_HEIGHT) / 2
        caption = {
            "type": _TEXT,
            "ns": f"{name}/score",
            "id": number,
            "text": f"{name} {score:.2f}",
        }
        markers.append(marker(above, 0, (0, 0, _TEXT_HEIGHT), (*colour, 1), **caption))
    return codec.new(MARKERS, markers)


def _blank_fields(codec: Codec) -> dict[str, Any]:
    fields: dict[str, Any] = {"ns": "", "id": 0, "type": 0, "action": _ADD, "frame_locked": False}
    fields |= {"points": [], "colors": [], "text": "", "mesh_resource": ""}
    fields["mesh_use_embedded_materials"] = False
    fields["lifetime"] = codec.new("builtin_interfaces/Duration", 0, 0)
    if codec.has_field(_MARKER, "texture"):
        header = codec.new("std_msgs/Header", codec.new("builtin_interfaces/Time", 0, 0), "")
        nothing = np.empty(0, np.uint8)
        fields |= {"texture_resource": "", "uv_coordinates": []}
        fields["texture"] = codec.new("sensor_msgs/CompressedImage", header, "", nothing)
        fields["mesh_file"] = codec.new("visualization_msgs/MeshFile", "", nothing)
    return fields

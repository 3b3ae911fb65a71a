"""From a dataset's config to a network's scan settings."""

import math
from typing import Any

from skerry.convert._source import UnconvertibleError

_HARD, _DYNAMIC = "transform_points_to_voxels", "transform_points_to_voxels_placeholder"
_CROP, _SHUFFLE, _SAMPLE = "mask_points_and_boxes_outside_range", "shuffle_points", "sample_points"


def stop_shuffling(data: Any) -> list[str]:
    """Some configs shuffle at test time too, so that no two runs of the model agree."""
    steps = [step for step in data.DATA_PROCESSOR if step.NAME == _SHUFFLE]
    shuffles = any(step.SHUFFLE_ENABLED["test"] for step in steps)
    for step in steps:
        step.SHUFFLE_ENABLED["test"] = False
    return ["The config shuffles points. The network keeps a full voxel's first points."] * shuffles


def loader_notes(data: Any) -> list[str]:
    """What a dataset does to its files, before the steps that its config lists."""
    columns, notes = data.POINT_FEATURE_ENCODING.src_feature_list, []
    if "timestamp" in columns:
        notes.append(
            "Join the sweeps of a scan yourself, with each one's age in seconds as timestamp."
        )
    if data.get("DATASET") == "WaymoDataset":
        squashed = " and ".join(columns[number] for number in data.get("POINTS_TANH_DIM") or [3])
        notes.append(f"Give the tanh of {squashed}, as OpenPCDet's loader for Waymo does.")
    if data.get("FOV_POINTS_ONLY"):
        notes.append("The model was trained on the points in the camera's view, and gets all.")
    return notes


def scan_settings(data: Any, dataset: Any, is_dynamic: bool) -> dict[str, Any]:
    encoding = data.POINT_FEATURE_ENCODING
    if encoding.encoding_type != "absolute_coordinates_encoding":
        raise UnconvertibleError(encoding.encoding_type, "there is no rule for this encoding")
    if encoding.get("filter_sweeps"):
        raise UnconvertibleError("filter_sweeps", "turn it off, and give only the sweeps to use")
    bounds = [float(value) for value in data.POINT_CLOUD_RANGE]
    axes = ["x", "y", "z"]
    settings = {
        "voxel_size": [float(size) for size in dataset.voxel_size],
        "bounds": bounds,
        "columns": list(encoding.src_feature_list),
        "fields": axes + [name for name in encoding.used_feature_list if name not in axes],
        "classes": list(dataset.class_names),
    }
    for step in data.DATA_PROCESSOR:
        if step.NAME == _CROP:
            settings["crop"] = [*bounds[:2], -math.inf, *bounds[3:5], math.inf]
        elif step.NAME == _HARD and not is_dynamic:
            settings["max_points_per_voxel"] = step.MAX_POINTS_PER_VOXEL
            settings["max_voxels"] = step.MAX_NUMBER_OF_VOXELS["test"]
        elif step.NAME == _SAMPLE and step.NUM_POINTS["test"] != -1:
            raise UnconvertibleError(_SAMPLE, "it is random. NUM_POINTS of -1 turns it off")
        elif step.NAME not in (_HARD, _DYNAMIC, _SHUFFLE, _SAMPLE):
            raise UnconvertibleError(step.NAME, "there is no rule for this step of DATA_PROCESSOR")
    return settings


def refuse_double_flip(config: Any) -> None:
    places = [*config.DATA_CONFIG.DATA_PROCESSOR, config.MODEL.get("DENSE_HEAD") or {}]
    if any(place.get("DOUBLE_FLIP") for place in places):
        raise UnconvertibleError(
            "DOUBLE_FLIP",
            "it averages four runs of the model. Set it to False in DATA_PROCESSOR and in "
            "DENSE_HEAD, which needs no other checkpoint",
        )

"""From a dataset's validation transforms to a network's scan settings."""

import functools
import importlib
from typing import Any
from unittest import mock

import numpy as np
import torch

from skerry.convert._source import Points, UnconvertibleError

_FIELDS = {
    "coord": ["x", "y", "z"],
    "strength": ["intensity"],
    "color": ["red", "green", "blue"],
    "normal": ["nx", "ny", "nz"],
}
_IDLE = ("Copy", "Update", "Add", "ToTensor")  # They leave the points and their fields as they are.


def _validation_set(config: Any) -> Any:
    dataset = config.data.get("val") or {}
    while "transform" not in dataset and dataset.get("datasets"):
        dataset = dataset["datasets"][0]
    if not dataset.get("transform"):
        raise ValueError("it has no data.val.transform, which says how points are prepared")
    return dataset


class Pipeline:
    def __init__(self, config: Any) -> None:
        dataset = _validation_set(config)
        self._steps = [step for step in dataset["transform"] if step["type"] != "Collect"]
        collect: Any = next(
            (step for step in dataset["transform"] if step["type"] == "Collect"), {}
        )
        keys = collect.get("feat_keys") or ()
        self._keys = [keys] if isinstance(keys, str) else [*keys]
        if not self._keys or set(self._keys) - set(_FIELDS):
            raise UnconvertibleError("feat_keys", f"they must be among {', '.join(_FIELDS)}")
        self.fields = [field for key in self._keys for field in _FIELDS[key]]
        self.columns = [*dict.fromkeys(_FIELDS["coord"] + self.fields)]
        self.notes: list[str] = []
        if "Waymo" in dataset["type"] and "strength" in self._keys:
            self.notes.append("Give the tanh of the intensity, as Pointcept prepares it for Waymo.")
        self._units = dict.fromkeys(_FIELDS, 1.0)  # From a scan's values to those of a dataset.
        self._factors = dict.fromkeys(_FIELDS, 1.0)  # From those to the model's.
        self._settings: dict[str, Any] = {}
        for step in self._steps:
            self._read(step)
        if "voxel_size" not in self._settings:
            raise UnconvertibleError("data.val.transform", "it has no GridSample")

    def _read(self, step: Any) -> None:
        name, settings = step["type"], self._settings
        is_sampled, is_moved = "voxel_size" in settings, "centre" in settings
        if name == "GridSample" and not is_sampled:
            settings["voxel_size"] = np.broadcast_to(step.get("grid_size", 0.05), 3).tolist()
        elif name == "PointClip" and not (is_sampled or is_moved or "clip" in settings):
            settings["clip"] = [*step.get("point_cloud_range", (-80, -80, -3, 80, 80, 1))]
        elif name == "CenterShift" and not (is_sampled or is_moved):
            settings["centre"] = "floor" if step.get("apply_z", True) else "middle"
        elif name == "CenterShift" and is_sampled and not step.get("apply_z", True):
            settings["centre_rows"] = True
        elif name == "NormalizeColor":
            self._factors["color"] /= 255
        elif name not in _IDLE:
            raise UnconvertibleError(name, "there is no rule for this transform in this place")

    def fit_units(self, points: Points) -> None:
        """Datasets have intensities up to 1 and colours up to 255. Files may have 16 bits."""
        for key, dataset_limit in (("strength", 1), ("color", 255)):
            if key not in self._keys:
                continue
            highest = self._values(points, key).max()
            limit = next((own for own in (1, 255, 65535) if highest <= own), None)
            names = ", ".join(_FIELDS[key])
            if limit is None:
                raise ValueError(f"its {names} reaches {highest:g}, which is past 65535")
            self._units[key] = dataset_limit / limit
            self.notes.append(f"The network takes {names} from 0 to {limit}, as the example has.")

    def _values(self, points: Points, key: str) -> Points:
        return points[:, [self.columns.index(name) for name in _FIELDS[key]]]

    def scan_settings(self) -> dict[str, Any]:
        scales = (self._units[key] * self._factors[key] for key in self._keys for _ in _FIELDS[key])
        return self._settings | {
            "fields": self.fields,
            "scales": [*scales],
            "axes": "xyz",
            "max_points_per_voxel": 1,
            "from_corner": True,
        }

    def input_for(self, points: Points) -> dict[str, torch.Tensor]:
        """By the project's own transforms. `GridSample` takes each voxel's first point."""
        sample = {
            key: self._values(points, key) * self._units[key] for key in {"coord", *self._keys}
        }
        sample["segment"] = np.zeros(len(points), np.int32)
        transforms = importlib.import_module("pointcept.datasets.transform")
        compose = transforms.Compose(
            [dict(step) for step in self._steps if step["type"] != "ToTensor"]
        )
        with (
            mock.patch.object(np, "argsort", functools.partial(np.argsort, kind="stable")),
            mock.patch.object(np.random, "randint", lambda _, __, size: np.zeros(size, int)),
        ):
            made = compose(sample)
        return {
            "coord": torch.from_numpy(made["coord"]).float(),
            "grid_coord": torch.from_numpy(made["grid_coord"]).long(),
            "feat": torch.from_numpy(np.hstack([made[key] for key in self._keys])).float(),
            "offset": torch.tensor([len(made["coord"])]),
        }

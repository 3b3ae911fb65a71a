"""From a dataset's test pipeline to a network's scan settings."""

import importlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from skerry.convert._source import Points, UnconvertibleError

_SWEEPS = "LoadPointsFromMultiSweeps"
# They leave the points as they are, or only add what is not a point.
_IDLE = ("Pack3DDetInputs", "LoadAnnotations3D")


def _name(step: Any) -> str:
    """That of mmdetection3d's class. A fork's subclass is run, and so the comparison judges it."""
    kinds = [kind for kind in type(step).__mro__ if kind.__module__.startswith("mmdet3d.")]
    return (kinds[0] if kinds else type(step)).__name__


def _test_dataset(config: Any) -> Any:
    loader = config.get("test_dataloader") or config.get("val_dataloader")
    if not loader:
        raise ValueError("it has no test_dataloader, whose pipeline says how points are read")
    dataset = loader.dataset
    while "pipeline" not in dataset:  # Wrappers repeat, balance or join datasets.
        dataset = dataset.dataset if "dataset" in dataset else dataset.datasets[0]
    return dataset


def _column_names(count: int, has_sweeps: bool, is_waymo: bool) -> list[str]:
    """The configs only count them."""
    names = [
        "x",
        "y",
        "z",
        "intensity",
        "elongation" if is_waymo and not has_sweeps else "timestamp",
    ]
    names = names if is_waymo or has_sweeps else names[:4]
    return [names[i] if i < len(names) else f"column{i}" for i in range(count)]


class Pipeline:
    """The steps that read files are replaced by a choice of columns. The others are run."""

    def __init__(self, config: Any) -> None:
        self._engine, self._structures = map(
            importlib.import_module, ("mmengine.dataset", "mmdet3d.structures")
        )
        dataset = _test_dataset(config)
        loader, *steps = self._engine.Compose(dataset.pipeline).transforms
        self._check_loader(loader)
        self.notes: list[str] = []
        self._used = list(loader.use_dim)
        has_sweeps = bool(steps) and _name(steps[0]) == _SWEEPS
        if has_sweeps:
            self._used = [self._used[column] for column in steps.pop(0).use_dim]
            self.notes.append(
                "Join the sweeps of a scan yourself, with each one's age in seconds as timestamp."
            )
        if self._used[:3] != [0, 1, 2]:
            raise UnconvertibleError("use_dim", f"it must start with x, y and z, got {self._used}")
        if any(_name(step) == "PointShuffle" for step in steps):
            self.notes.append(
                "The config shuffles points. The network keeps a full voxel's first points."
            )
        self._steps = [step for step in steps if _name(step) not in ("PointShuffle", _IDLE[1])]
        columns = _column_names(loader.load_dim, has_sweeps, "Waymo" in str(dataset.get("type")))
        classes = (dataset.get("metainfo") or {}).get("classes") or config.get("class_names")
        if not classes:
            raise ValueError("it names no classes, in the dataset's metainfo or as class_names")
        self.settings: dict[str, Any] = {
            "columns": columns,
            "fields": [columns[column] for column in self._used],
            "classes": list(classes),
        }
        if ranges := list(_ranges(self._steps)):
            low, high = np.max(ranges, 0)[:3], np.min(ranges, 0)[3:]
            # The filter leaves out points on its limits, and a network's crop keeps them.
            inward = [
                *np.nextafter(low, np.float32("inf")),
                *np.nextafter(high, -np.float32("inf")),
            ]
            self.settings["crop"] = [float(limit) for limit in inward]

    @staticmethod
    def _check_loader(loader: Any) -> None:
        name = _name(loader)
        if type(loader).__name__ not in ("LoadPointsFromFile", "LoadPointsFromDict"):
            raise UnconvertibleError(type(loader).__name__, "there is no rule for this loader")
        if loader.coord_type != "LIDAR":
            raise UnconvertibleError(name, f"its coord_type is {loader.coord_type}, and not LIDAR")
        for option in ("shift_height", "norm_intensity", "norm_elongation"):
            if getattr(loader, option, False):
                why = f"turn {option} off, and give the network points that have had it applied"
                raise UnconvertibleError(name, why)

    def batch_of(self, points: Points) -> Any:
        box_type, box_mode = self._structures.get_box_type("LiDAR")
        used = self._structures.LiDARPoints(points[:, self._used], points_dim=len(self._used))
        sample = {"points": used, "box_type_3d": box_type, "box_mode_3d": box_mode}
        packed = self._engine.Compose(self._steps)(sample)
        # MultiScaleFlipAug3D gives a list of its one copy, unless a later step packs that.
        return self._engine.pseudo_collate(packed if isinstance(packed, list) else [packed])


def _ranges(steps: list[Any], is_fixed: bool = False) -> Iterator[Any]:
    """Those of the range filters. Within `MultiScaleFlipAug3D`, flips are not drawn but fixed."""
    for step in steps:
        name = _name(step)
        if name == "PointsRangeFilter":
            yield np.asarray(step.pcd_range, np.float32)
        elif name == "MultiScaleFlipAug3D":
            if step.flip or step.pts_scale_ratio != [1.0]:
                raise UnconvertibleError(
                    name,
                    "it runs the model on flipped or scaled copies. Set flip=False and "
                    "pts_scale_ratio=1, which needs no other checkpoint",
                )
            yield from _ranges(step.transforms.transforms, is_fixed=True)
        elif name == "GlobalRotScaleTrans" and is_fixed:
            if any(step.rot_range) or any(step.translation_std):
                raise UnconvertibleError(name, "it moves the points at random")
        elif name not in _IDLE and not (name == "RandomFlip3D" and is_fixed):
            raise UnconvertibleError(name, "there is no rule for this step of the test pipeline")

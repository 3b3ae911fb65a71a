"""mmdetection3d's one-stage detectors on voxels and pillars."""

from skerry.convert._mmdet3d.source import load

__all__ = ["load"]

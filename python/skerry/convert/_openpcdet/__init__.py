"""OpenPCDet's one-stage detectors."""

from skerry.convert._openpcdet.source import load

__all__ = ["load"]

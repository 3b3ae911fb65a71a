"""Pointcept's segmentors, on PTv3, LitePT, OA-CNN and SpUNet."""

from skerry.convert._pointcept.segmentor import convert, is_its_config

__all__ = ["convert", "is_its_config"]

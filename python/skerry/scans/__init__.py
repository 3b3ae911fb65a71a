"""Labels the points of scan files: .bin, .npy, PLY, PCD, LAS and LAZ.

LAS, LAZ and compressed PCD need the extra `skerry[scans]`. `skerry run` is the same from the shell.
"""

from skerry.scans._label import label_file
from skerry.scans._read import read_points
from skerry.scans._tiles import label_points

__all__ = ["label_file", "label_points", "read_points"]

"""Labels the points of scan files, or finds boxes in them. `skerry run` is the same from the shell.

LAS, LAZ and compressed PCD need the extra `skerry[scans]`.
"""

from skerry.scans._detect import detect_file
from skerry.scans._label import label_file
from skerry.scans._read import read_points
from skerry.scans._tiles import label_points

__all__ = ["detect_file", "label_file", "label_points", "read_points"]

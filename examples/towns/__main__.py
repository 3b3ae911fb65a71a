"""Writes the scan that the C++ demos show: `python -m towns lidar/street.i16`, in examples/."""

import sys

from towns import simulate

(simulate(seed=1)[0] * 100).round().astype("<i2").tofile(sys.argv[1])

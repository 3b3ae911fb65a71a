"""Labels the point clouds of ROS 1 bags, ROS 2 bags and MCAP files, or finds boxes in them.

It needs the extra `skerry[recordings]`. `skerry run` is the same from the shell.
"""

from skerry.recordings._read import SUFFIXES, is_recording, read_clouds
from skerry.recordings._run import Summary, run_recording

__all__ = ["SUFFIXES", "Summary", "is_recording", "read_clouds", "run_recording"]

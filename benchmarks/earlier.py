"""Work in a process of its own, so that an earlier release can take turns with this one."""

import ctypes
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import skerry as sk
from harness import Work


def _resident_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return 1024 * int(found[1])


def serve(work: Work) -> None:
    """Runs the work once for each line of input. Prints its time, and the peak of its memory."""
    ctypes.CDLL(None).malloc_trim(0)
    sk.find_device("cpu").pool.trim()
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts anew.
    before = _resident_bytes("VmRSS")
    for _ in sys.stdin:
        start = time.perf_counter()
        work()
        print(time.perf_counter() - start, _resident_bytes("VmHWM") - before, flush=True)


class Process:
    """`package` is a folder with another Skerry in it. `work` names a function of `script`."""

    def __init__(
        self,
        script: str,
        work: str,
        data: Path,
        package: Path | None = None,
        python: Path | None = None,
    ) -> None:
        paths = os.pathsep.join(map(str, filter(None, [package, *([] if python else sys.path)])))
        settings = {"PYTHONPATH": paths, "OMP_NUM_THREADS": str(sk.get_num_threads())}
        self._process = subprocess.Popen(
            [python or sys.executable, script, work, data],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | settings,
        )
        self.peak_bytes = 0

    def run(self) -> float:
        assert self._process.stdout
        time.sleep(0.02)  # Until the other process's threads have stopped spinning.
        print(file=self._process.stdin, flush=True)
        seconds, peak = self._process.stdout.readline().split()
        self.peak_bytes = int(peak)
        return float(seconds)

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

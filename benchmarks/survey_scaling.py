"""`skerry run --survey` on two workers against one, each on one thread, with their peak memory."""

import argparse
import contextlib
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np
import psutil
from numpy.typing import NDArray

from harness import add_data_option, load_points, print_table
from skerry.scans._receipt import digest_of_files

MODEL = Path(__file__).parents[1] / "examples/lidar/street_unet.safetensors"
SPACING = 100  # Metres between copies of the scan.
CORNER = np.array([500_000, 5_500_000, 0])


def write_survey(folder: Path, scan: NDArray[np.float32], points: int, files: int) -> int:
    """Copies of the scan side by side, in files whose borders run through them. Gives the count."""
    copies = max(1, round(points / files / len(scan)))
    rows = max(n for n in range(1, math.isqrt(copies) + 1) if copies % n == 0)
    places = SPACING * np.array([(x, y, 0) for x in range(copies // rows) for y in range(rows)])
    size = SPACING * np.array([copies // rows, rows])
    tile = (scan[:, :3] + places[:, None]).reshape(-1, 3)
    tile[:, :2] %= size
    for number in range(files):
        header = laspy.LasHeader(point_format=6)
        header.scales, header.offsets = [0.001] * 3, CORNER
        las = laspy.LasData(header)
        shift = size * divmod(number, math.ceil(math.sqrt(files)))
        las.x, las.y, las.z = (tile + CORNER + [*shift, 0]).T
        las.intensity = np.tile(65535 * scan[:, 3], copies)
        las.write(folder / f"{number:04}.laz")
    return files * len(tile)


def label(survey: Path, output: Path, workers: int) -> tuple[float, list[float]]:
    """The seconds, and the peak GB of the client and then of each worker."""
    command = [sys.executable, "-m", "skerry", "run", str(MODEL), str(survey), "-o", str(output)]
    command += ["--survey", "--workers", str(workers)]
    threads, peaks = {"SKERRY_NUM_THREADS": str(workers)}, {}  # The workers share them.
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        client = subprocess.Popen(command, env=os.environ | threads, stdout=log, stderr=log)
        head = psutil.Process(client.pid)
        while client.poll() is None:
            with contextlib.suppress(psutil.Error, OSError, IndexError):
                for process in (head, *head.children()):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peaks[process.pid] = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9
            with contextlib.suppress(subprocess.TimeoutExpired):
                client.wait(0.5)
        seconds = time.perf_counter() - start
        if client.returncode != 0:
            log.seek(0)
            raise subprocess.SubprocessError(log.read())
    return seconds, [peaks.pop(client.pid), *sorted(peaks.values())[-workers:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--points", type=float, default=100e6, help="in all (100e6)")
    parser.add_argument("--files", type=int, default=20, help="that share them (20)")
    options = parser.parse_args()
    name, scan = load_points(options.data, "kitti_000000.bin")
    with tempfile.TemporaryDirectory() as scratch:
        (survey := Path(scratch, "survey")).mkdir()
        count = write_survey(survey, scan, int(options.points), options.files)
        runs = {workers: label(survey, Path(scratch, str(workers)), workers) for workers in (1, 2)}
        if len({digest_of_files([Path(scratch, str(workers))]) for workers in runs}) != 1:
            sys.exit("the outputs of one worker and of two differ")
    print_table(
        f"{count:,} points in {options.files} LAZ files, copies of {name}",
        ["Workers", "Seconds", "Speed-up", "Peak GB of each worker", "Of the client"],
        [
            [
                str(workers),
                f"{seconds:.1f}",
                f"{runs[1][0] / seconds:.2f}x",
                ", ".join(f"{peak:.2f}" for peak in peaks[1:]),
                f"{peaks[0]:.2f}",
            ]
            for workers, (seconds, peaks) in runs.items()
        ],
    )


if __name__ == "__main__":
    main()

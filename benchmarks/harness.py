"""Timing in turn, the scans, and tables."""

import argparse
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import skerry as sk
from towns import simulate

Work = Callable[[], object]


def in_turn(works: Mapping[str, Work], rounds: int, wait: Work = lambda: None) -> dict[str, float]:
    """The median seconds of each work. They take turns, so a slow spell falls on all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds + 1):
        for name, work in works.items():
            wait()
            start = time.perf_counter()
            work()
            wait()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def settle(work: Work) -> None:
    """Repeats `work`, for a bounded time, until the tuner has made its choice."""
    deadline = time.perf_counter() + 20
    work()
    while not sk._core.last_tiling()[2] and time.perf_counter() < deadline:
        work()


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, default=Path(), help="a folder with points/*.bin")


def load_points(data: Path, name: str) -> tuple[str, NDArray[np.float32]]:
    """A real scan with its name, or a simulated one if it is absent."""
    path = data / "points" / name
    if path.exists():
        return name, np.fromfile(path, "<f4").reshape(-1, 4)
    points = simulate(seed=0)[0]
    return f"a simulated street ({path} is absent)", np.pad(points, ((0, 0), (0, 1)))


def ms(seconds: float) -> str:
    return f"{1e3 * seconds:.2f}"


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """As Markdown that also reads well in a terminal."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print(f"\n{title}\n")
    for row in (header, ["-" * width for width in widths], *rows):
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(f"| {' | '.join(cells)} |", flush=True)

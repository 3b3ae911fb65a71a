"""Runs `skerry run` in this process, and cuts a street into the files of a survey."""

import contextlib
import io
import sys
from pathlib import Path
from unittest import mock

import numpy as np

from skerry.__main__ import main

STREET_UNET = Path(__file__).parents[2] / "examples/lidar/street_unet.safetensors"


def skerry_run(*arguments, model="model.safetensors"):
    """Its status, and what it said."""
    said, words = io.StringIO(), ["skerry", "run", *map(str, (model, *arguments))]
    with (
        mock.patch.object(sys, "argv", words),
        contextlib.redirect_stdout(said),
        contextlib.redirect_stderr(said),
    ):
        try:
            return main(), said.getvalue()
        except SystemExit as stop:
            return 1, f"{said.getvalue()}{stop.code}"


def quarters(points):
    """Cut through the middle of voxels, where the points are dense."""
    sides = 2 * (points[:, 0] > 3.1) + (points[:, 1] > 0.6)
    return [points[sides == side] for side in range(4)]


def save_all(parts, folder="in"):
    Path(folder).mkdir(exist_ok=True)
    for number, part in enumerate(parts):
        np.save(f"{folder}/{number}.npy", part)


def contents(folder):
    """Hidden files too."""
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}

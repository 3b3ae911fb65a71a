"""A spinning LiDAR on a car's roof."""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

from towns.layout import Ground
from towns.solids import GROUND, Floats, Solid, cast

MAX_RANGE = 80.0


def _pitches(rng: np.random.Generator) -> Floats:
    """Mostly those of a Velodyne HDL-64E, whose upper beams are closer together."""
    if rng.random() < 0.1:
        degrees = np.linspace(rng.uniform(2, 15), -rng.uniform(15, 30), rng.choice([32, 48, 64]))
    else:
        degrees = np.concatenate([np.linspace(2.4, -8.3, 32), np.linspace(-8.8, -24.3, 32)])
    return np.radians(degrees + rng.normal(0, 0.06, len(degrees)))


def _ranges_to(ground: Ground, eye: float, pitches: Floats, yaws: Floats) -> Floats:
    """[yaw, pitch]: a ray lands where the horizon, followed outwards, first rises above it."""
    radii = np.geomspace(2, MAX_RANGE, 160)
    heights = ground.height(np.outer(np.cos(yaws), radii), np.outer(np.sin(yaws), radii))
    slopes, aims = (heights - eye) / radii, np.tan(pitches)
    after = np.array([np.searchsorted(row, aims) for row in np.maximum.accumulate(slopes, 1)])
    lands = (after > 0) & (after < len(radii))
    after = after.clip(1, len(radii) - 1)
    below, above = (np.take_along_axis(slopes, after - back, 1) for back in (1, 0))
    share = (aims - below) / np.maximum(above - below, 1e-9)
    level = radii[after - 1] + share * (radii[after] - radii[after - 1])
    return np.where(lands, level / np.cos(pitches), np.inf)


def scan(
    rng: np.random.Generator, ground: Ground, solids: list[Solid]
) -> tuple[NDArray[np.float32], NDArray[np.uint8], float]:
    """The returns, from the sensor; their classes; and the sensor's z in the street."""
    pitches, steps = _pitches(rng), int(rng.uniform(1700, 2100))
    yaws = np.arange(steps) * 2 * np.pi / steps
    level = np.cos(pitches)
    rays = np.stack(
        [np.outer(np.cos(yaws), level), np.outer(np.sin(yaws), level), [np.sin(pitches)] * steps]
    ).astype(np.float32)
    eye = float(ground.height(np.zeros(1), np.zeros(1))[0]) + rng.uniform(1.6, 1.95)

    # A negative range is a ray that was stopped there, and gave no return.
    ranges = _ranges_to(ground, eye, pitches, yaws)
    x, y, _ = rays * ranges.clip(max=MAX_RANGE)
    grass = ground.roughness(x, y) * rng.exponential(1, ranges.shape)
    ranges -= grass / np.maximum(-rays[2], 0.15)
    ranges[rng.random(ranges.shape) < (ranges / rng.uniform(40, 90)) ** 3] *= -1  # Grazing rays.
    labels = np.full(ranges.shape, GROUND, np.uint8)
    for solid in solids:
        x0, y0, z0 = solid.centre
        ratio = math.hypot(*solid.size[: 3 if solid.roll else 2]) / 2 / math.hypot(x0, y0)
        spread = math.asin(ratio) if ratio < 1 else math.pi
        first, last = ((math.atan2(y0, x0) + a) * steps / (2 * math.pi) for a in (-spread, spread))
        columns = np.arange(math.ceil(first), math.ceil(last)) % steps
        seen = dataclasses.replace(solid, centre=(x0, y0, z0 - eye))
        hit, distances = cast(rng, seen, rays[:, columns].reshape(3, -1))
        hit = columns[hit // len(pitches)] * len(pitches) + hit % len(pitches)
        is_nearer = np.abs(distances) < np.abs(ranges.flat[hit])
        ranges.flat[hit[is_nearer]] = distances[is_nearer]
        labels.flat[hit[is_nearer]] = solid.label

    ranges += rng.normal(0, rng.uniform(0.005, 0.025), ranges.shape)
    ranges += rng.normal(0, rng.uniform(0, 0.025), len(pitches))  # Each laser's own error.
    kept = (ranges > 2.5) & (ranges < MAX_RANGE) & (rng.random(ranges.shape) > rng.uniform(0, 0.1))
    return (rays[:, kept] * ranges[kept]).T.astype(np.float32), labels[kept], eye

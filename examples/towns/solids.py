"""The one shape that everything above the ground is made of, and how a ray meets it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

CLASSES = ("ground", "vehicle", "building", "vegetation", "other")
GROUND, VEHICLE, BUILDING, VEGETATION, OTHER = range(5)

Floats = NDArray[np.floating]
Triple = tuple[float, float, float]

BALL: Triple = (1, 1, 1)
COLUMN: Triple = (1, 1, 1000)


@dataclass
class Solid:
    """A box, cut by an ellipsoid whose axes are `rounding` times the box's."""

    label: int
    centre: Triple
    size: Triple
    yaw: float = 0.0
    roll: float = 0.0  # About its own x axis.
    rounding: Triple | None = None
    depth: float = 0.0  # The mean distance that a ray gets in, as among leaves.
    lumps: float = 0.0  # The height of the bumps on its surface.
    gaps: float = 0.0  # The share of rays that pass through.
    dark: float = 0.0  # The share that it stops without a return.
    windows: float = 0.0  # How far they are set back.


def waves(rng: np.random.Generator, places: Floats, wavelength: float) -> Floats:
    """Smooth noise of about unit size. The first axis of `places` is that of the coordinates."""
    directions = rng.normal(0, 4 / wavelength, (5, len(places))).astype(np.float32)
    phases = rng.uniform(0, 2 * math.pi, (5, 1)).astype(np.float32)
    angles = directions @ places.reshape(len(places), -1).astype(np.float32) + phases
    return np.asarray(0.6 * np.sin(angles).sum(0)).reshape(places.shape[1:])


def _chords(solid: Solid, start: Floats, rays: Floats) -> tuple[Floats, Floats]:
    """Where each ray enters and leaves, all in the solid's own frame."""
    half = np.array(solid.size, np.float32)[:, None] / 2
    near, far = (-half - start) / rays, (half - start) / rays
    enter, leave = np.minimum(near, far).max(0), np.maximum(near, far).min(0)
    if solid.rounding is not None:
        radii = half * np.array(solid.rounding, np.float32)[:, None]
        origin, steps = start / radii, rays / radii
        speed = (steps * steps).sum(0)
        middle = -(origin * steps).sum(0) / speed
        reach = np.sqrt((1 - ((origin + middle * steps) ** 2).sum(0)) / speed)  # NaN for a miss.
        enter, leave = np.maximum(enter, middle - reach), np.minimum(leave, middle + reach)
    return enter, leave


def _in_window(rng: np.random.Generator, solid: Solid, places: Floats) -> NDArray[np.bool_]:
    along = (places[0] + places[1]) / rng.uniform(2, 4.5) % 1
    up = (places[2] + solid.size[2] / 2 - rng.uniform(1, 2.5)) / rng.uniform(2.6, 3.3) % 1
    return np.asarray((along < rng.uniform(0.25, 0.6)) & (up < rng.uniform(0.35, 0.6)))


def cast(rng: np.random.Generator, solid: Solid, rays: Floats) -> tuple[NDArray[np.intp], Floats]:
    """Which of the [3, n] unit rays from the origin stop in the solid, and how far they get."""
    cos, sin, upright, lean = (f(a) for a in (solid.yaw, solid.roll) for f in (math.cos, math.sin))
    turn = np.array(
        [[cos, sin, 0], [-sin * upright, cos * upright, lean], [sin * lean, -cos * lean, upright]],
        np.float32,
    )
    start, rays = -turn @ np.array(solid.centre, np.float32)[:, None], turn @ rays
    with np.errstate(divide="ignore", invalid="ignore"):
        enter, leave = _chords(solid, start, rays)
    hit = np.flatnonzero((enter > 0.5) & (enter < leave))
    distances = enter[hit] + rng.exponential(solid.depth, len(hit))
    passes = rng.random(len(hit)) < solid.gaps
    places = start + enter[hit] * rays[:, hit]
    if solid.lumps:
        for share, wavelength in ((1, rng.uniform(1, 3)), (0.5, rng.uniform(0.3, 0.8))):
            distances += share * solid.lumps * (waves(rng, places, wavelength) + 0.5)
    if solid.windows:
        distances += _in_window(rng, solid, places) * np.where(
            rng.random(len(hit)) < rng.uniform(0, 0.6), rng.uniform(1, 200, len(hit)), solid.windows
        )
    # A window shows a room or nothing, but never what is behind the house.
    passes |= (distances > leave[hit]) & (solid.windows == 0)
    lost = (distances > leave[hit] + 1) | (rng.random(len(hit)) < solid.dark)
    return hit[~passes], np.where(lost, -distances.clip(max=leave[hit]), distances)[~passes]

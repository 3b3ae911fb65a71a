"""The ground of a street that runs along x, and where things stand on it."""

import dataclasses
import math
from collections.abc import Callable, Iterator

import numpy as np

from towns import things
from towns.solids import VEHICLE, Floats, Solid, waves

HALF_LENGTH = 66


class Ground:
    """A bending road with kerbs, a side street, and verges that may be banks or ditches."""

    def __init__(self, rng: np.random.Generator, is_rural: bool) -> None:
        u = rng.uniform
        self._seed = int(rng.integers(2**32))
        self._tilt = rng.normal(0, 0.015, 2)
        self.bend = rng.normal(0, 0.002)
        self.crossing = u(-40, 40) if not is_rural and rng.random() < 0.5 else 1000
        self.kerbs = {side: u(2, 11 if is_rural else 7) for side in (-1, 1)}
        self.verges = {side: kerb + u(0.3, 3) for side, kerb in self.kerbs.items()}
        relief = u(0, 0.45) if is_rural else u(0, 0.35) ** 2
        profile = [(0.0, 0.0)]
        for side, kerb in self.kerbs.items():
            y, z = self.verges[side], u(-0.1, 0.08 if is_rural else 0.12)
            profile += [(side * kerb, -0.08), (side * (kerb + 0.1), z), (side * y, z)]
            for run in (u(1, 3), u(2, 8), u(4, 12), u(10, 20)):
                y, z = y + run, z + run * relief * u(-1, 1) * min(1, 6 / run)
                profile.append((side * y, z))
        self._profile = np.array(sorted(profile)).T

    def height(self, x: Floats, y: Floats) -> Floats:
        rng = np.random.default_rng(self._seed)
        across = np.interp(y - self.bend * x**2, *self._profile)
        across *= np.clip((np.abs(x - self.crossing) - 4) / 1.5, 0, 1)
        swell = rng.uniform(0, 0.25) * waves(rng, np.stack([x, y]), 60)
        return np.asarray(across + swell + self._tilt[0] * x + self._tilt[1] * y)

    def roughness(self, x: Floats, y: Floats) -> Floats:
        """The height of the grass."""
        rng = np.random.default_rng(self._seed + 1)
        across = y - self.bend * x**2
        is_verge = (across > self.verges[1]) | (across < -self.verges[-1])
        lushness = waves(rng, np.stack([x, y]), 15) + rng.uniform(-0.5, 1.5)
        return np.asarray(is_verge * np.clip(lushness, 0, 2) * rng.uniform(0.01, 0.07))


class _Builder:
    def __init__(self, rng: np.random.Generator, ground: Ground) -> None:
        self.rng, self.ground = rng, ground
        self._placed: list[tuple[list[Solid], float, float, float]] = []

    def put(self, parts: list[Solid], x: float, y: float, yaw: float = 0) -> None:
        """`y` is from the middle of the road, and `yaw` from its direction."""
        if abs(x - self.ground.crossing) > 4 + parts[0].size[0] / 2 and math.hypot(x / 2, y) > 2:
            bend = self.ground.bend
            self._placed.append((parts, x, y + bend * x**2, yaw + math.atan(2 * bend * x)))

    def along(self, least: float, most: float) -> Iterator[tuple[float, float]]:
        """The middles and lengths of plots that fill the street's length."""
        x = -HALF_LENGTH + self.rng.uniform(0, least)
        while x < HALF_LENGTH:
            length = self.rng.uniform(least, most)
            yield x + length / 2, length
            x += length

    def solids(self) -> list[Solid]:
        return self._in_place(lambda parts: parts)

    def vehicle_boxes(self) -> list[Solid]:
        return self._in_place(lambda parts: [_box_of(parts)] if parts[0].label == VEHICLE else [])

    def _in_place(self, shapes_of: Callable[[list[Solid]], list[Solid]]) -> list[Solid]:
        _, xs, ys, _ = zip(*self._placed, strict=True)
        floors = self.ground.height(np.array(xs), np.array(ys))
        solids = []
        for (parts, x, y, yaw), floor in zip(self._placed, floors, strict=True):
            cos, sin = math.cos(yaw), math.sin(yaw)
            for part in shapes_of(parts):
                a, b, c = part.centre
                centre = (x + cos * a - sin * b, y + sin * a + cos * b, floor + c)
                solids.append(dataclasses.replace(part, centre=centre, yaw=part.yaw + yaw))
        return solids


def _box_of(parts: list[Solid]) -> Solid:
    """The smallest box around parts that are not turned."""
    centres, sizes = np.array([(part.centre, part.size) for part in parts]).swapaxes(0, 1)
    low, high = (centres - sizes / 2).min(0), (centres + sizes / 2).max(0)
    return Solid(parts[0].label, tuple((low + high) / 2), tuple(high - low))


def _plant(street: _Builder, side: int, count: int, near: float, far: float) -> None:
    rng = street.rng
    trees = rng.uniform(0.2, 0.7)
    for _ in range(count):
        plant = things.tree(rng) if rng.random() < trees else things.bush(rng)
        y = side * (near + (far - near) * rng.random() ** 1.5)
        street.put(plant, rng.uniform(-HALF_LENGTH, HALF_LENGTH), y)


def _town_side(street: _Builder, side: int) -> None:
    rng, u = street.rng, street.rng.uniform
    kerb, verge = street.ground.kerbs[side], street.ground.verges[side]
    is_centre = rng.random() < 0.3
    parked = u(0, 0.9)
    for x, _ in street.along(5.2, 7):
        if rng.random() < parked:
            turn = rng.normal(0, 0.05) + math.pi * rng.integers(2)
            street.put(things.car(rng), x, side * max(kerb - u(0, 1), 2.3), turn)
    for x, plot in street.along(10, 26):
        garden = u(0, 1.5) if is_centre else u(2, 12)
        length, width = plot - (u(0, 2) if is_centre else u(2, 8)), u(7, 13)
        height = u(6, 14) if is_centre else u(2.4, 7)
        if rng.random() < 0.85:
            y = side * (verge + garden + width / 2)
            street.put(things.house(rng, length, width, height), x, y, rng.normal(0, 0.06))
        behind = side * (verge + u(28, 45))
        street.put(things.house(rng, u(6, 16), u(6, 12), u(2.4, 8)), x, behind, u(0, 3))
        if garden < 2:
            continue
        if garden > 5 and rng.random() < 0.4:
            street.put(things.car(rng), x + plot * 0.38, side * (verge + 2.6), rng.normal(1.6, 0.2))
        front = plot * u(0.4, 0.8)
        if rng.random() < 0.5:
            street.put(things.fence(rng, front), x - plot * 0.1, side * verge)
        if rng.random() < 0.5:
            street.put(things.hedge(rng, front, u(0.6, 2.6)), x - plot * 0.1, side * (verge + 0.7))
        if rng.random() < 0.5:
            is_green = rng.random() < 0.6
            border = things.hedge(rng, garden, u(1, 3)) if is_green else things.fence(rng, garden)
            street.put(border, x - plot / 2, side * (verge + garden / 2), math.pi / 2)
    _plant(street, side, int(u(0, 10) if is_centre else u(10, 60)), verge + 0.5, verge + 22)


def _rural_side(street: _Builder, side: int) -> None:
    rng, u = street.rng, street.rng.uniform
    kerb, verge = street.ground.kerbs[side], street.ground.verges[side]
    if rng.random() < 0.6:
        rail, y = u(0.5, 0.75), side * (kerb + u(0.2, 1))
        for x, length in street.along(7, 8):
            street.put(things.guard_rail(length, rail), x, y)
    if rng.random() < 0.2:
        for x, length in street.along(15, 30):
            street.put(things.fence(rng, length), x, side * (verge + 2))
    edge = verge + u(0.5, 9)
    if rng.random() < 0.7:  # The edge of a wood, or scrub.
        tallest = u(0.8, 7)
        for x, length in street.along(4, 14):
            height = tallest * u(0.4, 1)
            thicket = things.hedge(rng, length * u(0.8, 1.5), height)
            street.put(thicket, x, side * (edge + height * 0.3 + u(0, 2)), rng.normal(0, 0.1))
    _plant(street, side, int(u(5, 90)), edge, edge + u(5, 30))
    for _ in range(rng.integers(3)):
        house = things.house(rng, u(8, 30), u(7, 14), u(3, 9))
        street.put(house, u(-50, 50), side * (edge + u(12, 35)), u(0, 3))


def build_street(rng: np.random.Generator) -> tuple[Ground, list[Solid], list[Solid]]:
    """The ground, all that stands on it, and a box around each vehicle."""
    is_rural = rng.random() < 0.35
    street = _Builder(rng, Ground(rng, is_rural))
    kerbs = street.ground.kerbs
    for side in (-1, 1):
        (_rural_side if is_rural or rng.random() < 0.12 else _town_side)(street, side)
        for _ in range(rng.integers(2, 12)):
            y = side * (kerbs[side] + rng.uniform(0.2, 2.5))
            street.put(things.furniture(rng), rng.uniform(-50, 50), y, rng.normal(0, 0.3))
    for x, _ in street.along(12, 45):
        vehicle = things.lorry(rng) if rng.random() < 0.08 else things.car(rng)
        y = rng.uniform(1 - kerbs[-1], kerbs[1] - 1)
        if abs(x) > 3 + vehicle[0].size[0] / 2 or abs(y) > 2.6:
            street.put(vehicle, x, y, math.pi * rng.integers(2))
    return street.ground, street.solids(), street.vehicle_boxes()

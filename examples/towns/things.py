"""What stands in a street. Each is built on the origin, facing along x."""

import math

import numpy as np

from towns.solids import BALL, BUILDING, COLUMN, OTHER, VEGETATION, VEHICLE, Solid, Triple

Rng = np.random.Generator


def _wheels(length: float, width: float, size: float) -> list[Solid]:
    return [
        Solid(VEHICLE, (x * length, y * width, size / 2), (size, 0.22, size), rounding=(1, 1000, 1))
        for x in (-0.31, 0.31)
        for y in (-0.44, 0.44)
    ]


def car(rng: Rng) -> list[Solid]:
    u = rng.uniform
    is_van = rng.random() < 0.15
    length, width = (u(4.5, 6), u(1.8, 2.1)) if is_van else (u(3.4, 4.9), u(1.55, 1.9))
    floor, waist = u(0.18, 0.3), u(0.8, 1.05)
    roof = u(1.8, 2.6) if is_van else waist + u(0.45, 0.7)
    share = u(0.75, 0.9) if is_van else u(0.55, 0.85)
    back = -length * (1 - share) / 2 * u(0.3, 1)
    paint, glass = u(0, 0.7) ** 2, u(0, 0.3) if is_van else u(0.2, 0.85)
    body = (length, width, waist - floor)
    curve = (u(1.1, 1.4), u(1.3, 1.9), u(1.5, 2.4))
    dome = (u(1.3, 2), u(1.5, 2), u(1.2, 2)) if is_van else (u(1, 1.2), u(1.15, 1.5), u(1.1, 1.4))
    cabin = (length * share, width - 0.12, 2 * (roof - waist) if not is_van else roof - floor)
    middle = (back, 0, (roof + floor) / 2 if is_van else waist)
    seats = (0.25, width - 0.5, 0.4)
    return [
        Solid(VEHICLE, (0, 0, (waist + floor) / 2), body, rounding=curve, lumps=0.02, dark=paint),
        Solid(VEHICLE, middle, cabin, rounding=dome, gaps=glass, dark=u(0, 0.6), depth=0.02),
        Solid(VEHICLE, (back, 0, roof - 0.06), (cabin[0] * 0.55, width - 0.5, 0.1), dark=paint),
        *(Solid(VEHICLE, (back + x, 0, waist + 0.1), seats, gaps=0.4) for x in (-0.6, 0.3)),
        *_wheels(length, width, u(0.58, 0.7)),
    ]


def lorry(rng: Rng) -> list[Solid]:
    length, width, height = rng.uniform(5, 13), rng.uniform(2.2, 2.55), rng.uniform(1.8, 2.9)
    floor = rng.uniform(0.4, 1.1)
    return [
        Solid(VEHICLE, (0, 0, floor + height / 2), (length, width, height), lumps=0.01),
        Solid(VEHICLE, (length / 2 + 1, 0, 1.6), (1.9, width, 2.3), rounding=(1.6, 1.8, 1.6)),
        Solid(VEHICLE, (0, 0, 0.7), (length * 0.9, width - 0.5, 0.6), depth=0.2, gaps=0.2),
        *_wheels(length, width, 1),
    ]


def _leaves(rng: Rng, centre: Triple, size: Triple, depth: float, rounding: Triple = BALL) -> Solid:
    lumps = rng.uniform(0.03, 0.12) * min(*size, 4)
    return Solid(VEGETATION, centre, size, rounding=rounding, depth=depth, lumps=lumps)


def tree(rng: Rng) -> list[Solid]:
    u = rng.uniform
    spread, bare, girth = u(2, 9), u(0.3, 4), u(0.12, 0.6)
    height, depth = spread * u(0.8, 1.8), u(0.4, 1.4) ** 2
    trunk = (girth, girth, 2 * bare + height)
    parts = [Solid(VEGETATION, (0, 0, 0), trunk, u(0, 6), u(-0.1, 0.1), COLUMN, lumps=0.01)]
    for _ in range(rng.integers(2, 6)):
        x, y, z = rng.normal(0, 0.2, 3) * (spread, spread, height)
        size = (spread * u(0.4, 0.9), spread * u(0.4, 0.9), height * u(0.4, 0.9))
        parts.append(_leaves(rng, (x, y, bare + height * 0.4 + z), size, depth))
    return parts


def bush(rng: Rng) -> list[Solid]:
    u = rng.uniform
    girth, depth = u(0.8, 2.1) ** 2, u(0.2, 0.7) ** 2
    height = girth * u(0.4, 1.4)
    return [
        _leaves(
            rng,
            (u(-0.4, 0.4) * girth, u(-0.4, 0.4) * girth, height * u(0, 0.4)),
            (girth * u(0.6, 1.2), girth * u(0.6, 1.2), height * u(0.9, 1.5)),
            depth,
        )
        for _ in range(rng.integers(1, 4))
    ]


def hedge(rng: Rng, length: float, height: float) -> list[Solid]:
    size = (length, rng.uniform(0.6, 1.2) * max(1, height * 0.6), 2 * height)
    rounding = (rng.uniform(1.3, 5), rng.uniform(1.1, 2.5), rng.uniform(1.1, 2))
    solid = _leaves(rng, (0, 0, 0), size, rng.uniform(0.2, 0.45) ** 2 * max(1, height), rounding)
    solid.lumps *= rng.uniform(0.3, 1.3)
    return [solid]


def house(rng: Rng, length: float, width: float, height: float) -> list[Solid]:
    u = rng.uniform
    windows = u(0.08, 0.3) if rng.random() < 0.85 else 0
    size = (length, width, height + 1)
    parts = [Solid(BUILDING, (0, 0, (height - 1) / 2), size, lumps=u(0, 0.01), windows=windows)]
    if rng.random() < 0.7:
        pitch = u(0.3, 0.85)
        slope = (length + u(0, 1), width / 2 / math.cos(pitch) + u(0.3, 1.6), 0.2)
        for side in (-1, 1):
            centre = (0, side * width / 4, height + width / 4 * math.tan(pitch))
            parts.append(Solid(BUILDING, centre, slope, roll=-side * pitch, lumps=0.015))
    for _ in range(rng.integers(4)):  # Porches, bays and balconies.
        size = (u(1, 4), u(1, 3), u(0.3, 3))
        lift = 0 if rng.random() < 0.5 else u(1, max(height - 1, 1))
        place = (u(-0.5, 0.5) * length, rng.choice([-0.5, 0.5]) * width, lift + size[2] / 2)
        parts.append(Solid(BUILDING, place, size, depth=u(0, 0.05)))
    return parts


def fence(rng: Rng, length: float) -> list[Solid]:
    u = rng.uniform
    height = u(0.5, 1.4) if rng.random() < 0.7 else u(1.4, 2.1)
    gaps = 0 if rng.random() < 0.45 else u(0.2, 0.85)
    return [
        Solid(OTHER, (0, 0, height / 2 - 0.2), (length, u(0.04, 0.2), height + 0.4), gaps=gaps),
        Solid(OTHER, (0, 0, 0), (length, 0.25, u(0.1, 1))),
    ]


def guard_rail(length: float, height: float) -> list[Solid]:
    return [
        Solid(OTHER, (0, 0, height), (length, 0.12, 0.32), depth=0.02),
        *(Solid(OTHER, (x * length, 0, 0), (0.1, 0.1, 2 * height)) for x in (-0.25, 0.25)),
    ]


def furniture(rng: Rng) -> list[Solid]:
    """A lamp, a sign, a post, a bin or a person."""
    u = rng.uniform
    kind, girth = rng.integers(6), u(0.06, 0.2)
    if kind < 2:
        return [Solid(OTHER, (0, 0, 0), (girth * 1.3, girth * 1.3, u(8, 18)), rounding=COLUMN)]
    if kind == 2:
        height, plate = u(2, 3.2), u(0.4, 1)
        post = Solid(OTHER, (0, 0, 0), (0.07, 0.07, 2 * height), rounding=COLUMN)
        return [post, Solid(OTHER, (0, 0, height), (0.04, plate, plate * u(0.6, 1.5)))]
    if kind == 3:
        return [Solid(OTHER, (0, 0, 0), (girth, girth, u(1.5, 2.4)), rounding=COLUMN)]
    if kind == 4:
        return [Solid(OTHER, (0, 0, 0), (u(0.4, 1.2), u(0.4, 0.8), u(1.6, 2.8)))]
    return [Solid(OTHER, (0, 0, 0.85), (0.35, 0.55, u(1.6, 1.9)), rounding=(1, 1, 1.2), lumps=0.04)]

"""Draws a sketch as a PNG, with a legend and a scale bar."""

import colorsys
import math
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

import skerry as sk
from skerry.scans._errors import printable
from skerry.scans._sketch import Sketch

Colour = tuple[int, int, int]

_PAPER, _INK, _GREY = (255, 255, 255), (30, 30, 30), (150, 150, 150)
_COLOURS = [  # Far apart in hue and in lightness. The first, often the ground, is the calmest.
    (200, 176, 130),
    (215, 40, 40),
    (30, 100, 200),
    (30, 150, 70),
    (150, 70, 190),
    (245, 140, 0),
    (0, 185, 200),
    (235, 110, 180),
    (110, 65, 30),
    (170, 190, 0),
]
_BORDER, _LINE, _TEXT, _LONGEST_NAME = 20, 26, 16, 40
_SMALLEST_SIDE = 1000  # A smaller picture is enlarged, so that boxes have fine lines.


def colour_of(label: int) -> Colour:
    if label < len(_COLOURS):
        return _COLOURS[label]
    hue, value = label * 0.618034 % 1, 0.55 + 0.15 * (label % 3)
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.8, value))
    return red, green, blue


def draw(file: BinaryIO, sketch: Sketch, classes: Sequence[str], shows_boxes: bool) -> None:
    """x runs to the right and y upwards."""
    low, high = np.floor(np.where(np.isfinite(sketch.view), sketch.view, 0)[:, :2] / sketch.pixel)
    size = (high - low + 1).astype(int)
    zoom = math.ceil(_SMALLEST_SIDE / max(size))
    picture = Image.fromarray(_raster(sketch, low.astype(np.int64), size, shows_boxes)[::-1])
    picture = picture.resize(tuple(zoom * size), Image.Resampling.NEAREST)
    if shows_boxes:
        for *box, label in sketch.boxes[np.isfinite(sketch.boxes).all(axis=1)][::-1]:
            x, y = zoom * (_outline(box) / sketch.pixel - low).T
            line = np.column_stack([x, picture.height - y]).clip(-1e5, 1e5).ravel().tolist()
            ImageDraw.Draw(picture).line(line, colour_of(int(label) + 1), 2)
        found = zip(*np.unique(sketch.boxes[:, 7].astype(int), return_counts=True), strict=True)
        legend = [(colour_of(n + 1), f"{_name(classes, n)} ({count})") for n, count in found]
        legend.append((_GREY, "points"))
    else:
        legend = [
            (_GREY, "unlabelled") if n == sk.UNLABELLED else (colour_of(n), _name(classes, n))
            for n in np.unique(sketch.labels)
        ]
    _framed(picture, legend, sketch.pixel / zoom).save(file, "PNG")


def _name(classes: Sequence[str], label: int) -> str:
    name = printable(classes[label]) if label < len(classes) else f"class {label}"
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def _raster(sketch: Sketch, low: Any, size: Any, shades: bool) -> NDArray[np.uint8]:
    if shades and len(sketch.marks):  # Darker is higher.
        bottom, top = np.quantile(sketch.heights, [0.05, 0.95])
        shares = np.interp(sketch.heights, [bottom, top + 1e-3], [0, 1])
        colours = np.repeat(195 - 125 * shares[:, None], 3, axis=1)
    else:
        colours = np.array([*map(colour_of, range(sk.UNLABELLED)), _GREY])[sketch.labels]
    raster = np.full((size[1] + 2, size[0] + 2, 3), _PAPER, np.uint8)
    x, y = sketch.places - low[:, None] + 1
    # Few points get larger dots, which never cover another point's own pixel.
    is_sparse = len(x) < size.prod() / 100
    for right, up in [(1, 1), (1, 0), (0, 1), (0, 0)] if is_sparse else [(0, 0)]:
        raster[y + up, x + right] = colours
    return raster[1:-1, 1:-1]


def _outline(box: Sequence[float]) -> NDArray[np.float64]:
    """From the centre to the front, and then around."""
    x, y, _, length, width, _, heading = box
    path = np.array([(0, 0), (1, 0), (1, 1), (-1, 1), (-1, -1), (1, -1), (1, 0)])
    cos, sin = math.cos(heading), math.sin(heading)
    return np.asarray(path * (length / 2, width / 2) @ [[cos, sin], [-sin, cos]] + (x, y))


def _font() -> Any:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", _TEXT)  # It has more scripts than Pillow's.
    except OSError:
        return ImageFont.load_default(_TEXT)


def _framed(picture: Image.Image, legend: list[tuple[Colour, str]], pixel: float) -> Image.Image:
    """With the legend to its right, and the scale bar below. `pixel` is in metres."""
    font, rows = _font(), max(picture.height // _LINE, min(len(legend), 32), 1)
    column = _LINE + _BORDER + math.ceil(max((font.getlength(t) for _, t in legend), default=0))
    left = max(picture.width, 400) + 2 * _BORDER
    bottom = max(picture.height, min(rows, len(legend)) * _LINE) + 2 * _BORDER
    size = left + column * math.ceil(len(legend) / rows), bottom + _LINE + _BORDER
    page = Image.new("RGB", size, _PAPER)
    page.paste(picture, (_BORDER, _BORDER))
    pen = ImageDraw.Draw(page)
    for number, (colour, text) in enumerate(legend):
        x, y = left + number // rows * column, _BORDER + number % rows * _LINE
        pen.rectangle((x, y, x + _TEXT, y + _TEXT), colour)
        pen.text((x + _LINE, y + _TEXT // 2), text, _INK, font, "lm")
    longest = 300 * pixel
    decade = 10.0 ** math.floor(math.log10(longest))
    metres = max(step * decade for step in (1, 2, 5) if step == 1 or step * decade <= longest)
    end = _BORDER + round(metres / pixel)
    pen.rectangle((_BORDER, bottom + 5, end - 1, bottom + 10), _INK)
    length = f"{metres / 1000:g} km" if metres >= 1000 else f"{metres:g} m"
    pen.text((end + 10, bottom + 8), length, _INK, font, "lm")
    return page

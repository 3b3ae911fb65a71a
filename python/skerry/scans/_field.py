"""What is written for each label: its class's number, or a code."""

import operator
import re
from collections.abc import Sequence

import numpy as np

import skerry as sk
from skerry.scans._scan import AXES, Column, Labels, Scan, is_exact
from skerry.scans._tiles import settings_of

_ASPRS_FIELD = "classification"
_NEVER_CLASSIFIED = 0  # ASPRS's code.


def class_names(network: sk.Network) -> list[str]:
    settings = settings_of(network)
    count = next(o.features_shape[1] for o in network.outputs() if o.name == settings.output)
    return settings.classes or [f"class {number}" for number in range(count)]


def codes_in(network: sk.Network, field: str, codes: Sequence[int] | None) -> Labels:
    """Each class's value. A field named `classification` has ASPRS's meanings for every reader."""
    settings, classes = settings_of(network), len(class_names(network))
    wanted = f"one for each of the {classes} classes ({', '.join(settings.classes) or 'unnamed'})"
    if codes is None and field.lower() == _ASPRS_FIELD and not (codes := settings.codes):
        raise ValueError(
            f"'{field}' holds ASPRS codes, such as 2 for ground and 6 for buildings, and the "
            f"model has none: give --codes, {wanted}"
        )
    codes = range(classes) if codes is None else [operator.index(code) for code in codes]
    if len(codes) != classes or not all(0 <= code <= 255 for code in codes):
        raise ValueError(f"--codes must be from 0 to 255, {wanted}, got {codes}")
    return np.array(codes, np.uint8)


class Field:
    def __init__(self, network: sk.Network, name: str, codes: Sequence[int] | None) -> None:
        if not re.fullmatch(r"[A-Za-z_]\w{0,31}", name, re.ASCII) or name == "_":
            raise ValueError(
                f"the field's name must be up to 32 letters, digits and _, got {name!r}"
            )
        if name.lower() in AXES:
            raise ValueError(f"the labels cannot take the place of the coordinate '{name}'")
        self._is_asprs = name.lower() == _ASPRS_FIELD
        self._codes = codes_in(network, name, codes)

    def check_room(self, scan: Scan, name: str) -> None:
        for code in self._codes[:, None]:
            if not scan.holds(name, code):
                raise ValueError(
                    f"its field '{name}' cannot hold the value {code[0]}: give other --codes, or "
                    "another --field"
                )

    def values(self, labels: Labels, scan: Scan, name: str | None) -> Column:
        """`name` is the scan's field that they go into, unless they are written alone."""
        table = np.full(256, _NEVER_CLASSIFIED if self._is_asprs else sk.UNLABELLED, np.uint8)
        table[: len(self._codes)] = self._codes
        values, is_unlabelled = table[labels], labels == sk.UNLABELLED
        if name is None or not is_unlabelled.any():
            return values
        if self._is_asprs and name in scan.fields:  # Such a point keeps the class that it had.
            old = np.concatenate([chunk[name] for chunk in scan.chunks([name])])
            values = np.where(is_unlabelled, old, values)
            return values.astype(np.uint8) if is_exact(values, np.dtype(np.uint8)) else values
        if not scan.holds(name, table[-1:]):
            raise ValueError(f"its field '{name}' cannot hold the {table[-1]} of unlabelled points")
        return values

"""A scan's points, with every field, as the plain records of another format."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from skerry.scans._scan import Column, Records, Scan, distinct, is_exact, single_values


def labelled_records(scan: Scan, field: str, labels: Column) -> Iterator[Records]:
    done = 0
    for chunk in scan.chunks(scan.fields):
        records = np.empty(len(chunk), labelled_type(scan, field))
        for name in scan.fields:
            records[name] = chunk[name]
        records[field] = labels[done : (done := done + len(chunk))]
        yield records


def labelled_type(scan: Scan, field: str) -> np.dtype[Any]:
    types = {name: scan.dtype[name] for name in scan.fields}
    if lists := [name for name, dtype in types.items() if dtype.hasobject]:
        raise ValueError(
            f"the field '{lists[0]}' is a list or text, which only its own format can hold"
        )
    types.setdefault(field, np.dtype(np.uint8))
    return np.dtype(list(types.items()))


class Narrowing:
    """From any records to single little-endian numbers of `codes`, with a word for each name."""

    def __init__(self, dtype: np.dtype[Any], codes: list[str], kind: str) -> None:
        self._values, self._kind = single_values(dtype), kind
        types = []
        for field, _ in self._values.values():
            given = dtype[field].base
            if given.kind not in "biuf":
                raise ValueError(f"the field '{field}' is {given}, and {kind} holds only numbers")
            code = {"b1": "u1", "f2": "f4"}.get(given.str[1:], given.str[1:])
            types.append(f"<{code}" if code in codes else "<f8")
        words = distinct("_".join(name.split()) or "unnamed" for name in self._values)
        self.columns = dict(zip(words, types, strict=True))

    def __call__(self, records: Records) -> Records:
        result = np.empty(len(records), list(self.columns.items()))
        for word, value in zip(self.columns, self._values.values(), strict=True):
            values, dtype = value.of(records), result.dtype[word]
            if values.dtype != dtype and not is_exact(values, dtype):
                raise ValueError(
                    f"{self._kind} has no type that holds the field '{value.field}' exactly"
                )
            result[word] = values
        return result

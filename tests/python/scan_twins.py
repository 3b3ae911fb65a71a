"""Checks that an output is its input plus the labels, with no code of skerry.scans."""

import io
import re
import struct

import numpy as np
import pytest

laspy, plyfile, pypcd4 = map(pytest.importorskip, ("laspy", "plyfile", "pypcd4"))

EXTRA_BYTES, LASZIP = (b"LASF_Spec", 4), (b"laszip encoded", 22204)
COPC = [(b"copc", 1), (b"copc", 1000)]
# The offset of the points, the number of records, the point format and size; the later pointers.
LAS_HEADER_CHANGES = [*range(96, 107), *range(227, 247)]


def las_records(data, start, count, size_code):
    head, records = struct.Struct(f"<2x16sH{size_code}32x"), []
    while len(records) < count and start + head.size <= len(data):
        user, number, size = head.unpack_from(data, start)
        kind, stop = (user.split(b"\0")[0], number), start + head.size + size
        records.append((kind, data[start : start + head.size], data[start + head.size : stop]))
        start = stop
    return records, start


class LasParts:
    def __init__(self, path):
        data = self.data = path.read_bytes()
        size, start, count, form, self.point_size = struct.unpack_from("<HIIBH", data, 94)
        self.header, self.is_compressed = data[:size], form >= 128
        self.records, end = las_records(data[:start], size, count, "H")
        self.padding, self.extended = data[end:start], []
        waveforms = struct.unpack_from("<Q", data, 227)[0] if data[25] >= 3 else 0
        self.waveforms = data[waveforms:] if waveforms else None
        if data[25] >= 4:
            self.extended, _ = las_records(data, *struct.unpack_from("<QI", data, 235), "Q")
        with laspy.open(path, laz_backend=laz_backend(), read_evlrs=False) as reader:
            self.points = reader.read_points(-1)
        self.rows = self.points.array.view(np.uint8).reshape(-1, self.point_size)
        self.tail = None if self.is_compressed else data[start + self.rows.size :]

    def others(self):
        own = [EXTRA_BYTES, LASZIP, *COPC]
        return [[r for r in group if r[0] not in own] for group in (self.records, self.extended)]

    def descriptors(self):
        return b"".join(r[2] for r in self.records + self.extended if r[0] == EXTRA_BYTES)


def laz_backend():
    """LASzip itself if it is installed, since Skerry compresses with lazrs."""
    backends = laspy.LazBackend
    return backends.Laszip if backends.Laszip.is_available() else backends.Lazrs


def las_labels(source, target):
    old, new = LasParts(source), LasParts(target)
    changes = LAS_HEADER_CHANGES[: {0: 11, 1: 11, 2: 11, 3: 19}.get(old.data[25])]
    before, after = (np.frombuffer(each.header, np.uint8) for each in (old, new))
    assert set(np.flatnonzero(before != after)) <= set(changes)
    assert (new.others(), new.padding) == (old.others(), old.padding)
    assert new.waveforms == old.waveforms
    if not (old.is_compressed or new.is_compressed or old.others()[1] != old.extended):
        assert new.tail == old.tail
    assert new.descriptors().startswith(
        old.descriptors() if old.points.point_format.num_extra_bytes else b""
    )
    assert new.is_compressed == (target.suffix.lower() == ".laz")
    np.testing.assert_array_equal(new.rows[:, :-1], old.rows)
    if new.is_compressed and any(kind in COPC for kind, _, _ in old.records):
        with laspy.CopcReader.open(source) as first, laspy.CopcReader.open(target) as second:
            for level in (0, 1, None):
                found = [reader.query(level=level).array for reader in (first, second)]
                np.testing.assert_array_equal(*(each[["X", "Y", "Z"]] for each in found))
    return np.asarray(new.points["label"])


def split_header(path, last_word):
    data = path.read_bytes()
    end = re.search(rb"(^|[\r\n])%s[^\r\n]*(\r\n|\r|\n)" % last_word, data).end()
    return data[:end], data[end:]


def text_labels(before, after):
    """Each line is as it was, or has one more word at the end of its data."""
    labels = []
    for old, new in zip(before.splitlines(True), after.splitlines(True), strict=True):
        if new != old:
            data, label, rest = re.fullmatch(rb"([^#]*)[ \t](\d+)(\s*(?:#.*)?)", new, re.S).groups()
            assert data + rest == old
            labels.append(int(label))
    return np.array(labels, np.uint8)


def without_labels(data, start, count, size):
    rows = np.frombuffer(data, np.uint8, count * (size + 1), start).reshape(count, size + 1)
    return data[:start] + rows[:, :-1].tobytes() + data[start + rows.size :], rows[:, -1]


def ply_labels(source, target):
    (old_head, before), (head, after) = (split_header(p, b"end_header") for p in (source, target))
    assert re.sub(rb"property uchar label(\r\n|\r|\n)", b"", head, count=1) == old_head
    if re.search(rb"format\sascii", head):
        return text_labels(before, after)
    plain = re.sub(rb"(comment|obj_info)[^\r\n]*", b"comment", head)
    file = plyfile.PlyData.read(io.BytesIO(plain + after))
    vertex, labels = file["vertex"], file["vertex"]["label"].copy()
    vertex.properties = vertex.properties[:-1]
    vertex.data = np.array(vertex.data[[p.name for p in vertex.properties]], vertex.dtype())
    file.write(again := io.BytesIO())
    body = again.getvalue().partition(b"end_header\n")[2]
    assert before == body + after[len(body) + len(labels) :]
    return labels


def pcd_labels(source, target):
    (old_head, before), (head, after) = (split_header(p, b"DATA") for p in (source, target))
    added = rb"((?:FIELDS|SIZE|TYPE|COUNT)[^\r\n]*)[ \t](?:label|1|U)(?=[ \t]*[\r\n])"
    assert re.sub(added, rb"\1", head) == old_head
    lines = {words[0]: words[1:] for words in map(bytes.split, old_head.splitlines()) if words}
    if lines[b"DATA"] == [b"ascii"]:
        return text_labels(before, after)
    if lines[b"DATA"] == [b"binary"]:
        size = sum(int(s) * int(c) for s, c in zip(lines[b"SIZE"], lines[b"COUNT"], strict=True))
        rest, labels = without_labels(after, 0, int(lines[b"POINTS"][0]), size)
        assert rest == before
        return labels
    old, new = (pypcd4.PointCloud.from_path(path).pc_data for path in (source, target))
    for name in old.dtype.names:
        assert new[name].tobytes() == old[name].tobytes()
    tails = [data[8 + struct.unpack_from("<I", data)[0] :] for data in (before, after)]
    assert tails[0] == tails[1]
    return new["label"]


def npy_labels(source, target):
    old, new = np.load(source), np.load(target)
    assert new.flags.c_contiguous == old.flags.c_contiguous
    parts = (
        [(old[n], new[n]) for n in old.dtype.names] if old.dtype.names else [(old, new[..., :-1])]
    )
    for before, after in parts:
        assert (after.dtype, after.shape) == (before.dtype, before.shape)
        assert after.tobytes() == before.tobytes()
    return (new["label"] if old.dtype.names else new[..., -1]).ravel()


def table_labels(source, target):
    """Each line is as it was, or has one more cell."""
    labels, (old, new) = [], (path.read_bytes().splitlines(True) for path in (source, target))
    for before, after in zip(old, new, strict=True):
        if before != after:
            cell = re.search(rb"[,;|\t ](\d+|label)(?=\s*$|\s#)", after)
            assert after[: cell.start()] + after[cell.end() :] == before
            labels += [int(cell[1])] if cell[1].isdigit() else []
    return np.array(labels)


def labels_in_twin(source, target):
    """The field `label` of `target`, after asserting that all else in it is as in `source`."""
    readers = {".ply": ply_labels, ".pcd": pcd_labels, ".npy": npy_labels}
    readers |= dict.fromkeys((".xyz", ".pts", ".csv", ".txt"), table_labels)
    return readers.get(source.suffix.lower(), las_labels)(source, target)

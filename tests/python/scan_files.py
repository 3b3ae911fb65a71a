"""A small network and small scans, for the tests of scan files."""

import functools
import struct

import numpy as np
import pytest

from networks import scan_network
from skerry.scans import label_file

laspy = pytest.importorskip("laspy")

FIELDS = ["x", "y", "z", "intensity"]
CORNER = np.array([500_000, 6_000_000, 0])

network = functools.cache(scan_network)


def scattered(count):
    """Few points, which the network still gives several classes."""
    return (np.random.default_rng(0).random((count, 4)) * [12, 12, 1, 9] - [6, 6, 0, 0]).astype(
        "<f4"
    )


def labels_of(points, net=None):
    labels = np.asarray((net or network()).label(points))
    assert len(np.unique(labels)) > 2
    return labels


def survey(points, point_format=6):
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = [0.001] * 3, CORNER
    header.add_extra_dim(laspy.ExtraBytesParams("echo", np.float32))
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr('PROJCS["a grid"]'))
    las = laspy.LasData(header)
    las.x, las.y, las.z = (points[:, :3] + header.offsets).T
    las.intensity, las.classification = 3 * points[:, 3], np.arange(len(points)) % 9
    las.echo = points[:, 3]
    return las


def survey_labels(las, net=None):
    return labels_of(np.column_stack([las.xyz, las.intensity]), net)


def patch(path, place, layout, *values):
    data = bytearray(path.read_bytes())
    struct.pack_into(f"<{layout}", data, place, *values)
    path.write_bytes(data)


def assert_refused(path, cause, output=None, net=None, **settings):
    """With that cause, and without a trace in the folder."""
    before = {each: each.read_bytes() for each in path.parent.iterdir() if each.is_file()}
    with pytest.raises(ValueError, match=cause):
        label_file(
            net or network(), path, path.with_name(output or f"out{path.suffix}"), **settings
        )
    assert {each: each.read_bytes() for each in path.parent.iterdir() if each.is_file()} == before

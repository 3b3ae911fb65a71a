"""`convert`."""

import gc
import importlib
from pathlib import Path

import numpy as np
import torch

import skerry as sk
from skerry.convert import _pointcept
from skerry.convert._checkout import explaining
from skerry.convert._checkpoint import load_checkpoint
from skerry.convert._compare import BoxesDifferError, LayersDifferError, compare, turned
from skerry.convert._recording import (
    Networks,
    blank_network,
    record_networks,
    title_of,
    unconvertible,
)
from skerry.convert._replay import Replay
from skerry.convert._source import Found, Part, Points, Source, State, UnconvertibleError
from skerry.scans._detector_points import detector_points, open_for_detector
from skerry.scans._errors import naming
from skerry.scans._read import Columns, read_points
from skerry.torch._bridge import to_torch

# By the config's suffix. Each module has `load(config) -> Source`.
_PROJECTS = {".yaml": "_openpcdet", ".yml": "_openpcdet", ".py": "_mmdet3d"}


def convert(
    config: Path, checkpoint: Path, example: Path, trust: bool = False, columns: Columns = None
) -> tuple[sk.Network, list[str]]:
    """The network, and what its user should know. Whatever is refused is a `ValueError`."""
    for path in (config, checkpoint, example):
        with naming(path):
            path.open("rb").close()
    if config.suffix.lower() == ".py" and _pointcept.is_its_config(config):
        return _pointcept.convert(config, checkpoint, example, trust, columns)
    source = load_source(config)
    points = read_scan(example, blank_network(source.scan), columns)
    with naming(checkpoint):
        load_checkpoint(source.model, checkpoint, trust)
    with torch.no_grad():
        return _checked_network(source, points, example), source.notes


def read_scan(path: Path, network: sk.Network, columns: Columns) -> Points:
    scan = network.scan
    assert scan is not None
    if scan.from_corner:
        return read_points(path, scan.columns, columns=columns)
    with naming(path):
        opened = open_for_detector(path, scan.columns, columns)
        return detector_points(opened, scan.columns, scan.used_columns)


def load_source(config: Path) -> Source:
    if config.suffix.lower() not in _PROJECTS:
        raise ValueError(f"{config}: a config's name must end in {' or '.join(_PROJECTS)}")
    sk.install()
    with explaining(str(config)):
        project = importlib.import_module(f"skerry.convert.{_PROJECTS[config.suffix.lower()]}")
        source: Source = project.load(config)
    source.model.eval()
    return source


def _checked_network(source: Source, points: Points, example: Path) -> sk.Network:
    points = points[np.isfinite(points).all(1)]
    voxels = blank_network(source.scan).voxelize(points)
    if voxels.coords.shape[0] == 0:
        raise ValueError(
            f"{example}: no point is within the model's range, {source.scan['bounds']}"
        )
    parts = source.parts()
    try:
        networks = record_networks(source, parts, voxels)
    except UnconvertibleError as error:
        if error.why.startswith("it fails"):
            Replay(source, points, "the example")  # It raises if the fault is the model's own.
        raise
    gc.collect()  # The recording has cycles, and holds the model's largest maps.
    _check(source, parts, networks, points, "the example")
    _check(source, parts, networks, turned(points, source.scan["bounds"]), "the turned example")
    return sk.Network.from_bytes(networks.whole)


def _raw_outputs(networks: Networks, points: Points) -> State:
    network = sk.Network.from_bytes(networks.raw)
    voxels = network.voxelize(points)
    return dict(network(voxels.features, voxels.coords, voxels.shape))


def _check(
    source: Source, parts: list[Part], networks: Networks, points: Points, scan: str
) -> None:
    raw, found = _raw_outputs(networks, points), None
    if source.codes:
        own = sk.Network.from_bytes(networks.whole).detect(points)
        found = Found(*map(to_torch, (own.boxes, own.scores, own.labels)))
    sk.find_device("cpu").pool.trim()  # The model needs that memory now.
    try:
        compare(source, points, scan, raw, found)
    except LayersDifferError as error:
        suspects = [title_of(source, part.name) for part in parts if part.has_rule]
        raise ValueError(
            f"the network is not the model: {error}. The reading of points, or one of "
            f"{', '.join(suspects)}, does not do what Skerry's rule for it does"
        ) from error
    except BoxesDifferError as error:
        why = f"it or the post-processing does not do what Skerry's rule for it does: {error}"
        raise unconvertible(source, parts, parts[-1].name, why) from error

"""Whole detectors on the CPU, from points to boxes, beside spconv and the fastest dense runtime.

The peer's time ends at the heads' maps: it has no decoding and no NMS.
"""

import argparse
import functools
import re
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import detector_peers
import skerry as sk
import skerry.spconv.pytorch as drop_in
import skerry.torch as skt
from bench import Bench, set_threads
from conv_peers import as_torch, find_spconv
from detector_files import Files, scan_for
from detector_models import CONFIGS, THRESHOLD
from detector_peers import RUNTIMES, Runtime, in_openvino, sparse_half
from earlier import Process
from harness import Work, add_data_option, in_turn, ms
from network_cpu import warm_up
from report import Row, print_rows

PARTS = ("peer", "full", "memory", "int8")
BOX_STEPS = re.compile("candidates|boxes|nms")


def check_boxes(found: Any, expected: Any) -> None:
    """A score at the threshold, or an IoU at that of NMS, may fall either way."""
    apart = torch.cdist(expected.boxes[:, :6], as_torch(found.boxes)[:, :6], p=torch.inf)
    assert (apart.amin(0) < 0.01).float().mean() > 0.95 < (apart.amin(1) < 0.01).float().mean()


def remark_on_shares(bench: Bench, title: str, network: sk.Network, points: Any) -> None:
    voxels = network.voxelize(points)
    profile = network.profile(voxels.features, voxels.coords, voxels.shape, runs=3)
    voxelizing = in_turn({"": lambda: network.voxelize(points)}, bench.rounds)[""]
    boxes = sum(step.seconds for step in profile.steps if BOX_STEPS.search(step.op))
    bench.remarks.append(
        f"{title}: voxels take {ms(voxelizing)} ms, and decoding and NMS {ms(boxes)} ms for "
        f"{len(network.detect(points))} boxes: "
        f"{(voxelizing + boxes) / (voxelizing + profile.seconds):.1%} of the run."
    )


def race_full_map(bench: Bench, files: Files, name: str, runtime: Runtime) -> None:
    """No cell is background, and every head is evaluated on all of them."""
    model, shape = files.model(), files.map_shape()
    coords = torch.cartesian_prod(*map(torch.arange, (1, *shape))).int()
    features = torch.randn(len(coords), model.channels).relu()
    few = drop_in.SparseConvTensor(features[:8], coords[:8], (8, 8), 1)
    network = skt.export(lambda x: model.dense(x.dense()), few)
    image = skt.sparse_to_dense(features, coords, shape, 1)
    own = functools.partial(network, features, coords, shape)
    for ours, theirs in zip(own().values(), map(torch.as_tensor, runtime(image)), strict=True):
        assert (as_torch(ours) - theirs).norm() < 1e-4 * theirs.norm()
    seconds = in_turn({"": own, name: lambda: runtime(image)}, bench.rounds)
    title = f"{files.config.title}'s dense half, every cell occupied"
    bench.rows.append(Row(title, seconds[""], name, seconds[name]))


def remark_on_memory(bench: Bench, files: Files, name: str) -> None:
    peaks = []
    for side in ("Network", name):
        with Process(detector_peers.__file__, f"{files.stem}:{side}", bench.data) as process:
            for _ in range(3):
                process.run()
        peaks.append(process.peak_bytes / 1e6)
    bench.remarks.append(
        f"{files.config.title}: runs add a peak of {peaks[0]:.0f} MB to the loaded network, "
        f"against {peaks[1]:.0f} MB for spconv and {name}."
    )


def fastest_runtime(bench: Bench, files: Files, image: Tensor) -> tuple[str, Runtime]:
    runtimes = {name: make(files) for name, make in RUNTIMES.items()}
    seconds = in_turn({name: functools.partial(own, image) for name, own in runtimes.items()}, 2)
    times = ", ".join(f"{name} {ms(own)} ms" for name, own in seconds.items())
    bench.remarks.append(f"{files.config.title}'s dense half in float32: {times}.")
    name = min(seconds, key=lambda own: seconds[own])
    return name, runtimes[name]


def check_against_peer(bench: Bench, files: Files, found: Any, maps: Any) -> None:
    model = files.model()
    maps = [torch.as_tensor(own).clone() for own in maps]
    check_boxes(found, model.decode(maps))
    passing = sum(int((own.sigmoid() > THRESHOLD).sum()) for own in maps[::6])
    bench.remarks.append(f"{files.config.title}: {passing} scores pass the threshold.")


@torch.no_grad()
def race_detector(bench: Bench, files: Files, parts: tuple[str, ...] = PARTS) -> None:
    scan, points = scan_for(files.config, bench.data, "kitti_000000.bin")
    networks = {
        "float32": sk.Network.load(files.network()),
        "bfloat16": sk.Network.load(files.network(), precision="bfloat16"),
        "int8": sk.Network.load(files.int8()),
    }
    works: dict[str, Work] = {
        precision: functools.partial(network.detect, points)
        for precision, network in networks.items()
    }
    for work in works.values():
        warm_up(work)
    peer = name = None
    if parts and (spconv := find_spconv()):
        sparse, threads = sparse_half(files, spconv), torch.get_num_threads()
        torch.set_num_threads(1)  # With more, spconv's results may be wrong.
        image = sparse(points)
        torch.set_num_threads(threads)
        name, dense = fastest_runtime(bench, files, image)
        check_against_peer(bench, files, works["float32"](), dense(image))
        peer = f"spconv, {name}"
        works[peer] = lambda: dense(sparse(points))
        if "int8" in parts and files.stem.name == "second" and "OpenVINO" in RUNTIMES:
            small = in_openvino(files, sparse(files.example()))
            works["spconv, OpenVINO's int8"] = lambda: small(sparse(points))
            works["OpenVINO's int8, the dense half alone"] = lambda: small(image)
    seconds = in_turn(works, bench.rounds)
    title = f"{files.config.title}, points to boxes, {scan}"
    for own in networks:
        bench.rows.append(Row(f"{title}, {own}", seconds[own], peer, seconds.get(peer or "")))
    for other in (own for own in works if "OpenVINO's int8" in own):
        bench.rows.append(Row(f"{title}, int8", seconds["int8"], other, seconds[other]))
    for own in ("float32", "int8"):
        remark_on_shares(bench, f"{files.config.title} in {own}", networks[own], points)
    if name and "full" in parts:
        race_full_map(bench, files, name, dense)
    if name and "memory" in parts:
        remark_on_memory(bench, files, name)


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name in CONFIGS:
            race_detector(bench, Files(Path(folder) / name, bench.data))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--models", nargs="+", choices=CONFIGS, default=[*CONFIGS])
    parser.add_argument(
        "--parts", nargs="*", choices=PARTS, default=PARTS, help="none: Skerry alone"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the models for the next run")
    args = parser.parse_args()
    set_threads(args.threads)
    bench = Bench(Path(), args.data, args.rounds)
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in args.models:
            race_detector(bench, Files(folder / name, bench.data), tuple(args.parts))
    print_rows(f"{sk.get_simd_target()}, {args.threads} threads", bench.rows)
    print("", *(f"- {remark}" for remark in bench.remarks), sep="\n")


if __name__ == "__main__":
    main()

"""Whole detectors on a GPU, and their bird's-eye layers beside PyTorch's, which are cuDNN's."""

import argparse
import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import skerry as sk
import skerry.torch as skt
from conv_peers import as_torch
from detector_files import Files, scan_for, sparse_input
from detector_models import CONFIGS
from harness import add_data_option, in_turn, ms, print_table
from network_cpu import warm_up

HEADER = ("model", "points to boxes, ms", "in int8", "dense half, ms", "PyTorch's", "over PyTorch")


@torch.no_grad()
def detector_row(files: Files, device: sk.Device, precision: str, rounds: int) -> list[str]:
    points = scan_for(files.config, files.data, "kitti_000000.bin")[1]
    model, dtype = files.model(), getattr(torch, precision)
    x = model.sparse(sparse_input(files.config, points))
    half = skt.export(lambda own: model.dense(own.dense().flatten(1, 2)), x)
    half = sk.Network.from_bytes(half.to_bytes(), device, precision)
    features, coords = x.features.to(device.name, dtype), x.indices.to(device.name)
    dense = model.dense.to(device.name, dtype).to(memory_format=torch.channels_last)
    image = x.dense().flatten(1, 2).to(device.name, dtype, memory_format=torch.channels_last)
    scan = sk.asarray(points, device)
    works: dict[str, Callable[[], Any]] = {
        "whole": functools.partial(
            sk.Network.load(files.network(), device, precision).detect, scan
        ),
        "int8": functools.partial(sk.Network.load(files.int8(), device).detect, scan),
        "own": functools.partial(half, features, coords),
        "peer": functools.partial(dense, image),
    }
    for ours, theirs in zip(works["own"]().values(), works["peer"](), strict=True):
        assert (as_torch(ours).float() - theirs.float()).norm() < 0.05 * theirs.float().norm()
    for name in ("whole", "int8", "own"):
        warm_up(works[name])
    seconds = in_turn(works, rounds, device.synchronize)
    ratio = f"{seconds['peer'] / seconds['own']:.1f}x"
    return [files.config.title, *map(ms, seconds.values()), ratio]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--device", default="cuda", help="'cpu' rehearses the script")
    parser.add_argument("--models", nargs="+", choices=CONFIGS, default=[*CONFIGS])
    parser.add_argument("--precision", default="float16")
    parser.add_argument("--rounds", type=int, default=11)
    args = parser.parse_args()
    try:
        device = sk.find_device(args.device)
    except ValueError as error:
        sys.exit(f"detectors_gpu: {error}")
    torch.backends.cudnn.benchmark = True
    with tempfile.TemporaryDirectory() as folder:
        for name in args.models:  # A table for each, since a time limit may end the run.
            row = detector_row(
                Files(Path(folder) / name, args.data), device, args.precision, args.rounds
            )
            print_table(f"{device.description['name']}, {args.precision}", HEADER, [row])


if __name__ == "__main__":
    main()

"""Sparse convolution on a GPU in float16, beside PyTorch, spconv and spconv-triton."""

import argparse
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor

import conv_peers as peers
import skerry as sk
import skerry.minkowski as me
import skerry.spconv.pytorch as drop_in
import skerry.torch as skt
from harness import Work, add_data_option, in_turn, load_points, ms, print_table, settle
from minkunet import MinkUNet
from spconv_models import Second

CALLS = 10  # For each timing, so that launches overlap as they do in a network.
LIBRARIES = ("spconv", "spconv_triton")


def repeated(work: Work) -> Work:
    return lambda: [work() is None for _ in range(CALLS)]


def layer_row(book: sk.Rulebook, width: int, device: str, wait: Work, rounds: int) -> list[str]:
    features = torch.randn(book.num_inputs, width).to(device, torch.float16)
    weight = peers.random_weight((3, 3, 3), width, width).to(device, torch.float16)
    forward = functools.partial(skt.sparse_conv, features, weight, book)
    works: dict[str, Work] = {
        "Skerry": forward,
        "PyTorch": peers.torch_layer(book, features, weight),
    }
    torch.testing.assert_close(forward(), works["PyTorch"](), atol=0.05, rtol=0.02)
    for name in LIBRARIES:
        if library := peers.find_spconv(name):
            try:
                works[name] = peers.spconv_layer(library, book, features, weight)
            except Exception as error:  # Such as a build for another device.
                print(f"{name} did not run: {error!r}", file=sys.stderr)
    leaves = (features.clone().requires_grad_(), weight.clone().requires_grad_())

    def train() -> tuple[Tensor, ...]:
        return torch.autograd.grad(skt.sparse_conv(*leaves, book), leaves, features)

    settle(forward)
    settle(train)
    works["training"] = train
    seconds = in_turn({name: repeated(work) for name, work in works.items()}, rounds, wait)
    own = seconds["Skerry"]
    return [
        f"{width} channels",
        ms(own / CALLS),
        f"{2 * book.num_pairs * width**2 * CALLS / own / 1e12:.2f}",
        *(
            f"{seconds[peer] / own:.1f}x" if peer in seconds else ""
            for peer in ("PyTorch", *LIBRARIES)
        ),
        ms(seconds["training"] / CALLS),
    ]


def useful_share(run: Callable[[], object]) -> str:
    """Of the multiplications in a model's convolutions, those of neighbours that are there."""
    convolve, useful, multiplied = sk.sparse_conv, 0, 0

    def count(features: Any, weight: Any, book: sk.Rulebook, *args: Any, **options: Any) -> Any:
        nonlocal useful, multiplied
        out = convolve(features, weight, book, *args, **options)
        useful += book.num_pairs * features.shape[1] * out.shape[1]
        multiplied += book.multiplied_pairs() * features.shape[1] * out.shape[1]
        return out

    with mock.patch.object(sk, "sparse_conv", count), torch.no_grad():
        run()
    return f"{useful / multiplied:.0%}"


def share_rows(data: Path, device: sk.Device) -> list[list[str]]:
    def voxels_of(scan: str, *grid: Any) -> tuple[str, Tensor, Tensor]:
        name, points = load_points(data, scan)
        voxels = sk.voxelize(sk.asarray(points, device), *grid)
        return name, peers.as_torch(voxels.features), peers.as_torch(voxels.coords)

    street, *given = voxels_of("kitti_000000.bin", peers.SECOND_VOXEL, peers.SECOND_BOUNDS)
    second = Second(drop_in).to(device.name).eval()
    x = drop_in.SparseConvTensor(given[0], given[1], peers.SECOND_SHAPE, 1)
    room, features, coords = voxels_of("office_rgbd.bin", 0.02)
    unet, y = MinkUNet(me).to(device.name).eval(), me.SparseTensor(features[:, :3], coords)
    return [
        [f"SECOND, {street}", useful_share(lambda: second(x))],
        [f"MinkUNet34C, {room}", useful_share(lambda: unet(y))],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--device", default="cuda", help="'cpu' rehearses the script")
    parser.add_argument("--widths", type=int, nargs="+", default=(64, 128, 256))
    parser.add_argument("--rounds", type=int, default=11)
    args = parser.parse_args()
    try:
        device = sk.find_device(args.device)
    except ValueError as error:
        sys.exit(f"conv_gpu: {error}")
    torch.manual_seed(0)

    print_table("Useful multiplications", ("model", "share"), share_rows(args.data, device))
    name, points = load_points(args.data, "kitti_000000.bin")
    voxelize = functools.partial(sk.voxelize, sk.asarray(points, device), 0.05)
    voxels = voxelize()
    build = functools.partial(sk.Rulebook.submanifold, voxels.coords, voxels.shape, 3)
    book = build()
    seconds = in_turn({"voxelize": voxelize, "rulebook": build}, args.rounds, device.synchronize)
    print_table(
        f"{device.description['name']}, float16, {name} in 0.05 m cells: "
        f"{book.num_inputs:,} sites, {book.num_pairs:,} pairs; "
        f"voxelize {ms(seconds['voxelize'])} ms, rulebook {ms(seconds['rulebook'])} ms",
        (
            "work",
            "forward ms",
            "TFLOP/s",
            *(f"over {own}" for own in ("PyTorch", *LIBRARIES)),
            "forward and backward ms",
        ),
        [
            layer_row(book, width, device.name, device.synchronize, args.rounds)
            for width in args.widths
        ],
    )


if __name__ == "__main__":
    main()

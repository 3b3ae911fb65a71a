"""A Pointcept segmentor as one network, beside its own code on spconv and PyTorch's `sdpa`.

The network's time is from points to labels, and the peer's from voxels to scores. Each runs in a
process of its own. The scan is thinned to about the size of one of nuScenes.
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import skerry as sk
from bench import set_threads
from earlier import Process, serve
from harness import add_data_option, load_points, ms, print_table

CONFIG = "configs/nuscenes/semseg-pt-v3m1-0-base.py"
SIDES = ("peer", "float32", "bfloat16", "int8")


def thinned(data: Path, name: str) -> NDArray[np.float32]:
    return np.ascontiguousarray(load_points(data, name)[1][::4])


@torch.no_grad()
def prepare(config: Path, folder: Path, data: Path) -> None:
    """Weights are seeded, and norms get a scale, a shift and another scan's statistics."""
    from skerry.convert._convert import convert
    from skerry.convert._pointcept.segmentor import build

    torch.manual_seed(0)
    model, pipeline, _ = build(config)
    example = thinned(data, "kitti_000005.bin")
    for module in model.modules():
        if isinstance(module, torch.nn.LayerNorm | torch.nn.BatchNorm1d):
            module.weight.uniform_(0.7, 1.3)
            module.bias.normal_(0, 0.2)
        if isinstance(module, torch.nn.BatchNorm1d):
            module.train().momentum = 1.0
    model(pipeline.input_for(example))
    torch.save({"state_dict": model.state_dict()}, folder / "model.pth")
    example.tofile(folder / "example.bin")
    network = convert(config, folder / "model.pth", folder / "example.bin")[0]
    network.save(folder / "float32.safetensors")
    network.quantized([example]).save(folder / "int8.safetensors")
    (folder / "config").write_text(str(config))


def load(folder: Path, side: str) -> sk.Network:
    if side == "bfloat16":
        return sk.Network.load(folder / "float32.safetensors", precision=side)
    return sk.Network.load(folder / f"{side}.safetensors")


def _by_sdpa(qkv: Tensor, offsets: Tensor, *_: Any, softmax_scale: float, **__: Any) -> Tensor:
    """In float32, which is the faster here. The patches of one scan are equally long."""
    q, k, v = torch.unflatten(qkv, 0, (len(offsets) - 1, -1)).permute(2, 0, 3, 1, 4)
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=softmax_scale)
    return out.transpose(1, 2).flatten(0, 1)


@torch.no_grad()
def _serve(folder: Path, side: str, data: Path) -> None:
    points = thinned(data, "kitti_000000.bin")
    if side != "peer":
        network = load(folder, side)
        return serve(lambda: network.label(points))
    from skerry import flash_attn
    from skerry.convert._pointcept.segmentor import InFloat32, build

    vars(flash_attn)["flash_attn_varlen_qkvpacked_func"] = _by_sdpa
    drop_ins = ["torch_scatter", "torch_cluster", "flash_attn", "pointcept", "cuda"]
    model, pipeline, _ = build(Path((folder / "config").read_text()), drop_ins)
    model.load_state_dict(torch.load(folder / "model.pth")["state_dict"])
    for module in model.modules():
        if hasattr(module, "indice_key"):
            module.training = True  # Only then does spconv add a bias on the CPU.
    given = pipeline.input_for(points)
    with InFloat32():
        return serve(lambda: model(dict(given)))


def race(folder: Path, data: Path, sides: list[str], rounds: int) -> None:
    os.environ.pop("SKERRY_DROP_INS", None)  # Or the peer's spconv would be the drop-in.
    processes = {side: Process(__file__, f"{folder}:{side}", data) for side in sides}
    for side, process in processes.items():
        for _ in range(1 if side == "peer" else 8):  # Until the tuner has chosen.
            process.run()
    times = [{side: own.run() for side, own in processes.items()} for _ in range(rounds)]
    seconds = {side: statistics.median(own[side] for own in times) for side in sides}
    points = thinned(data, "kitti_000000.bin")
    voxels = load(folder, "float32").voxelize(points)

    def scores(side: str) -> NDArray[np.float32]:
        return np.asarray(load(folder, side)(voxels.features, voxels.coords)["seg_logits"])

    rows, exact = [], scores("float32")
    for side, process in processes.items():
        process.__exit__()
        error = 0 if side in SIDES[:2] else np.linalg.norm(scores(side) - exact)
        rows.append(
            [
                side,
                ms(seconds[side]),
                f"{seconds[sides[0]] / seconds[side]:.1f}x",
                f"{process.peak_bytes / 1e6:.0f}",
                f"{error / np.linalg.norm(exact):.1%}" if error else "",
            ]
        )
    title = f"{len(exact):,} voxels, {sk.get_simd_target()}, {sk.get_num_threads()} threads"
    print_table(title, ["", "ms", "speed", "MB that runs add", "error"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of Pointcept")
    add_data_option(parser)
    parser.add_argument("--config", default=CONFIG, help="one that reads x, y, z and intensity")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=[*SIDES])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the model for the next run")
    args = parser.parse_args()
    set_threads(args.threads)
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "config").exists():
            prepare(args.checkout.resolve() / args.config, folder, args.data)
        race(folder, args.data, args.sides, args.rounds)


if __name__ == "__main__":
    _folder, _, _side = sys.argv[-2].rpartition(":")
    if _folder and _side in SIDES:
        _serve(Path(_folder), _side, Path(sys.argv[-1]))
    else:
        main()

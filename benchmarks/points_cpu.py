"""The point ops beside SciPy and PyTorch, and attention within patches beside the FMA peak."""

import argparse
import functools
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import cKDTree

import skerry as sk
from bench import Bench, set_threads
from harness import add_data_option, in_turn, load_points
from report import print_rows
from skerry import torch_scatter


def race_neighbours(bench: Bench) -> None:
    name, scan = load_points(bench.data, "kitti_000000.bin")
    points = np.ascontiguousarray(scan[:120_000, :3])

    def in_scipy() -> np.ndarray:
        tree = cKDTree(points, balanced_tree=False)  # Its faster way to build.
        return np.asarray(tree.query(points, 16, workers=sk.get_num_threads())[0])

    own = functools.partial(sk.knn, points, points, 16)
    np.testing.assert_allclose(own().distances, in_scipy(), 1e-6)
    title = f"16 neighbours of {len(points):,} points of {name}, with the index"
    bench.race(title, own, {"SciPy's cKDTree": in_scipy})

    wide = np.vstack([points + np.array([200 * n, 0, 0], np.float32) for n in range(10)])
    works = {
        "knn": lambda own: sk.knn(own, own, 16),
        "radius_search": lambda own: sk.radius_search(own, own, 0.2, 16),
        "4,096 farthest points": lambda own: sk.farthest_points(own, 4096),
    }
    for op, work in works.items():
        sizes = {"few": points, "many": wide}
        seconds = in_turn({key: functools.partial(work, own) for key, own in sizes.items()}, 9)
        ratio = seconds["many"] / seconds["few"]
        bench.remarks.append(f"{op}: ten times the points take {ratio:.1f} times as long.")


def race_groups(bench: Bench, rows: int, groups: int) -> None:
    values, index = torch.randn(rows, 64), torch.randint(groups, (rows,))

    def by_index_add() -> torch.Tensor:
        counts = torch.bincount(index, minlength=groups).clamp_(min=1)
        return values.new_zeros(groups, 64).index_add_(0, index, values).div_(counts[:, None])

    own = functools.partial(torch_scatter.scatter_mean, values, index, 0, dim_size=groups)
    torch.testing.assert_close(own(), by_index_add())
    shape = f"{rows:,} x 64 into {groups:,}"
    bench.race(f"scatter_mean, {shape}", own, {"index_add_": by_index_add})
    offsets = torch.searchsorted(index.sort().values, torch.arange(groups + 1))
    for reduce in ("mean", "max"):
        bench.race(
            f"segment_csr, {reduce}, {shape}",
            functools.partial(torch_scatter.segment_csr, values, offsets, reduce=reduce),
            {"segment_reduce": functools.partial(_in_pytorch, values, offsets, reduce)},
        )


def _in_pytorch(values: torch.Tensor, offsets: torch.Tensor, reduce: str) -> torch.Tensor:
    return torch.segment_reduce(values, reduce, offsets=offsets, unsafe=True)


def race_attention(bench: Bench, heads: int = 4, patches: int = 30) -> None:
    count = 1024 * patches
    q, k, v = torch.randn(count, 3, heads, 16).permute(1, 2, 0, 3)[:, None]
    starts = np.arange(count) // 1024 * 1024
    pattern = sk.Pattern.from_ranges(starts, starts + 1024, count)
    cut = [own[0].unflatten(1, (patches, 1024)) for own in (q, k, v)]
    bench.race(
        f"attention, {heads} heads of 16, {patches} patches of 1,024",
        functools.partial(sk.sparse_attention, q, k, v, pattern),
        {"sdpa": lambda: torch.nn.functional.scaled_dot_product_attention(*cut)},
        flops=4 * count * 1024 * heads * 16,
    )


@torch.no_grad()
def run(bench: Bench) -> None:
    race_neighbours(bench)
    for rows, groups in ((2_000, 500), (120_000, 30_000), (120_000, 100)):
        race_groups(bench, rows, groups)
    race_attention(bench)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--build", type=Path, default=Path("build/release"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    set_threads(args.threads)
    bench = Bench(args.build, args.data, args.rounds)
    run(bench)
    print_rows(f"{sk.get_simd_target()}, {args.threads} threads", bench.rows)
    print("", *(f"- {remark}" for remark in bench.remarks), sep="\n")


if __name__ == "__main__":
    main()

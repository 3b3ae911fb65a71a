"""Every op family on the CPU, beside its peers and the machine's limits."""

import argparse
import importlib
import os
import statistics
import sys
import tempfile
from pathlib import Path

import torch

import skerry as sk
from bench import Bench, set_threads
from harness import add_data_option
from report import draw_chart, print_rows

FAMILIES = (
    "conv",
    "network",
    "detectors",
    "points",
    "minkowski",
    "attention",
    "graphs",
    "language",
    "dense",
    "rows",
    "scaling",
    "host",
)


def describe_machine(bench: Bench) -> str:
    peak, bandwidth = (
        statistics.median(bench.limit(name) for _ in range(9)) / 1e9
        for name in ("fma_peak", "read_bandwidth")
    )
    return (
        f"{sk.devices()[0].description['name']}, {sk.get_simd_target()}, "
        f"{sk.get_num_threads()} threads, {peak:.0f} GFLOP/s, {bandwidth:.0f} GB/s; "
        f"PyTorch {torch.__version__}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--build", type=Path, default="build/release", help="the C++ build")
    parser.add_argument("--only", nargs="+", choices=(*FAMILIES, "spconv"), default=FAMILIES)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--chart", type=Path, default="build/performance.png")
    parser.add_argument("--earlier", type=Path, help="a folder with an earlier skerry package")
    parser.add_argument("--fbgemm", type=Path, help="a Python that has fbgemm-gpu-cpu")
    args = parser.parse_args()
    set_threads(args.threads)
    bench = Bench(args.build.resolve(), args.data, args.rounds, args.earlier, args.fbgemm)
    title = describe_machine(bench)
    for family in args.only:
        print(f"Timing {family}", file=sys.stderr)
        torch.manual_seed(0)
        importlib.import_module(f"{family}_cpu".replace("spconv", "network")).run(bench)
    print_rows(title, bench.rows)
    print("", *(f"- {remark}" for remark in bench.remarks), sep="\n")
    draw_chart(title, bench.rows, args.chart)
    print(f"\nThe chart is in {args.chart}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:  # So that every run tunes afresh.
        os.environ["SKERRY_CACHE_DIR"] = cache
        main()

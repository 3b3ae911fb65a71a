"""Builds MinkowskiEngine 0.5.4 or TorchSparse 1.4 for the CPU, from a checkout, into a folder.

Their own set-up scripts no longer run. With that folder on PYTHONPATH, the tests and the benchmarks
compare Skerry with them. They need libopenblas-openmp-dev and libsparsehash-dev.
"""

import argparse
import shutil
from pathlib import Path

from torch.utils import cpp_extension


def build(name: str, sources: list[Path], includes: list[Path], work: Path, into: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    cpp_extension.load(
        name,
        [str(source) for source in sources],
        extra_cflags=["-O3", "-fopenmp", "-DCPU_ONLY", "-w"],
        extra_ldflags=["-fopenmp", "-lopenblas"],
        extra_include_paths=[str(folder) for folder in includes],
        build_directory=str(work),
    )
    into.mkdir(parents=True, exist_ok=True)
    shutil.copy(work / f"{name}.so", into)


def minkowski(checkout: Path, out: Path) -> None:
    shutil.copytree(checkout / "MinkowskiEngine", out / "MinkowskiEngine", dirs_exist_ok=True)
    source = checkout / "src"
    sources = [*source.glob("*.cpp"), checkout / "pybind/minkowski.cpp"]
    includes = [source, source / "3rdparty"]
    build("_C", sources, includes, out / ".minkowski", out / "MinkowskiEngineBackend")


def torchsparse(checkout: Path, out: Path) -> None:
    package = out / "torchsparse"
    shutil.copytree(
        checkout / package.name, package, ignore=lambda *_: ["backend"], dirs_exist_ok=True
    )
    sources = list((checkout / "torchsparse/backend").rglob("*_cpu.cpp"))
    build("backend", sources, [], out / ".torchsparse", package)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, default="build/peers")
    args = parser.parse_args()
    for checkout in args.checkouts:
        builder = minkowski if (checkout / "MinkowskiEngine").is_dir() else torchsparse
        builder(checkout.resolve(), args.out.resolve())


if __name__ == "__main__":
    main()

"""Reads the hot CUDA kernels' machine code in a build, and fails if one lacks what it needs."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

LOAD, STORE = r"LDG\.E\.128", r"STG\.E\.128"
COPY, TENSOR = r"LDGSTS\.E\.BYPASS\.128", r"\b[HI]MMA\."
SPILL = r"\b(STL|LDL)\b"
REGISTERS_OF_A_MULTIPROCESSOR, BLOCK_THREADS = 65536, 128


class Need(NamedTuple):
    source: str
    kernel: str  # A pattern for demangled names.
    instructions: tuple[str, ...]
    blocks: int = 1  # That many must fit a multiprocessor's registers.


NEEDS = [
    Need("path_float32.cu", "row_kernel", (COPY, STORE), 2),
    Need("path_float32.cu", "outer_kernel", (COPY,), 2),
    Need("path_float64.cu", "row_kernel", (COPY, STORE), 2),
    Need("path_tf32.cu", "row_kernel", (COPY, TENSOR, STORE), 2),
    Need("path_tf32.cu", "outer_kernel", (COPY, TENSOR), 2),
    *(
        Need(f"path_{half}.cu", "(row|outer)_kernel", (COPY, TENSOR), 2)
        for half in ("float16", "bfloat16")
    ),
    Need("integer_product.cu", "integer_kernel", (COPY, TENSOR), 2),
    Need("forward.cu", "gather_kernel", (LOAD, STORE), 3),
    Need("backward.cu", "gather_kernel", (LOAD, STORE), 3),
    Need("products.cu", "SumNeighbours", (LOAD, STORE), 5),
    Need("products.cu", "SampleProducts", (LOAD,), 5),
    Need("tile_forward.cu", "tile_kernel", (COPY, TENSOR), 3),
    Need("tile_backward.cu", "tile_kernel", (COPY, TENSOR), 2),
    Need("lists.cu", "process_items", (LOAD,), 2),
    Need("rows/cuda/kernels.cu", "SumSegments|CopyRows|FollowPaths", (LOAD, STORE), 2),
    Need("update.cu", "Sgd|Adam|RowwiseAdagrad|LambRows", (LOAD, STORE), 4),
    Need(
        "elementwise/cuda/kernels.cu",
        r"MapThread<(?!.*Complex).*, (float|double|int|long|short|skerry::B?Float16)>>",
        (LOAD,),
        4,
    ),
    Need(
        "elementwise/cuda/kernels.cu",
        r"MapThread<.*>, (float|skerry::BFloat16), \1(, \1)?>",
        (STORE,),
        4,
    ),
]


def output_of(*command: str | Path, given: str | None = None) -> str:
    return subprocess.run(command, input=given, capture_output=True, text=True, check=True).stdout


def kernels_in(path: Path) -> Iterator[tuple[str, int, str]]:
    """The name, the registers and the code of each."""
    usage = output_of("cuobjdump", "--dump-resource-usage", path)
    registers = dict(re.findall(r"Function (\S+):\s+REG:(\d+)", usage))
    _, *parts = re.split(r"Function : (\S+)", output_of("cuobjdump", "-sass", path))
    names = output_of("c++filt", given="\n".join(parts[::2])).splitlines()
    for name, symbol, code in zip(names, parts[::2], parts[1::2], strict=True):
        yield name, int(registers[symbol]), code


def faults_of(need: Need, kernels: list[tuple[str, int, str]]) -> Iterator[str]:
    found = [kernel for kernel in kernels if re.search(need.kernel, kernel[0])]
    if not found:
        yield f"no kernel matches {need.kernel}"
    for name, registers, code in found:
        lacks = [wanted for wanted in need.instructions if not re.search(wanted, code)]
        problems = [f"has no {wanted}" for wanted in lacks]
        if re.search(SPILL, code):
            problems.append("uses local memory")
        if registers * BLOCK_THREADS * need.blocks > REGISTERS_OF_A_MULTIPROCESSOR:
            problems.append(f"has {registers} registers, too many for {need.blocks} blocks")
        yield from (f"{name.replace('skerry::', '')[:160]} {problem}" for problem in problems)


def compiled_for(architecture: str, entry: dict[str, str], built: Path) -> Path:
    """Device code alone, with the build's other flags."""
    cubin = built.with_suffix(f".{architecture}.cubin")
    if not cubin.exists() or cubin.stat().st_mtime < built.stat().st_mtime:
        flags = re.sub(r"\S*(--generate-code|-Xfatbin)\S*| -c | -o \S+", " ", entry["command"])
        command = f"{flags} -cubin -arch={architecture} -o {cubin}"
        subprocess.run(command, shell=True, cwd=entry["directory"], check=True)
    return cubin


def check_source(build: Path, source: str, others: list[str]) -> list[str]:
    entries = json.loads((build / "compile_commands.json").read_text())
    (entry,) = (e for e in entries if re.search(rf"/src/.*/{source}$", e["file"]))
    built = build / entry["command"].rpartition(" -o ")[2]
    return [
        f"{path.name}: {fault}"
        for path in (built, *(compiled_for(other, entry, built) for other in others))
        for kernels in [list(kernels_in(path))]
        for need in NEEDS
        if need.source == source
        for fault in faults_of(need, kernels)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build by nvcc, for sm_80 or later")
    parser.add_argument("others", nargs="*", help="architectures to compile and read too: sm_90")
    args = parser.parse_args()
    build, sources = args.build.resolve(), {need.source for need in NEEDS}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = pool.map(lambda source: check_source(build, source, args.others), sources)
        faults = sorted(fault for own in found for fault in own)
    print(*faults, f"check_sass: {len(NEEDS)} kinds of kernel, {len(faults)} faults", sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()

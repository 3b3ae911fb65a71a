"""Lints every source file once, in the batch and with the flags of the first build that has it."""

import argparse
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = ("src", "python", "tests", "examples", "benchmarks")

# Warnings are the compiler's business, and clang does not know all of GCC's other flags.
KEPT_FLAGS = ("-D", "-I", "-std", "-fopenmp")
KEPT_PAIRS = ("-isystem", "-include", "-x")


def parsing_flags(command: list[str]) -> list[str]:
    return [
        flag
        for before, flag in itertools.pairwise(command)
        if flag.startswith(KEPT_FLAGS) or flag in KEPT_PAIRS or before in KEPT_PAIRS
    ]


def sources_of(unit: Path) -> list[Path]:
    """The file itself, or those that a unity build compiles together in it."""
    if unit.parent.name != "Unity":
        return [unit.resolve()]
    return [Path(name).resolve() for name in re.findall(r'#include "(.*)"', unit.read_text())]


def passes(command: list[str]) -> bool:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout, done.stderr, flush=True)
    return done.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clang_tidy")
    parser.add_argument("builds", nargs="+", type=Path, help="folders with compile_commands.json")
    parser.add_argument("--only", nargs="+", type=Path, help="lint just these files")
    args = parser.parse_args()

    # omp.h and backtrace.h come with GCC.
    gcc_headers = subprocess.check_output(["g++", "-print-file-name=include"], text=True).strip()
    extra = ["-w", "-idirafter", gcc_headers, "-DHWY_COMPILE_ONLY_STATIC"]
    everything = [file for folder in FOLDERS for file in (ROOT / folder).rglob("*.c[cu]")]
    waiting = {file.resolve() for file in args.only or everything}
    count = len(waiting)
    commands = []
    for build in args.builds:
        for entry in json.loads((build / "compile_commands.json").read_text()):
            command = shlex.split(entry["command"])
            files = [file for file in sources_of(Path(entry["file"])) if file in waiting]
            if files and "nvcc" not in command[0]:  # The emulated build has those files as C++.
                waiting -= set(files)
                *others, last = files
                flags = parsing_flags(command) + extra + [f"-include{file}" for file in others]
                commands.append([args.clang_tidy, "--quiet", str(last), "--", *flags])
    for file in sorted(waiting):
        print(f"{file.relative_to(ROOT)}: not linted, since no build here has it")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = list(pool.map(passes, commands)).count(False)
    print(f"clang-tidy: {count - len(waiting)} files, {failures} with findings")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()

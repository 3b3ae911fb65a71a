"""Plants faults in a copy of the CUDA code, and fails unless the emulated tests catch each.

All are compiled in at once, and the environment switches one on, so there is only one build.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faults import FAULTS

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ("cmake", "examples", "include", "src", "tests")


def planted_files():
    texts = {}
    for number, fault in enumerate(FAULTS):
        text = texts.setdefault(fault.file, (ROOT / fault.file).read_text())
        if text.count(fault.right) != 1:
            sys.exit(f"{fault.file} has {fault.right!r} {text.count(fault.right)} times")
        wrong = fault.wrong.replace("$", f"is_planted({number})")
        texts[fault.file] = text.replace(fault.right, wrong)
    return texts


def build(tree):
    for folder in SOURCES:
        shutil.copytree(ROOT / folder, tree / folder, dirs_exist_ok=True)
    for name in ("CMakeLists.txt", "CMakePresets.json"):
        shutil.copy2(ROOT / name, tree)
    for name, text in planted_files().items():
        (tree / name).write_text(f'#include "{tree}/tests/planted/planted.h"\n{text}')
    targets = {f"{fault.test}_test" for fault in FAULTS}
    for command in (
        ["--preset", "cuda-emulated", "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"],
        ["--build", "--preset", "cuda-emulated", "--target", *targets],
    ):
        settings = os.environ | {"CCACHE_BASEDIR": str(tree)}
        subprocess.run(["cmake", *command], cwd=tree, env=settings, check=True)


def first_failure(tree, test, number):
    """The name of the test that fails or ends the program, if any does."""
    program = next((tree / "build").rglob(f"{test}_test"))
    settings = os.environ | {"SKERRY_PLANTED_FAULT": str(number), "ASAN_OPTIONS": "symbolize=0"}
    command = [program, "--gtest_fail_fast", "--gtest_filter=*/cuda"]
    done = subprocess.run(command, env=settings, capture_output=True, text=True)
    started = [line.split()[-1] for line in done.stdout.splitlines() if line.startswith("[ RUN")]
    failed = [line.split()[3] for line in done.stdout.splitlines() if line.startswith("[  FAILED")]
    return None if done.returncode == 0 else (failed or started[::-1])[0].rstrip(",")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path, nargs="?", help="without it, only checks that all apply")
    parser.add_argument("--only", type=int, nargs="+", default=range(len(FAULTS)))
    args = parser.parse_args()
    planted_files()
    if args.tree is None:
        return
    tree = args.tree.resolve()
    build(tree)
    faults = [FAULTS[number] for number in args.only]
    tests = sorted({fault.test for fault in faults})
    missed = Counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        if broken := list(
            filter(None, pool.map(lambda test: first_failure(tree, test, -1), tests))
        ):
            sys.exit(f"These fail without any fault: {broken}")
        catchers = pool.map(lambda n: first_failure(tree, FAULTS[n].test, n), args.only)
        for number, fault, catcher in zip(args.only, faults, catchers, strict=True):
            print(f"{number}: {fault.kind} in {fault.file}: {catcher or 'MISSED'}", flush=True)
            missed[fault.kind] += catcher is None
    for kind, count in Counter(fault.kind for fault in faults).items():
        print(f"{kind}: {count - missed[kind]} of {count} caught")
    sys.exit(missed.total() > 0)


if __name__ == "__main__":
    main()

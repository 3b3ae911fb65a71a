"""Runs PyG's own tests with Skerry's layers in place of its own.

    python scripts/pyg_tests.py CHECKOUT [pytest's arguments]

CHECKOUT is PyG's repository, at the version that is installed. The test files that reach the five
layers run twice, first on PyG's layers. This fails if a test passes on those and not on Skerry's.
"""

import argparse
import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).resolve().parents[1]
LAYERS = ("GATConv", "GATv2Conv", "GCNConv", "SAGEConv", "TransformerConv")
# Models, layers and fixtures of PyG's that are built of those.
USERS = (
    "GCN|GAT|GraphSAGE|GraphUNet|AttentiveFP|RECT_L|SGFormer|Polynormer|GPSE|HEATConv|"
    "AntiSymmetricConv|hetero_model|graphgym"
)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests() -> None:
    """This file is also the plugin of both runs."""
    import torch

    # PyG and its tests call `torch.jit.script`, which PyTorch 2.16 keeps only in private.
    vars(torch.jit).setdefault("script", torch.jit._script.script)
    importlib.import_module("torch_geometric")
    if os.environ["PYG_TESTS_LAYERS"] != "skerry":
        return
    import skerry.torch as skt

    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "torch_geometric":
            for layer in vars(module).keys() & LAYERS:
                setattr(module, layer, getattr(skt, layer))


def pytest_terminal_summary(terminalreporter: Any) -> None:
    passed = [report.nodeid for report in terminalreporter.stats.get("passed", ())]
    Path(os.environ["PYG_TESTS_PASSED"]).write_text(json.dumps(passed))


def passing_tests(checkout: Path, layers: str, arguments: list[str]) -> set[str]:
    with tempfile.TemporaryDirectory() as folder:
        passed = Path(folder) / "passed.json"
        paths = [str(ROOT / "scripts"), os.environ.get("PYTHONPATH")]
        settings = {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "PYG_TESTS_LAYERS": layers,
            "PYG_TESTS_PASSED": str(passed),
        }
        quiet = ["-qqq", "--capture=fd", "--color=no", "--continue-on-collection-errors"]
        command = [sys.executable, "-m", "pytest", "-p", Path(__file__).stem, *quiet, *arguments]
        subprocess.run(command, cwd=checkout, env=os.environ | settings, check=False)
        return set(json.loads(passed.read_text())) if passed.exists() else set()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path)
    options, arguments = parser.parse_known_args()
    reaches = re.compile(rf"\b({'|'.join(LAYERS)}|{USERS})\b")
    files = [
        str(path.relative_to(options.checkout))
        for path in sorted(options.checkout.glob("test/**/test_*.py"))
        # These start servers, or fetch language models.
        if not {"distributed", "llm"} & {path.parent.name, path.parent.parent.name}
        and reaches.search(path.read_text())
    ]
    if not files:
        parser.error(f"{options.checkout}/test has none of PyG's tests")
    theirs = passing_tests(options.checkout, "pyg", ["--tb=no", *files, *arguments])
    ours = passing_tests(options.checkout, "skerry", ["--tb=short", *files, *arguments])
    print(f"{len(theirs)} tests pass on PyG's layers, and {len(theirs & ours)} of them on Skerry's")
    print(*sorted(theirs - ours), sep="\n")
    sys.exit(not theirs or not theirs <= ours)


if __name__ == "__main__":
    main()

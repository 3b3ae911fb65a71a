"""Follows each tutorial from its first step: saves its scripts, and runs its commands."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def without_figures(text):
    """Times and counts follow the machine."""
    return re.sub(r"\d[\d.,]*", "0", text).split()


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/tutorial-*.md")), ids=lambda p: p.stem)
@pytest.mark.usefixtures("build")
def test_a_tutorial_can_be_followed(page, tmp_path):
    text = page.read_text("utf-8")
    if "OpenPCDet/" in text:
        command = [sys.executable, ROOT / "tests/python/stand_in_configs.py", tmp_path]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": ROOT / "examples"}, check=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"SKERRY": str(ROOT), "PATH": path, "CUDA_VISIBLE_DEVICES": ""}
    printed = ""
    for kind, body in BLOCK.findall(text[text.index("\n## 1.") :]):
        if kind == "python":
            (tmp_path / body.split()[1]).write_text(body, "utf-8")
        elif kind == "sh":
            done = subprocess.run(
                ["bash", "-ec", f"{body}env -0 >.environment"],
                cwd=tmp_path,
                env=environment,
                text=True,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            printed = done.stdout
            assert done.returncode == 0, body + printed
            lines = (tmp_path / ".environment").read_text().split("\0")
            environment = dict(line.split("=", 1) for line in lines if line)
        else:
            assert without_figures(printed) == without_figures(body), printed
    assert (tmp_path / "top.png").stat().st_size > 5000

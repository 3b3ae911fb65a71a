"""Runs the ```python blocks of README.md and of each page in docs/, a page as one script."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    str(page.relative_to(ROOT))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if BLOCK.search(page.read_text("utf-8")) and not page.name.startswith("tutorial-")
]


def script_of(text):
    """The code, each line where it stands in the page, so that a traceback points there."""
    script = ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


@pytest.mark.parametrize("page", PAGES)
@pytest.mark.slow
def test_the_python_in_a_page_runs(page, tmp_path):
    script = tmp_path / Path(page).name
    script.write_text(script_of((ROOT / page).read_text("utf-8")), "utf-8")
    paths = filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "examples")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, check=True)


def anchors_in(page):
    titles = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text("utf-8")), re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_and_named_files_exist(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", re.sub(r"`[^`]*`", "", prose)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_in(target), link
    folders = ("benchmarks", "cmake", "examples", "include", "python", "scripts", "src", "tests")
    files = [str(path) for folder in folders for path in (ROOT / folder).rglob("*")]
    files += re.findall(r"^# (\w+\.py)$", page.read_text("utf-8"), re.M)  # A tutorial's own.
    for name in re.findall(r"`([\w/-]+\.(?:h|cc|cu|cuh|py|sh|cmake))`", prose):
        assert any(f"/{file}".endswith(f"/{name}") for file in files), name

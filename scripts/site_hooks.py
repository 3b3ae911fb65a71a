"""For MkDocs: the README becomes the front page, and each linked source file a page of its own."""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
LINK = re.compile(r"(?s)```.*?```|`[^`]*`|\]\((?!https?:|#)([^)#]+)")


def uri_of(path: Path) -> str:
    if path == ROOT / "README.md":
        return "index.md"
    if path.is_relative_to(DOCS):
        return str(path.relative_to(DOCS))
    return f"source/{str(path.relative_to(ROOT)).removesuffix('.md')}.md"


def markdown_of(path: Path) -> str:
    if path.suffix == ".md":
        return path.read_text("utf-8")
    title = f"# {path.relative_to(ROOT)}\n\n"
    if path.is_dir():
        return title + "".join(
            f"- [{p.name}]({path.name}/{p.name})\n" for p in sorted(path.iterdir())
        )
    return f"{title}````\n{path.read_text('utf-8')}````\n"


def relinked(path: Path) -> tuple[str, list[Path]]:
    """The page with its links as the site needs them, and the texts that they lead to."""
    targets = []

    def relink(found: re.Match[str]) -> str:
        if found[1] is None or not (target := (path.parent / found[1]).resolve()).exists():
            return found[0]  # Code, or a dead link for MkDocs to report.
        if target.suffix != ".png":
            targets.append(target)
        return "](" + os.path.relpath(uri_of(target), Path(uri_of(path)).parent)

    return LINK.sub(relink, markdown_of(path)), targets


def on_files(files: Files, config: MkDocsConfig) -> Files:
    waiting, done = [ROOT / "README.md", *DOCS.glob("*.md")], set()
    while waiting:
        if (path := waiting.pop()) in done:
            continue
        done.add(path)
        text, targets = relinked(path)
        waiting += targets
        if stored := files.get_file_from_path(uri_of(path)):
            files.remove(stored)
        files.append(File.generated(config, uri_of(path), content=text))
    return files

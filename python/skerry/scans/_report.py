"""What `skerry run` says and draws as its files are done."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from skerry.scans._batch import Batch
from skerry.scans._errors import naming, printable
from skerry.scans._job import SKIPPED, Outcome, Run
from skerry.scans._output import check_output, writing
from skerry.scans._sketch import Sketch
from skerry.scans._truth import Confusion


def warn(text: object) -> None:
    print(printable(f"skerry: {text}"), file=sys.stderr)


def check_preview(path: Path, batch: Batch, run: Run) -> None:
    if importlib.util.find_spec("PIL") is None:
        raise ValueError("--preview needs Pillow: pip install 'skerry[scans]'")
    with naming(path):
        if path.suffix.lower() != ".png":
            raise ValueError("--preview must be a .png file")
        others = (run.model.path, *batch.outputs, *batch.outputs.values())
        if path.is_symlink() and path.resolve() in (other.resolve() for other in others):
            raise ValueError("it is a link to the model, a scan or an output")
        if path.parent.exists() or batch.folder is None or not _is_same(path.parent, batch.folder):
            check_output(path, run.options.overwrite or run.resumes)


def _is_same(first: Path, second: Path) -> bool:
    return first.resolve() == second.resolve()


class Report:
    def __init__(self, batch: Batch, run: Run) -> None:
        self._batch, self._run, self._bar = batch, run, None
        self._done, self.failures = 0, 0
        self._sketch: Sketch | None = None
        self._confusion: Confusion | None = None
        self._drawn: list[Path] = []

    @contextlib.contextmanager
    def showing_progress(self) -> Iterator[None]:
        if not sys.stderr.isatty() or importlib.util.find_spec("tqdm") is None:
            yield
            return
        from tqdm import tqdm

        scans = len(self._batch.outputs)
        layout = "{percentage:3.0f}%|{bar}| {n:.1f}/{total} scans [{elapsed}<{remaining}]"
        bar: Any = tqdm(total=scans, bar_format=layout, delay=2 * (scans == 1), leave=scans > 1)
        self._bar = bar
        with bar:
            yield

    def progress(self, share: float) -> None:
        if self._bar is not None:
            self._bar.update(0.9 * share)  # Short of the whole, since the writing is still to come.

    def add(self, scan: Path, outcome: Outcome | ValueError) -> None:
        if self._bar is not None and len(self._batch.outputs) == 1:
            self._bar.close()  # Or `write` would draw a bar that was not yet due, and leave it.
        say = print if self._bar is None else self._bar.write
        if isinstance(outcome, ValueError):
            self.failures += 1
            say(printable(f"skerry: {outcome}"), file=sys.stderr)
        else:
            say(printable(f"{self._batch.outputs[scan]}: {outcome.summary}"))
            if outcome == SKIPPED and (self._run.draws or self._run.truth is not None):
                say(printable(f"skerry: --preview and --truth leave out {scan}"), file=sys.stderr)
            if (sketch := outcome.sketch) is not None:
                self._sketch = sketch if self._sketch is None else self._sketch + sketch
                self._drawn.append(scan)
            if (counts := outcome.confusion) is not None:
                self._confusion = counts if self._confusion is None else self._confusion + counts
        sys.stdout.flush()  # A log shows what was done, even if the process is killed.
        self._done += 1
        if self._bar is not None:
            self._bar.update(self._done - self._bar.n)

    def finish(self, preview: Path | None, classes: Sequence[str]) -> None:
        run, total = self._run, len(self._batch.outputs)
        if run.truth is not None and self._confusion is not None:
            print("\n".join(map(printable, run.truth.table(self._confusion))))
        if self.failures and total > 1:
            warn(f"{self.failures} of {total} scans failed")
        if preview is not None and self._sketch is not None:
            from skerry.scans._preview import draw

            with naming(preview):
                closest = min(self._drawn, key=lambda scan: scan.stat().st_mode & 0o066)
                with writing(preview, run.options.overwrite, closest, run.resumes) as file:
                    draw(file, self._sketch, classes, run.finds_boxes)

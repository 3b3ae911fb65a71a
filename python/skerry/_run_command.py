"""`skerry run`: many scans, of which some may fail."""

import argparse
import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator
from pathlib import Path

import skerry as sk
from skerry import recordings
from skerry.scans import _cluster
from skerry.scans._batch import Batch, plan
from skerry.scans._box_files import BOX_FORMATS
from skerry.scans._errors import naming
from skerry.scans._field import Field
from skerry.scans._footprint import Grid
from skerry.scans._job import SKIPPED, Job, Run, version_if_any
from skerry.scans._metres import UNITS, scaling
from skerry.scans._model import Model
from skerry.scans._options import Options
from skerry.scans._output import remove_partials
from skerry.scans._read import SUFFIXES, check_origin, parse_columns
from skerry.scans._receipt import receipt_beside
from skerry.scans._report import Report, check_preview, warn
from skerry.scans._runner import InTurn, Runner, Task
from skerry.scans._survey import Survey, rims_for
from skerry.scans._tiles import TILE_SIZE, grid_of, settings_of
from skerry.scans._truth import Truth

_MOST_WORKERS = 256


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, kinds = parser.add_argument, ", ".join([*SUFFIXES, *recordings.SUFFIXES])
    add("scans", metavar="SCAN", nargs="+", type=Path, help=f"{kinds}, or a folder")
    add("-o", "--output", metavar="OUT", required=True, help="a file, or for many scans a folder")
    add("--overwrite", action="store_true", help="allow replacing a file, or a field of a scan")
    add("--preview", metavar="TOP.png", type=Path, help="draw the labels or boxes from above")

    add = parser.add_argument_group("reading").add_argument
    add("--columns", help="the width of a .bin file (4), or names, as in x,y,z,intensity")
    add("--origin", type=float, nargs=3, metavar=("X", "Y", "Z"), help="taken from each point")
    add("--units", nargs="+", choices=UNITS, help="of x and y, and of z (the file's, or else m)")
    add("--topic", help="a recording's clouds, if it has several topics of them")

    add = parser.add_argument_group("results").add_argument
    add("--field", default="label", help="the name of the labels in the output (label)")
    add("--codes", nargs="+", metavar="CODE", help="what is written for each class, as in 2,1,6")
    add("--truth", metavar="FIELD", help="print each class's IoU against this field")
    add("--format", choices=["json", "csv"], help="of the boxes in an output folder (json)")
    add("--output-topic", help="the topic that a recording gains")

    group = parser.add_argument_group("many files")
    add, add_either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add("--survey", action="store_true", help="label the files as if they were one")
    add("--resume", action="store_true", help="skip the outputs that are done")
    add_either("--workers", type=int, metavar="N", help="start N worker processes, with Dask")
    add_either("--scheduler", metavar="ADDRESS", help="use the workers of this Dask scheduler")

    add = parser.add_argument_group("the network").add_argument
    add("--tile-size", type=int, default=TILE_SIZE, help=f"voxels in a tile ({TILE_SIZE})")
    add("--device", help="cpu or cuda")
    add("--precision", choices=["float32", "bfloat16", "float16"], help="by default as stored")


def _options(flags: argparse.Namespace) -> Options:
    """What would fail for every scan fails here, once."""
    given = {field.name: getattr(flags, field.name) for field in dataclasses.fields(Options)}
    if flags.codes is not None:
        words = " ".join(flags.codes).replace(",", " ").split()
        if not all(word.isdecimal() for word in words):
            raise ValueError(f"--codes must be whole numbers, got {' '.join(flags.codes)}")
        given["codes"] = [int(word) for word in words]
    if flags.columns is not None:
        given["columns"] = parse_columns(flags.columns)
    if flags.units is not None:
        scaling(flags.units)
    check_origin(flags.origin)
    if flags.tile_size < 1:
        raise ValueError(f"--tile-size must be at least 1, got {flags.tile_size}")
    if flags.workers is not None and not 1 <= flags.workers <= _MOST_WORKERS:
        raise ValueError(f"--workers must be from 1 to {_MOST_WORKERS}, got {flags.workers}")
    return Options(**given)


def _box_suffix(flags: argparse.Namespace, network: sk.Network) -> str | None:
    """None for labels. A network that gives both gives labels if the flags speak of them."""
    suffix, labels = Path(flags.output).suffix.lower(), bool(grid_of(network).output)
    of_labels = {"--field": flags.field != "label", "--codes": flags.codes, "--truth": flags.truth}
    asked = [flag for flag, value in (of_labels | {"--survey": flags.survey}).items() if value]
    is_scan = suffix in SUFFIXES and suffix not in BOX_FORMATS
    if not getattr(network, "is_detector", False) or (labels and (asked or is_scan)):
        settings_of(network)
        if flags.format is not None or suffix == ".json":
            raise ValueError("it gives labels, and JSON and --format are for a detector's boxes")
        return None
    if asked:
        raise ValueError(f"it gives boxes, and {asked[0]} is for labels")
    if flags.format is not None and suffix in BOX_FORMATS and suffix != f".{flags.format}":
        raise ValueError(f"--format {flags.format} contradicts the output's name, {flags.output}")
    return f".{flags.format or 'json'}"


def _check_survey(batch: Batch) -> None:
    for scan, output in batch.outputs.items():
        if recordings.is_recording(scan):
            raise ValueError(f"{scan}: a recording cannot be a part of a --survey")
        if os.path.realpath(scan) == os.path.realpath(output):
            raise ValueError(
                f"{scan}: --survey cannot replace a file, since its neighbours read it: name "
                "another folder for the outputs"
            )


@contextlib.contextmanager
def _runner(flags: argparse.Namespace, batch: Batch) -> Iterator[Runner]:
    try:
        if flags.scheduler is not None:
            with _cluster.users_cluster(flags.scheduler) as runner:
                yield runner
        elif flags.workers is not None:
            with _cluster.local_cluster(min(flags.workers, len(batch.outputs))) as runner:
                yield runner
        else:
            yield InTurn()
    finally:
        if flags.resume or flags.scheduler is not None or flags.workers is not None:
            outputs = list(batch.outputs.values())
            remove_partials([*outputs, *map(receipt_beside, outputs)])


def _do_all(run: Run, batch: Batch, grid: Grid | None, runner: Runner, report: Report) -> None:
    # A worker has a working folder of its own.
    place = Path.absolute if run.is_on_cluster else Path
    scans = {place(scan): scan for scan in batch.outputs}
    jobs = {}
    for source, scan in scans.items():
        target = place(batch.outputs[scan])
        jobs[source] = Job(run, source, target, version_if_any(target))
    rims = {}
    if grid is not None:
        survey = Survey(run.model, grid, run.options, jobs, runner)
        for source, error in survey.errors.items():
            report.add(scans[source], ValueError(f"{error}; the survey goes on without it"))
        around = survey.neighbourhoods()
        jobs = {
            path: dataclasses.replace(jobs[path], neighbourhood=around[path]) for path in around
        }
        # No margin is read for an output that is done.
        checks = {path: Task(job.is_done) for path, job in jobs.items() if run.resumes}
        for source, is_done in runner.each(checks):
            if is_done is not False:
                report.add(scans[source], SKIPPED if is_done is True else is_done)
                del jobs[source], around[source]
        rims = rims_for(around)
    progress = float if run.is_on_cluster else report.progress
    tasks = {
        source: Task(functools.partial(job, progress=progress), rims.get(source, ()))
        for source, job in jobs.items()
    }
    for source, outcome in runner.each(tasks):
        report.add(scans[source], outcome)


def run(flags: argparse.Namespace) -> int:
    options, is_on_cluster = _options(flags), (flags.workers, flags.scheduler) != (None, None)
    if is_on_cluster:
        _cluster.check_installed()
    path = Path(flags.model).absolute() if is_on_cluster else Path(flags.model)
    model = Model.at(path, flags.device, flags.precision)
    network = model.load_on_cpu() if is_on_cluster else model.load()
    with naming(flags.model):
        box_suffix = _box_suffix(flags, network)
        grid = Grid(network) if flags.survey else None
    if box_suffix is None:
        Field(network, options.field, options.codes)
    truth = None if flags.truth is None else Truth(network, flags.truth, options.codes)

    batch = plan(flags.scans, flags.output, box_suffix)
    for path, reason in batch.left_out.items():
        warn(f"{path} is not {'read' if box_suffix else 'labelled'}: {reason}")
    for path, reason in batch.unreadable.items():
        warn(f"{path}: {reason}")
    if not batch.outputs:
        raise ValueError(f"{flags.scans[0]}: the folder has no scans")
    shared = Run(
        model,
        options,
        finds_boxes=box_suffix is not None,
        makes_folders=batch.folder is not None,
        resumes=flags.resume,
        is_on_cluster=is_on_cluster,
        draws=flags.preview is not None,
        truth=truth,
    )
    if flags.survey:
        _check_survey(batch)
    if flags.preview is not None:
        check_preview(flags.preview, batch, shared)

    report = Report(batch, shared)
    with _runner(flags, batch) as runner, report.showing_progress():
        _do_all(shared, batch, grid, runner, report)
    report.finish(flags.preview, grid_of(network).classes)
    return 1 if report.failures or batch.unreadable else 0

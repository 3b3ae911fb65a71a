"""`skerry convert`."""

import argparse
import contextlib
import ctypes
import importlib.util
import os
import sys
from pathlib import Path

import skerry as sk
from skerry.scans._errors import naming, printable
from skerry.scans._output import check_output, writing
from skerry.scans._read import parse_columns

_M_MMAP_THRESHOLD = -3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", metavar="CONFIG", type=Path, help="the model's config, in its project's checkout")
    add("checkpoint", metavar="CHECKPOINT", type=Path, help="its trained weights")
    add("--example", metavar="SCAN", type=Path, required=True, help="a scan to check the result on")
    add("-o", "--output", metavar="OUT", type=Path, required=True, help="a .safetensors file")
    add("--overwrite", action="store_true", help="allow replacing the output")
    add("--trust", action="store_true", help="allow a checkpoint with a pickle, which can run code")
    add("--columns", type=parse_columns, help="those of the scans, as for `skerry run`")
    smaller = parser.add_mutually_exclusive_group().add_argument
    smaller(
        "--int8", metavar="SCAN", nargs="*", type=Path, help="calibrate on the example and these"
    )
    smaller("--precision", choices=["float32", "bfloat16", "float16"], help="of the weights")


def _keep_little_idle_memory() -> None:
    """glibc and the pool would each keep hundreds of megabytes of freed maps and weights."""
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 20)
    sk.find_device("cpu").pool.cache_limit = 32 << 20


def run(options: argparse.Namespace) -> int:
    output, more_scans = options.output, options.int8 or []
    with naming(output):
        given = (options.config, options.checkpoint, options.example, *more_scans)
        if output.exists() and any(path.exists() and output.samefile(path) for path in given):
            raise ValueError("it is one of the inputs")
        check_output(output, options.overwrite)
    if importlib.util.find_spec("torch") is None:
        raise ValueError("convert needs the package 'torch': pip install 'skerry[torch]'")
    # A GPU's convolutions round to TF32, which the comparison would take for a fault.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    _keep_little_idle_memory()
    from skerry.convert._convert import convert, read_scan

    with contextlib.redirect_stdout(sys.stderr):  # The project may print.
        network, notes = convert(
            options.config, options.checkpoint, options.example, options.trust, options.columns
        )
    scan = network.scan
    assert scan is not None
    if options.int8 is not None:
        paths = dict.fromkeys([options.example, *more_scans])
        network = network.quantized([read_scan(p, network, options.columns) for p in paths])
        print(network.quantization)
    elif options.precision is not None:
        network = sk.Network.from_bytes(network.to_bytes(), precision=options.precision)
    with naming(output), writing(output, options.overwrite, options.checkpoint) as file:
        file.write(network.to_bytes())
    for note in notes:
        print(printable(f"skerry: {note}"), file=sys.stderr)
    verb = "finds" if network.is_detector else "labels"
    print(
        printable(
            f"{output}: {verb} {', '.join(scan.classes)} in scans of {', '.join(scan.columns)}"
        )
    )
    return 0

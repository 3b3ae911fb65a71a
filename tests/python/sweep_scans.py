"""Labels every scan in a folder of other projects' files, and checks that each is kept whole.

Each refusal is printed with its cause, for a person to judge. LAS files are also written as LAZ,
and the other way round. With the package `laszip`, LASzip reads those back in place of lazrs.
"""

import argparse
import collections
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np

import skerry as sk
from scan_twins import labels_in_twin
from skerry.scans import label_file

MODEL = Path(__file__).parents[2] / "examples/lidar/street_unet.safetensors"
OUTPUTS = {
    **{suffix: [suffix] for suffix in (".npy", ".pcd", ".ply")},
    **{suffix: [".las", ".laz"] for suffix in (".las", ".laz")},
}


def outcome(network, scan, folder):
    for suffix in OUTPUTS[scan.suffix.lower()]:
        output = folder / f"labelled{suffix}"
        try:
            labels = label_file(network, scan, output)
        except ValueError as error:
            print(error)
            return "refused"
        try:
            np.testing.assert_array_equal(labels_in_twin(scan, output), labels)
        except Exception:
            print(f"{scan}: as {suffix}, {traceback.format_exc(-1)}")
            return "changed"
    return "kept whole"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    scans = sorted(p for p in parser.parse_args().folder.rglob("*") if p.suffix.lower() in OUTPUTS)
    network, counts = sk.Network.load(MODEL), collections.Counter()
    for scan in scans:
        with tempfile.TemporaryDirectory() as folder:
            counts[scan.suffix.lower(), outcome(network, scan, Path(folder))] += 1
    for (suffix, result), count in sorted(counts.items()):
        print(f"{suffix}: {count} {result}")
    return not scans or any(result == "changed" for _, result in counts)


if __name__ == "__main__":
    sys.exit(main())

"""Labels every scan in a folder of other projects' files, and checks that each is kept whole.

Each refusal is printed with its cause, for a person to judge. LAS files are also written as LAZ,
and the other way round. With the package `laszip`, LASzip reads those back in place of lazrs.
A recording without clouds gets a second copy of its largest topic, which tries all but the model.
"""

import argparse
import collections
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np

import skerry as sk
from e57_files import labels_in_e57
from recording_files import added_to, contents, decoded, points_in
from scan_twins import labels_in_twin
from skerry.recordings import is_recording, read_clouds, run_recording
from skerry.recordings._messages import CLOUD
from skerry.recordings._read import open_recording
from skerry.recordings._recording import Addition
from skerry.scans import label_file

MODEL = Path(__file__).parents[2] / "examples/lidar/street_unet.safetensors"
OUTPUTS = {
    **{suffix: [suffix] for suffix in (".npy", ".pcd", ".ply", ".e57")},
    **{suffix: [suffix] for suffix in (".xyz", ".pts", ".csv", ".txt")},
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
            read = labels_in_e57 if suffix == ".e57" else labels_in_twin
            np.testing.assert_array_equal(read(scan, output), labels)
        except Exception:
            print(f"{scan}: as {suffix}, {traceback.format_exc(-1)}")
            return "changed"
    return "kept whole"


def echo(recording, topic, output):
    with recording.saving(output, False, Addition(topic, "/added", None, bytes)):
        pass


def recording_outcome(network, path, folder):
    output = folder / path.name
    try:
        recording = open_recording(path)
        if not recording.topics.total():
            raise ValueError("it has no messages")
        topic = max(+recording.topics, key=lambda t: (t.type == CLOUD, recording.topics[t]))
        if topic.type == CLOUD:
            run_recording(network, path, output, topic=topic.name, output_topic="/added")
        else:
            echo(recording, topic, output)
    except ValueError as error:
        print(f"{path}: {str(error).removeprefix(f'{path}: ')}")
        return "refused"
    try:
        contents(path)
    except Exception as error:
        print(f"{path}: the other library cannot read the original: {error!r}")
        return "not compared"
    try:
        _, added = added_to(path, output, topic.name, "/added")
        if topic.type != CLOUD:
            return "kept whole, without clouds"
        found = (points_in(decoded(topic.encoding, data))["label"].tobytes() for data in added)
        clouds = (cloud for _, cloud in read_clouds(path, topic.name))
        assert sorted(found) == sorted(np.asarray(network.label(c)).tobytes() for c in clouds)
    except Exception:
        print(f"{path}: {traceback.format_exc(-1)}")
        return "changed"
    return "kept whole"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    paths = sorted(parser.parse_args().folder.rglob("*"))
    scans = [path for path in paths if path.suffix.lower() in OUTPUTS or is_recording(path)]
    network, counts = sk.Network.load(MODEL), collections.Counter()
    for scan in scans:
        with tempfile.TemporaryDirectory() as folder:
            result = (recording_outcome if is_recording(scan) else outcome)(
                network, scan, Path(folder)
            )
            counts["ROS 2 folder" if scan.is_dir() else scan.suffix.lower(), result] += 1
    for (suffix, result), count in sorted(counts.items()):
        print(f"{suffix}: {count} {result}")
    return not scans or any(result == "changed" for _, result in counts)


if __name__ == "__main__":
    sys.exit(main())

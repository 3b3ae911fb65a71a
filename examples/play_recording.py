"""Plays a recording's clouds at their own rate, as a live sensor would, and prints the latencies.

    python examples/play_recording.py examples/lidar/street_unet.safetensors drive.mcap

A latency is the time from handing the network a message to having its labels or boxes.
"""

import argparse
import sys
import time

import numpy as np

import skerry as sk
from skerry.recordings import read_clouds

WARM_UP = 3  # The first calls tune kernels and size buffers, as a node's would at its start.


def play(network: sk.Network, recording: str, topic: str | None) -> tuple[list[float], int]:
    """Each cloud's latency in seconds, and how many started after they were due."""
    run = network.detect if network.is_detector else network.label
    latencies: list[float] = []
    late, start = 0, 0.0
    for recorded, cloud in read_clouds(recording, topic):
        if not latencies:
            for _ in range(WARM_UP):
                run(cloud)
            first, start = recorded, time.perf_counter()
        wait = start + (recorded - first) / 1e9 - time.perf_counter()
        late += bool(latencies) and wait < 0
        time.sleep(max(wait, 0))
        arrived = time.perf_counter()
        run(cloud)  # The message as it is: its bytes are read where they lie.
        latencies.append(time.perf_counter() - arrived)
    return latencies, late


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("recording", help="a .bag, .mcap or .db3 file, or a ROS 2 bag's folder")
    parser.add_argument("--topic", help="needed only if several have clouds")
    options = parser.parse_args()
    try:
        latencies, late = play(sk.Network.load(options.model), options.recording, options.topic)
    except (ValueError, OSError) as error:
        sys.exit(f"play_recording: {error}")
    median, p99, worst = 1000 * np.percentile(latencies, [50, 99, 100])
    print(f"{len(latencies)} clouds on {sk.get_num_threads()} threads; {late} started late")
    print(f"median {median:.1f} ms, 99th percentile {p99:.1f} ms, worst {worst:.1f} ms")


if __name__ == "__main__":
    main()

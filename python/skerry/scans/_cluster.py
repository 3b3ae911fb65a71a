"""Runs a task for each file on a Dask cluster."""

import asyncio
import collections
import contextlib
import importlib.util
import logging
import signal
import sys
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import skerry as sk
from skerry.scans._errors import printable
from skerry.scans._runner import Result, Shared, Task, attempt, count_uses

_LOOPBACK = "127.0.0.1"
_SHARED_BYTES = 128 << 20  # Shared results beyond this wait on a worker's disk.
_RESTART_SECONDS = 60
_LOCAL_SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.work-stealing-interval": "100ms",
    "distributed.worker.profile.enabled": False,
    # Without Dask's MALLOC_TRIM_THRESHOLD_, which gives each array fresh pages to fault in.
    "distributed.nanny.pre-spawn-environ": {"OPENBLAS_NUM_THREADS": 1},
    # The limit counts only shared results. A file's own points can be neither spilled nor paused.
    "distributed.worker.memory.target": 1.0,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.terminate": False,
}


def check_installed() -> None:
    if importlib.util.find_spec("distributed") is None:
        raise ValueError("--workers and --scheduler need Dask: pip install 'skerry[cluster]'")


@contextlib.contextmanager
def local_cluster(workers: int) -> Iterator["OnDask"]:
    """Processes that share this one's threads. They end with it, however it ends."""
    import dask
    from distributed import Client, LocalCluster

    # Whoever can reach a scheduler can run code as its user, so it asks for this run's own key.
    has_keys = importlib.util.find_spec("cryptography") is not None
    if not has_keys:
        print(
            "skerry: other users of this machine can reach the workers: pip install cryptography",
            file=sys.stderr,
        )
    threads = str(max(1, sk.get_num_threads() // workers))
    environment = dict.fromkeys(["SKERRY_NUM_THREADS", "RAYON_NUM_THREADS"], threads)
    with (
        dask.config.set(_LOCAL_SETTINGS),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host=_LOOPBACK,
            protocol="tls" if has_keys else "tcp",
            security=has_keys or None,
            dashboard_address=f"{_LOOPBACK}:0",  # Dask opens that port even without a dashboard.
            scheduler_kwargs={"dashboard": False},
            memory_limit=_SHARED_BYTES,
            silence_logs=logging.CRITICAL,
            env=environment,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        # Ctrl-C reaches the workers too, and each would print a traceback.
        client.run(_ignore_interrupts)
        yield OnDask(client)
        # So would a worker that is closed while it starts, in place of one that died.
        with contextlib.suppress(OSError, asyncio.TimeoutError):
            client.wait_for_workers(workers, timeout=_RESTART_SECONDS)
            client.run(_ignore_interrupts)


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextlib.contextmanager
def users_cluster(address: str) -> Iterator["OnDask"]:
    from distributed import Client

    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise ValueError(f"--scheduler {address} cannot be reached: {error}") from error
    with client:
        if not client.nthreads():
            print(printable(f"skerry: waiting for a worker at {address}"), file=sys.stderr)
        yield OnDask(client)


class OnDask:
    def __init__(self, client: Any) -> None:
        self._client = client

    def each(
        self, tasks: Mapping[Path, Task[Result]]
    ) -> Iterator[tuple[Path, Result | ValueError]]:
        from distributed import KilledWorker

        # Dask blames all the tasks of a worker that dies. Alone, only the guilty one fails again.
        suspects = []
        for path, future in self._as_done(tasks):
            if future.status == "error" and isinstance(future.exception(), KilledWorker):
                suspects.append(path)
            else:
                yield path, _outcome(path, future)
        for path in suspects:
            for _, future in self._as_done({path: tasks[path]}):
                yield path, _outcome(path, future)

    def _as_done(self, tasks: Mapping[Path, Task[Result]]) -> Iterator[tuple[Path, Any]]:
        """Only a few tasks for each thread are submitted ahead, so few shared results wait."""
        from distributed import as_completed

        client, waiting = self._client, collections.deque(tasks.items())
        uses, shared, paths = count_uses(tasks), dict[Shared, Any](), dict[str, Path]()
        running = as_completed(loop=client.loop)

        def submit(work: Any, *arguments: Any, kind: str) -> Any:
            key = f"skerry-{kind}-{uuid.uuid4().hex}"
            return client.submit(work, *arguments, key=key, priority=len(waiting))

        def take(need: Shared) -> Any:
            if need not in shared:
                shared[need] = submit(need, kind="margin")
            uses[need] -= 1
            return shared[need] if uses[need] else shared.pop(need)

        while waiting or paths:
            try:
                room = 2 * max(1, sum(client.nthreads().values())) if waiting else 0
                while waiting and len(paths) < room:
                    path, task = waiting.popleft()
                    future = submit(attempt, task.work, *map(take, task.needs), kind="file")
                    paths[future.key] = path
                    running.add(future)
            except Exception as error:
                raise ValueError(f"the scheduler was lost: {error}") from error
            future = next(running)
            yield paths.pop(future.key), future


def _outcome(path: Path, future: Any) -> Any:
    from distributed import KilledWorker

    try:
        return future.result()
    except KilledWorker:
        cause = "each worker that took it died, perhaps for lack of memory"
    except Exception as error:
        cause = f"the cluster failed: {type(error).__name__}: {error}"
    return ValueError(printable(f"{path}: {cause}"))

"""Behaving well inside someone else's process, with every op family."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from processes import script
from workloads import WORKLOADS


@pytest.mark.parametrize("workload", WORKLOADS)
def test_eight_threads_share_a_plan_from_its_first_use(workload):
    start, step = threading.Barrier(8), workload(2000)

    def bits(step):
        return b"".join(np.asarray(result).tobytes() for result in step())

    def work(_):
        start.wait()
        return bits(step)

    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(work, range(24))) == {bits(workload(2000))}


def test_ctrl_c_ends_a_loop_and_work_goes_on():
    script(
        """
import signal, threading, workloads
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
pool = sk.find_device("cpu").pool
for workload in workloads.WORKLOADS:
    step = workload(5000)
    expected = np.array(step()[0])
    in_use = pool.stats().bytes_in_use
    try:
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        while True: step()
    except KeyboardInterrupt:
        pass
    assert np.array_equal(step()[0], expected) and pool.stats().bytes_in_use == in_use
"""
    )


def test_a_forked_child_can_work():
    script(
        """
import workloads
steps, stream = [workload(3000) for workload in workloads.WORKLOADS], sk.Stream()
def work():
    with stream:
        queued = sk.voxelize(np.ones((2000, 3)), 1).counts
    return [np.asarray(result).tobytes() for result in [queued, *(step()[0] for step in steps)]]
expected = work()
if os.fork() == 0:
    os._exit(work() != expected)
sys.exit(os.wait()[1] != 0)""",
        SKERRY_NUM_THREADS="2",
    )


@pytest.mark.slow
def test_memory_is_flat_over_steps_of_changing_sizes():
    done = script(
        """
import workloads
sizes = np.random.default_rng(0).integers(16, 400, 10_000)
for step, size in enumerate(sizes, 1):
    workloads.WORKLOADS[step % len(workloads.WORKLOADS)](int(size))()
    if step % 2000 == 0:
        pages = open("/proc/self/statm").read().split()[1]
        print(pages, sk.find_device("cpu").pool.stats().bytes_in_use)
"""
    )
    pages, in_use = np.loadtxt(done.stdout.splitlines()).T
    assert not in_use.any()
    assert pages[-1] - pages[0] < 512  # 2 MiB: a leak of 260 bytes a step would show.


def test_work_queued_at_exit_still_runs():
    code = "sk.Stream().add_callback(lambda: (time.sleep(0.2), print('ran')))"
    assert script(code).stdout.strip() == "ran"


def test_exit_is_clean_while_a_daemon_thread_is_inside_an_op():
    code = """
import threading
x = np.ones((300, 300))
def loop():
    while True: sk.gather_gemm_scatter(x, x)
threading.Thread(target=loop, daemon=True).start(); time.sleep(0.1)"""
    assert script(code).stderr == ""

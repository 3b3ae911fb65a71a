"""Settings, devices, streams and memory."""

import json
import threading
from pathlib import Path

import numpy as np
import pytest

import skerry as sk
from processes import python, script

CPU = sk.find_device("cpu")
SQUARE = np.ones((600, 600), np.float32)


def test_the_report_follows_the_environment():
    report = python("-m", "skerry", SKERRY_NUM_THREADS="3", SKERRY_ISA="baseline").stdout
    for expected in (
        f"skerry {sk.__version__}",
        "cpu: ",
        "cuda",
        "SIMD target: baseline",
        "threads: 3",
    ):
        assert expected in report


@pytest.mark.parametrize("variable", ["SKERRY_NUM_THREADS", "SKERRY_ISA"])
def test_a_bad_setting_is_named(variable):
    done = python("-m", "skerry", **{variable: "lots"})
    assert done.returncode == 1
    assert variable in done.stderr
    assert "'lots'" in done.stderr


def test_import_starts_no_thread_and_loads_no_torch():
    code = (
        "import os, sys, numpy\n"
        "threads = lambda: len(os.listdir('/proc/self/task')); n = threads()\n"
        "import skerry; print(threads() - n, 'torch' in sys.modules, skerry.get_autotune())"
    )
    assert python("-c", code, SKERRY_AUTOTUNE="0").stdout.split() == ["0", "False", "False"]


@pytest.mark.parametrize("order", ["skerry.torch, torch", "torch, skerry.torch"])
@pytest.mark.slow
def test_pytorch_and_skerry_share_one_pool_of_threads(order):
    code = f"""
import {order}, os, skerry as sk
torch.set_num_threads(3); sk.set_num_threads(3)
x = torch.ones(2000, 600); (x + x).sum()
before = len(os.listdir('/proc/self/task'))
sk.gather_gemm_scatter(x, x, form='TN')
print(len(os.listdir('/proc/self/task')) - before)"""
    assert python("-c", code).stdout.strip() == "0"


def test_the_package_is_typed_and_documented():
    assert "def sparse_conv(" in (Path(sk.__file__).parent / "_core.pyi").read_text()
    for name in set(sk.__all__) - {"__version__"}:
        item = getattr(sk, name)
        if callable(item):
            assert isinstance(item, type) or "\n\n" in item.__doc__, name
            assert item.__doc__, name


def test_devices_describe_themselves():
    assert sk.devices()[0] == CPU
    assert [platform.name for platform in sk.platforms()] == ["cpu", "cuda"]
    assert int(CPU.description["cores"]) >= 1
    assert 0 < CPU.memory_info().free_bytes <= CPU.memory_info().total_bytes
    cuda = sk.platforms()[1]
    with pytest.raises(ValueError, match="cuda device") as caught:
        sk.asarray([1], device=f"cuda:{cuda.device_count}")
    assert cuda.unavailable_reason in str(caught.value)


def test_ops_queue_on_the_current_stream():
    gate, first, second = threading.Event(), sk.Stream(name="first"), sk.Stream()
    first.add_callback(lambda: gate.wait(60))
    start = first.record(timing=True)
    with first:
        assert CPU.current_stream == first
        product = sk.gather_gemm_scatter(SQUARE, SQUARE)
    done = first.record(timing=True)
    second.wait(done)
    with second:
        again = sk.gather_gemm_scatter(product, SQUARE)
    assert CPU.current_stream == CPU.default_stream
    assert (product.stream.name, done.is_done(), second.is_done()) == ("first", False, False)
    gate.set()
    assert np.asarray(again)[0, 0] == 600**2
    assert done.seconds_since(start) > 0


def test_a_callbacks_exception_comes_from_the_next_synchronize(device):
    stream, ran = sk.Stream(device), []
    stream.add_callback(lambda: {}["missing"])
    stream.add_callback(lambda: ran.append(True))
    with pytest.raises(KeyError, match="missing"):
        stream.synchronize()
    stream.synchronize()
    assert ran == [True]


def test_memory_is_counted_and_running_out_is_survived():
    pool = CPU.pool
    before, limit = pool.stats().bytes_in_use, pool.memory_limit
    result = sk.gather_gemm_scatter(SQUARE, SQUARE)
    assert pool.stats().bytes_in_use - before == SQUARE.nbytes
    del result
    pool.memory_limit = before + SQUARE.nbytes + 1000
    try:
        with pytest.raises(MemoryError, match="no room"):
            sk.gather_gemm_scatter(SQUARE, SQUARE)
    finally:
        pool.memory_limit = limit
    assert pool.stats().bytes_in_use == before
    assert np.asarray(sk.gather_gemm_scatter(SQUARE, SQUARE))[0, 0] == 600


def test_another_librarys_allocator_serves_results_and_scratch():
    blocks = {}

    def allocate(size):
        block = np.empty(size + 63, np.uint8)
        address = -(-block.ctypes.data // 64) * 64
        blocks[address] = block
        return address

    before = CPU.pool.stats().allocations
    with sk._core.ForeignContext(CPU.default_stream, allocate, blocks.pop):
        result = np.asarray(sk.gather_gemm_scatter(SQUARE, SQUARE))
    assert CPU.pool.stats().allocations == before
    assert list(blocks) == [result.ctypes.data]
    del result
    assert not blocks


def test_a_missing_wait_is_reported_and_traced(tmp_path):
    code = """
x, first, second = np.ones((4, 4)), sk.Stream(name='first'), sk.Stream(name='second')
with first: y = sk.gather_gemm_scatter(x, x)
if {wait}: second.wait(first)
with second: sk.gather_gemm_scatter(y, x)"""
    trace = tmp_path / "trace.json"
    assert (
        script(code.format(wait=True), SKERRY_CHECK="races,leaks", SKERRY_TRACE=str(trace)).stderr
        == ""
    )
    assert (
        sum(event["name"] == "gather_gemm_scatter" for event in json.loads(trace.read_text())) == 2
    )
    report = script(code.format(wait=False), SKERRY_CHECK="races").stderr
    assert "'gather_gemm_scatter' on stream 'second' reads" in report
    assert "'gather_gemm_scatter' on stream 'first' writes" in report

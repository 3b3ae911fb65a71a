"""Sparse attention on the CPU, beside PyTorch."""

import ctypes
import functools
import re
from pathlib import Path

import torch

import attention_peers as peers
import skerry as sk
import skerry.torch as skt
from attention_peers import HEADS, WIDTH, forward, forward_and_backward
from bench import Bench
from harness import Work

assert_same = functools.partial(torch.testing.assert_close, atol=1e-3, rtol=1e-3)


def attention(
    bench: Bench,
    work: str,
    pattern: sk.Pattern,
    peer: str,
    other: peers.Attend,
    with_backward: bool = False,
) -> None:
    inputs = peers.operands(pattern)
    run = forward_and_backward if with_backward else forward
    own, theirs = run(peers.fused(pattern), inputs), run(other, inputs)
    assert_same(own(), theirs())
    # Forward has two products and touches four arrays. Backward needs five and eight more.
    products, arrays = (7, 12) if with_backward else (2, 4)
    bench.race(
        work,
        own,
        {peer: theirs},
        flops=products * 2 * HEADS * pattern.nnz * WIDTH,
        traffic=arrays * inputs[0].nbytes,
        rounds=5 if with_backward else None,
    )


def parts(bench: Bench, name: str, pattern: sk.Pattern) -> None:
    matrix = peers.csr_of(pattern)
    values = matrix.values()
    a, b = (torch.randn(size, WIDTH) for size in pattern.shape)
    works: dict[str, tuple[Work, Work]] = {
        "spmm": (lambda: skt.spmm(values, pattern, b), lambda: matrix @ b),
        "sddmm": (
            lambda: skt.sddmm(a, b, pattern),
            lambda: torch.sparse.sampled_addmm(matrix, a, b.T, beta=0).values(),
        ),
    }
    for op, (own, other) in works.items():
        assert_same(own(), other())
        bench.race(
            f"{op}, {name}",
            own,
            {"PyTorch CSR": other},
            flops=2 * pattern.nnz * WIDTH,
            traffic=a.nbytes + b.nbytes + 2 * values.nbytes,
            rounds=3 * bench.rounds,
        )


def peak_bytes(work: Work) -> int:
    """How far the process's resident memory rises during `work`."""

    def status(field: str) -> int:
        text = Path("/proc/self/status").read_text()
        return 1024 * int(re.findall(rf"{field}:\s*(\d+)", text)[0])

    sk.find_device("cpu").pool.trim()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Starts the high-water mark anew.
    before = status("VmRSS")
    work()
    return status("VmHWM") - before


def long_window(bench: Bench) -> None:
    window = peers.window(131072)
    inputs = peers.operands(window)
    ratio = peak_bytes(forward_and_backward(peers.fused(window), inputs)) / sum(
        x.nbytes for x in inputs
    )
    bench.remarks.append(
        f"Training on a window of 131,072 tokens takes {ratio:.2f}x the memory of its results."
    )


def run(bench: Bench) -> None:
    name, graph = peers.load_graph(bench.data)
    bench.remarks.append(f"The graph is {name}, with {graph.nnz:,} entries.")
    attention(bench, "attention, graph", graph, "torch.sparse", peers.torch_sparse(graph))
    window = peers.window(4096)
    attention(bench, "attention, window", window, "torch.sparse", peers.torch_sparse(window))
    if flex := peers.flex_window(*peers.operands(window)[:3]):
        attention(bench, "attention, window, second peer", window, "FlexAttention", flex)
    attention(
        bench,
        "attention, window, with backward",
        window,
        "masked SDPA",
        peers.masked_dense(window),
        True,
    )
    parts(bench, "graph", graph)
    if matrix := peers.load_matrix(bench.data, "bcsstk13.mtx"):
        parts(bench, "bcsstk13.mtx", matrix)
    long_window(bench)

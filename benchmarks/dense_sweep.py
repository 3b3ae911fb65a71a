"""Every dense op over dtype, layout and size, beside PyTorch on the same memory."""

import argparse
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch

import skerry as sk
from bench import set_threads
from harness import Work, in_turn, print_table

TARGET = 0.95
SIDES = (64, 512, 2048)
REALS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INTEGERS = (torch.uint8, torch.int16, torch.int32, torch.int64)
NUMBERS = (*REALS, *INTEGERS, torch.complex64, torch.complex128)
CASTS = {torch.float32: "float64", torch.complex64: "complex128", torch.complex128: "complex64"}

# Each takes a matrix of twice the size.
LAYOUTS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "contiguous": lambda x: x[:, ::2].contiguous(),
    "transposed": lambda x: x[:, ::2].contiguous().T,
    "strided": lambda x: x[:, ::2],
    "narrow": lambda x: x[:, ::2].reshape(-1, 4).contiguous(),
}


class Case(NamedTuple):
    op: str
    variant: str
    own: Work
    peer: Work


def calls(x: torch.Tensor, y: torch.Tensor) -> Iterator[tuple[str, Work, Work]]:
    a, b = sk.asarray(x), sk.asarray(y)
    is_ordered = not x.is_complex()
    is_inexact = x.is_floating_point() or x.is_complex()

    def both(name: str, *arguments: torch.Tensor) -> tuple[str, Work, Work]:
        own = partial(getattr(sk, name), *map(sk.asarray, arguments))
        return name, own, partial(getattr(torch, name), *arguments)

    for name in ("add", "subtract", "multiply", "not_equal", *["maximum", "less"] * is_ordered):
        yield both(name, x, y)
    for name in ("negative", "abs", *["sqrt", "exp", "log", "isnan", "isfinite"] * is_inexact):
        yield both(name, x)
    if is_inexact:
        yield both("divide", x, y)
    mask = x.real < y.real
    yield both("where", mask, x, y)
    if x.dtype == torch.uint8:
        yield both("any", mask)
    yield both("addr", x, y[:, 0].clone(), y[0].clone())
    yield "add a row", partial(sk.add, a, b[0]), partial(torch.add, x, y[0])
    yield "times a number", partial(sk.multiply, a, 3), partial(torch.mul, x, 3)
    yield "a number minus", partial(sk.subtract, 3, a), partial(torch.rsub, x, 3)
    other: Any = CASTS.get(x.dtype, "float32")
    peer = partial(x.to, getattr(torch, other), memory_format=torch.contiguous_format)
    yield "astype", partial(sk.astype, a, other), peer
    for axis in (None, 0, 1):
        dim = (0, 1) if axis is None else axis
        yield f"sum, axis {axis}", partial(sk.sum, a, axis), partial(x.sum, dim)
        if is_ordered:
            yield f"max, axis {axis}", partial(sk.max, a, axis), partial(x.amax, dim)
        for ord in (1, 2, torch.inf) if is_inexact else ():
            own = partial(sk.linalg.vector_norm, a, ord, axis)
            yield f"norm {ord}, axis {axis}", own, partial(torch.linalg.vector_norm, x, ord, axis)


def matrix_calls(x: torch.Tensor) -> Iterator[tuple[str, Work, Work]]:
    a = sk.asarray(x)
    yield "matmul", partial(sk.matmul, a, a), partial(torch.matmul, x, x)
    yield (
        "matmul, transposed",
        partial(sk.matmul, a, sk.asarray(x.mT)),
        partial(torch.matmul, x, x.mT),
    )
    if x.element_size() == 2:
        return
    own, peer = sk.linalg.lu_factor(a), torch.linalg.lu_factor(x)
    yield "lu_factor", partial(sk.linalg.lu_factor, a), partial(torch.linalg.lu_factor, x)
    yield "lu_solve", partial(sk.linalg.lu_solve, *own, a), partial(torch.linalg.lu_solve, *peer, x)
    yield "lu_unpack", partial(sk.linalg.lu_unpack, *own), partial(torch.lu_unpack, *peer)


def cases() -> Iterator[Case]:
    for side in SIDES:
        for dtype in NUMBERS:
            drawn = dtype if dtype.is_complex else torch.float32
            pair = (1 + 9 * torch.rand(2, side, 2 * side, dtype=drawn)).to(dtype)
            for layout, arrange in LAYOUTS.items():
                variant = f"{str(dtype).removeprefix('torch.')}, {layout}, {side}²"
                for op, own, peer in calls(arrange(pair[0]), arrange(pair[1])):
                    yield Case(op, variant, own, peer)
    for dtype in (*REALS, torch.complex64):
        for count, side in ((4096, 4), (4096, 8), (256, 32), (1, 512)):
            variant = f"{str(dtype).removeprefix('torch.')}, {count} of {side}²"
            for op, own, peer in matrix_calls(torch.randn(count, side, side, dtype=dtype)):
                yield Case(op, variant, own, peer)


def speedup(case: Case, rounds: int) -> float:
    """Short calls are repeated, so that a turn takes about half a millisecond."""
    case.own()
    start = time.perf_counter()
    case.own()
    times = max(1, round(5e-4 / (time.perf_counter() - start)))

    def repeat(work: Work) -> None:
        for _ in range(times):
            work()

    seconds = in_turn(
        {"own": partial(repeat, case.own), "peer": partial(repeat, case.peer)}, rounds
    )
    return seconds["peer"] / seconds["own"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for 'op: dtype, layout, size'")
    parser.add_argument("--misses", action="store_true", help=f"list each case under {TARGET}x")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    set_threads(args.threads)
    results: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for case in cases():
        if not re.search(args.only, f"{case.op}: {case.variant}"):
            continue
        ratio = speedup(case, 1)
        if ratio < 1.5:  # Among so many cases, a close one needs more turns to be told from noise.
            ratio = speedup(case, 9)
        results[case.op.split(",")[0]].append((ratio, f"{case.op}: {case.variant}"))
        if args.misses and ratio < TARGET:
            print(f"{ratio:.2f}x {case.op}: {case.variant}", flush=True)
    results["all"] = [result for found in results.values() for result in found]
    rows = [
        [
            op,
            str(len(found)),
            f"{geometric_mean(ratio for ratio, _ in found):.1f}x",
            str(sum(ratio < TARGET for ratio, _ in found)),
            "{:.2f}x, {}".format(*min(found)),
        ]
        for op, found in results.items()
    ]
    title = f"{sk.devices()[0].description['name']}: speed beside PyTorch {torch.__version__}"
    print_table(title, ["Op", "Cases", "Geometric mean", f"Under {TARGET}x", "Worst"], rows)


if __name__ == "__main__":
    main()

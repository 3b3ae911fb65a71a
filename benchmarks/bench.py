"""Races Skerry against peers and the machine's limits, and keeps the results."""

import ctypes
import functools
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import torch

import skerry as sk
from harness import Work, in_turn, ms
from report import Row

Setting = TypeVar("Setting")


def set_threads(count: int) -> None:
    sk.set_num_threads(count)
    torch.set_num_threads(count)


def under(change: Callable[[Setting], None], value: Setting, usual: Setting, work: Work) -> Work:
    def run() -> None:
        change(value)
        work()
        change(usual)

    return run


@dataclass
class Bench:
    build: Path
    data: Path
    rounds: int
    earlier: Path | None = None  # A folder with another release's package.
    fbgemm: Path | None = None  # A Python that has FBGEMM.
    rows: list[Row] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # What does not fit the table.

    def limit(self, name: str, *arguments: object) -> float:
        """One measurement by a function of machine_limits.cc, per second."""
        function = ctypes.CDLL(str(self.build / "benchmarks/libmachine_limits.so"))[name]
        function.restype = ctypes.c_double
        return float(function(sk.get_simd_target().encode(), sk.get_num_threads(), *arguments))

    def remark_on_floor(
        self, work: str, own: Work, table: torch.Tensor, next_ids: Callable[[], torch.Tensor]
    ) -> None:
        """`own` beside a bare loop over int32 ids, at the best of its distances of prefetch."""
        bare: dict[int, list[float]] = {0: [], 8: [], 32: []}

        def gather(ahead: int) -> None:
            ids = next_ids()
            given = ctypes.c_void_p(table.data_ptr()), ctypes.c_void_p(ids.data_ptr())
            rate = self.limit("gather_rows", *given, ctypes.c_int64(len(ids)), ahead)
            bare[ahead].append(len(ids) / rate)

        loops = {str(ahead): functools.partial(gather, ahead) for ahead in bare}
        seconds = in_turn({"": own, **loops}, 5 * self.rounds)[""]
        floor = min(map(statistics.median, bare.values()))
        self.remarks.append(
            f"{work} runs at {floor / seconds:.0%} of the bare gather loop: {ms(seconds)} ms "
            f"against {ms(floor)} ms."
        )

    def race(
        self,
        work: str,
        own: Work,
        peers: Mapping[str, Work] = {},
        *,
        flops: float = 0,
        traffic: float = 0,
        rounds: int | None = None,
        warm_up: Callable[[Work], object] = lambda work: None,
    ) -> Row:
        """The row has the fastest peer.

        `traffic` is the bytes that must be read or written. Those updated in place count once.
        """
        variants = {"": own, "1": under(set_threads, 1, sk.get_num_threads(), own)}
        if sk.get_simd_target() == "avx512":
            variants["avx2"] = under(sk.set_simd_target, "avx2", "avx512", own)
        for variant in variants.values():
            warm_up(variant)

        floors: list[float] = []

        def measure_floor() -> None:
            needs = {"fma_peak": flops, "read_bandwidth": traffic}
            floors.append(max(need and need / self.limit(name) for name, need in needs.items()))

        # Three races, since measuring the bandwidth empties the caches for whoever comes next.
        seconds, slower, beside_floor = (
            in_turn(works, rounds or self.rounds)
            for works in ({"": own, **peers}, variants, {"floor": measure_floor, "": own})
        )
        peer = min(peers, key=lambda name: seconds[name], default=None)
        row = Row(
            work,
            seconds[""],
            peer,
            seconds[peer] if peer else None,
            statistics.median(floors) / beside_floor[""] * seconds[""] or None,
            slower.get("avx2", 0) / slower[""] or None,
            slower["1"] / slower[""],
        )
        self.rows.append(row)
        return row

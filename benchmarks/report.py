"""The CPU benchmark's results, as one table and one chart."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import ms, print_table


@dataclass
class Row:
    """Times are in seconds, and the last two are multiples of `own`."""

    work: str
    own: float
    peer_name: str | None
    peer: float | None
    floor: float | None = None
    avx2: float | None = None
    one_thread: float | None = None

    def cells(self) -> list[str]:
        return [
            self.work,
            ms(self.own),
            self.peer_name or "",
            ms(self.peer) if self.peer else "",
            speedup(self.peer / self.own) if self.peer else "",
            f"{self.floor / self.own:.0%}" if self.floor else "",
            f"{self.avx2:.1f}x" if self.avx2 else "",
            f"{self.one_thread:.1f}x" if self.one_thread else "",
        ]


def speedup(ratio: float) -> str:
    return f"{ratio:.1f}x" if ratio >= 1.1 else f"{ratio:.2f}x" + (", slower" if ratio < 1 else "")


def print_rows(title: str, rows: Sequence[Row]) -> None:
    header = [
        "Work",
        "ms",
        "Peer",
        "Peer's ms",
        "Speed-up",
        "Of the limit",
        "Time on AVX2",
        "On 1 thread",
    ]
    print_table(title, header, [row.cells() for row in rows])


def draw_chart(title: str, rows: Sequence[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = [row for row in rows if row.peer and row.floor]
    figure = Figure(figsize=(9, 1.4 + 0.23 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for label, field, marker, colour in [
        ("the machine's limit", "floor", "|", "black"),
        ("peer", "peer", "s", "darkorange"),
        ("Skerry", "own", "o", "tab:blue"),
    ]:
        milliseconds = [1e3 * getattr(row, field) for row in rows]
        axes.plot(milliseconds, [row.work for row in rows], marker, color=colour, label=label)
    axes.set(xscale="log", xlabel="milliseconds; less is better", ylim=(len(rows), -1))
    axes.grid(color="0.9")
    figure.suptitle(title, fontsize=10)
    figure.legend(loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=90)

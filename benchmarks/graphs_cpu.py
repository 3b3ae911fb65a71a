"""The graph layers beside PyG's, and the gathers beside a bare loop over the same rows."""

import functools
import statistics
import sys
from pathlib import Path

import torch
from torch import Tensor, nn

import attention_peers as peers
import pyg_peer
import skerry as sk
import skerry.torch as skt
from attention_cpu import peak_bytes
from attention_peers import HEADS, WIDTH
from bench import Bench
from earlier import Process, serve
from harness import Work, in_turn
from report import Row

CHANNELS = HEADS * WIDTH


def floors(bench: Bench, graph: sk.Pattern) -> None:
    values, columns = torch.randn(graph.nnz), peers.edges_of(graph)[1].int()
    a, b = torch.randn(2, graph.shape[0], WIDTH)
    for op, work in {
        "spmm": lambda: sk.spmm(values, graph, b),
        "sddmm": lambda: sk.sddmm(a, b, graph),
    }.items():
        bench.remark_on_floor(op, work, b, lambda: columns)


def layer(bench: Bench, name: str, graph: sk.Pattern) -> None:
    has_heads = name not in ("GCNConv", "SAGEConv")
    sizes = (CHANNELS, WIDTH, HEADS) if has_heads else (CHANNELS, CHANNELS)
    ours, theirs = (getattr(module, name)(*sizes) for module in (skt, pyg_peer))
    ours.load_state_dict(theirs.state_dict())
    edges = peers.edges_of(graph)
    edges = edges[:, edges[0] != edges[1]].contiguous()  # PyG's two forms treat loops differently.
    matrix = torch.sparse_coo_tensor(edges, torch.ones(edges.shape[1])).to_sparse_csr()
    x, grad = torch.randn(2, graph.shape[0], CHANNELS)
    x.requires_grad_()

    def step(module: nn.Module, given: Tensor) -> Tensor:
        return torch.autograd.grad(module(x, given), [x, *module.parameters()], grad)[0]

    own = functools.partial(step, ours, edges)
    other = functools.partial(step, theirs, edges if has_heads else matrix)
    assert (own() - (expected := other())).norm() < 1e-3 * expected.norm()
    peer = "PyG" if has_heads else "PyG on CSR"
    bench.race(f"{name}, with backward", own, {peer: other}, rounds=3)
    shuffled = edges[:, torch.randperm(edges.shape[1])]
    seconds = in_turn({"kept": own, "new": lambda: step(ours, shuffled.clone())}, 3)
    bench.remarks.append(
        f"{name} peaks at {peak_bytes(own) / peak_bytes(other):.0%} of PyG's memory. With a new, "
        f"shuffled `edge_index` it takes {seconds['new'] / seconds['kept']:.2f}x the time."
    )


def attention_forward(data: Path) -> Work:
    graph = peers.load_graph(data)[1]
    return peers.forward(peers.fused(graph), peers.operands(graph))


def run(bench: Bench) -> None:
    graph = peers.load_graph(bench.data)[1]
    floors(bench, graph)
    for name in ("GATConv", "GATv2Conv", "GCNConv", "SAGEConv", "TransformerConv"):
        layer(bench, name, graph)
    if bench.earlier:
        with (
            Process(__file__, "attention_forward", bench.data) as own,
            Process(__file__, "attention_forward", bench.data, bench.earlier) as other,
        ):
            times = [(own.run(), other.run()) for _ in range(2 * bench.rounds)][1:]
        ours, theirs = map(statistics.median, zip(*times, strict=True))
        bench.rows.append(Row("attention, graph", ours, "the earlier release", theirs))


if __name__ == "__main__":
    serve(globals()[sys.argv[1]](Path(sys.argv[2])))

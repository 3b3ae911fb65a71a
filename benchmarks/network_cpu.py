"""Whole models on the CPU: as a Network in each precision, through the drop-in, and in spconv."""

import statistics
import tempfile
from pathlib import Path

import torch

import skerry as sk
import skerry.torch as skt
import whole_models
from bench import Bench
from conv_peers import as_torch, find_spconv
from earlier import Process
from harness import Work, in_turn
from whole_models import Case

SPCONV = find_spconv()
WARM_UP = 8  # Passes in which the tuner makes its choices.


def warm_up(work: Work) -> None:
    for _ in range(WARM_UP):
        work()


def in_spconv(case: Case, model: torch.nn.Module, network: sk.Network) -> dict[str, Work]:
    if SPCONV is None:
        return {}
    peer = case.build(SPCONV).eval()
    peer.load_state_dict(model.state_dict())
    work = case.inference(peer, SPCONV)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # With more, spconv's results may be wrong.
    expected, actual = work(), case.through(network)()
    torch.set_num_threads(threads)
    if isinstance(actual, sk.SparseOutput):
        expected = expected.dense()
        actual = sk.sparse_to_dense(actual.features, actual.coords, actual.shape, 1)
    assert (as_torch(actual) - expected).norm() < 1e-4 * expected.norm()
    return {"spconv": work}


def loading(bench: Bench, case: Case, network: sk.Network) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.safetensors"
        network.save(path)
        seconds = in_turn(
            {"load": lambda: sk.Network.load(path), "read": path.read_bytes}, bench.rounds
        )
        bench.remarks.append(
            f"Loading {case.title.split(',')[0]} ({path.stat().st_size / 1e6:.1f} MB) takes "
            f"{1e3 * seconds['load']:.1f} ms, "
            f"{seconds['load'] / seconds['read']:.2f}x a read of its file."
        )


def race_model(bench: Bench, case: Case) -> None:
    model = case.model()
    network = skt.export(model, case.sparse())
    spconv = in_spconv(case, model, network)
    single = case.through(network)
    flops = network.profile(case.features, case.coords, case.shape, runs=1).flops
    # With a budget of 1 every layer is in int8. Random weights say nothing of accuracy.
    small = network.quantized([(case.features, case.coords, case.shape)], budget=1)
    half = sk.Network.from_bytes(network.to_bytes(), precision="bfloat16")
    itself = {"itself in float32": single}
    for title, work, peers, counted in (
        (f"Network, {case.title}", single, spconv, flops),
        (f"Network, {case.title}, int8", case.through(small), spconv, 0),
        (f"Network, {case.title}, int8, second peer", case.through(small), itself, 0),
        (f"Network, {case.title}, bfloat16", case.through(half), itself, 0),
        (f"drop-in, {case.title}", case.inference(model), spconv, 0),
    ):
        bench.race(title, work, peers, flops=counted, rounds=5, warm_up=warm_up)
    loading(bench, case, network)


def beside_earlier(bench: Bench, title: str, own: str, other: str, rounds: int) -> None:
    """Beside the Skerry that `--earlier` names, or else beside this one."""
    script = whole_models.__file__
    with (
        Process(script, own, bench.data) as new,
        Process(script, other, bench.data, bench.earlier) as old,
    ):
        times = [(new.run(), old.run()) for _ in range(WARM_UP + rounds)][WARM_UP:]
    now, before = (statistics.median(column) for column in zip(*times, strict=True))
    bench.remarks.append(
        f"{title}{' in the earlier release' if bench.earlier else ''}: {before / now:.2f}x the "
        f"speed, and a peak of {new.peak_bytes / 1e6:.0f} MB against {old.peak_bytes / 1e6:.0f} MB."
    )


def run(bench: Bench) -> None:
    for case in (whole_models.second, whole_models.spunet):
        race_model(bench, case(bench.data))
    beside_earlier(
        bench, "SpUNet as a Network, against the drop-in", "spunet_network", "spunet_drop_in", 7
    )
    if bench.earlier:
        for scan, work in (("KITTI", "rulebook"), ("the office", "office_rulebook")):
            beside_earlier(bench, f"A rulebook on {scan} at 0.05 m, against that", work, work, 60)

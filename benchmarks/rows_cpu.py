"""Row-sparse training on the CPU in float32, beside PyTorch, FBGEMM and gensim."""

import collections
import itertools
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import fbgemm_peer
import rows_peers as peers
import skerry as sk
import skerry.torch as skt
from bench import Bench
from earlier import Process
from harness import Work, in_turn
from report import Row

HEIGHT, WIDTH, IDS = 1_000_000, 64, 65_536
BAG = 32


def zipf_batches(height: int) -> Iterator[Tensor]:
    """Each step has ids of its own, as in training, and the common ones lie all over the table."""
    ranks = np.random.default_rng(0).zipf(1.1, (100, IDS)) % height
    return itertools.cycle(torch.from_numpy(ranks * 7_654_321 % height))


def rows_touched() -> int:
    return len(np.unique(next(zipf_batches(HEIGHT))))


def table(height: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(1000, WIDTH).repeat(height // 1000, 1))


def lazy_lamb(bench: Bench) -> None:
    def stepper(height: int, make: Callable[[list[Tensor]], torch.optim.Optimizer]) -> Work:
        weight, values = table(height), torch.randn(IDS, WIDTH)
        optimizer, batches = make([weight]), zipf_batches(height)

        def step() -> None:
            weight.grad = torch.sparse_coo_tensor(next(batches)[None], values, weight.shape)
            optimizer.step()

        return step

    def lamb(parameters: list[Tensor]) -> skt.Lamb:
        return skt.Lamb(parameters, lazy=True)

    own, peer = stepper(HEIGHT, lamb), stepper(HEIGHT, torch.optim.SparseAdam)
    # The gradient, and the parameter and two moments of its rows.
    traffic = (IDS + 3 * rows_touched()) * WIDTH * 4
    bench.race("lazy LAMB", own, {"SparseAdam": peer}, traffic=traffic)
    seconds = in_turn({"usual": own, "tall": stepper(10 * HEIGHT, lamb)}, 2 * bench.rounds)
    ratio = seconds["tall"] / seconds["usual"]
    bench.remarks.append(f"On a table ten times as tall, lazy LAMB takes {ratio:.2f}x the time.")


def dense_lamb(bench: Bench) -> None:
    weight = table(HEIGHT)
    weight.grad, twin = table(HEIGHT).detach(), weight.detach().clone()
    own, peer = skt.Lamb([weight]).step, peers.eager_lamb(twin, weight.grad)
    own()
    peer()
    torch.testing.assert_close(weight[:1000], twin[:1000], rtol=0, atol=1e-5)
    # The trust ratio needs two passes, which together read seven arrays.
    bench.race("dense LAMB", own, {"PyTorch": peer}, traffic=7 * weight.nbytes, rounds=5)


def hsigmoid(bench: Bench) -> None:
    classes, samples, width = 100_000, 8192, 128
    shapes = [(samples, width), (classes - 1, width), (classes - 1, 1)]
    x, weight, bias = leaves = [(torch.randn(shape) / 4).requires_grad_() for shape in shapes]
    label = torch.randint(classes, (samples,))

    def ours() -> tuple[Tensor, ...]:
        loss = skt.hsigmoid_loss(x, label, classes, weight, bias, sparse=True)
        return torch.autograd.grad(loss.mean(), leaves)

    def theirs() -> tuple[Tensor, ...]:
        loss = peers.hsigmoid_loss(x, label, classes, weight, bias)
        return torch.autograd.grad(loss.mean(), leaves)

    for mine, peer in zip(ours(), theirs(), strict=True):
        torch.testing.assert_close(mine.to_dense(), peer.to_dense(), rtol=1e-4, atol=1e-7)
    traffic = 2 * x.nbytes + 2 * ours()[1].values().nbytes
    bench.race("hsigmoid_loss, with backward", ours, {"PyTorch": theirs}, traffic=traffic)


def embedding_bag(bench: Bench) -> None:
    offsets, grad = torch.arange(0, IDS + 1, BAG), torch.randn(IDS // BAG, WIDTH)

    def trainer(kind: type[nn.EmbeddingBag], make: Callable[..., torch.optim.Optimizer]) -> Work:
        layer = kind(
            HEIGHT, WIDTH, mode="sum", sparse=True, include_last_offset=True, _weight=table(HEIGHT)
        )
        optimizer, batches = make(layer.parameters()), zipf_batches(HEIGHT)

        def step() -> None:
            optimizer.zero_grad()
            layer(next(batches), offsets).backward(grad)
            optimizer.step()

        return step

    own, peer = (
        trainer(skt.EmbeddingBag, skt.RowwiseAdagrad),
        trainer(nn.EmbeddingBag, torch.optim.Adagrad),
    )
    work = f"bags of {BAG}, with backward and Adagrad"
    traffic = rows_touched() * WIDTH * 4 + 2 * grad.nbytes
    bench.race(work, own, {"PyTorch": peer}, traffic=traffic)
    weight, narrow = table(HEIGHT).detach(), zipf_batches(HEIGHT)
    ids = itertools.cycle([next(narrow).int() for _ in range(100)])
    forward = lambda: sk.embedding_bag(next(ids), weight, offsets[:-1], mode="sum")  # noqa: E731
    bench.remark_on_floor("`embedding_bag`", forward, weight, lambda: next(ids))


def collection(bench: Bench) -> None:
    if bench.fbgemm is None:
        return bench.remarks.append("The 26 tables were not timed: give --fbgemm.")
    tables = skt.EmbeddingBagCollection([(height, WIDTH) for height in fbgemm_peer.HEIGHTS])
    tables.step_in_backward(skt.RowwiseAdagrad(tables.parameters()))
    inputs = fbgemm_peer.batches()
    grad = torch.randn(fbgemm_peer.BATCH, len(fbgemm_peer.HEIGHTS) * WIDTH)

    ours, theirs = beside_fbgemm(bench, "step", lambda: tables(*next(inputs)).backward(grad))
    bench.rows.append(Row("26 tables, with backward and row-wise Adagrad", ours, "FBGEMM", theirs))
    lookups(bench)


@torch.no_grad()
def lookups(bench: Bench) -> None:
    shapes = [(height, fbgemm_peer.LOOKUP_WIDTH) for height in fbgemm_peer.LOOKUP_HEIGHTS]
    tables, inputs, count = (
        skt.EmbeddingBagCollection(shapes),
        fbgemm_peer.single_ids(),
        fbgemm_peer.LOOKUPS,
    )
    ours, theirs = beside_fbgemm(
        bench, "lookup", lambda: [tables(*next(inputs)) is None for _ in range(count)]
    )
    bench.rows.append(
        Row("8 tables, the lookup of bags of one", ours / count, "FBGEMM", theirs / count)
    )


def beside_fbgemm(bench: Bench, kind: str, work: Work) -> tuple[float, float]:
    def own() -> float:
        time.sleep(0.02)  # Until the peer's threads have stopped spinning.
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    with Process(fbgemm_peer.__file__, kind, bench.data, python=bench.fbgemm) as peer:
        times = [(own(), peer.run()) for _ in range(3 * bench.rounds)][bench.rounds :]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    return ours, theirs


def word_vectors(program: Path, text: Path) -> str:
    from gensim.models import Word2Vec

    width, window, min_count, epochs, threads = 64, 2, 5, 5, sk.get_num_threads()
    options = {"width": width, "window": window, "min-count": min_count, "epochs": epochs}
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--{name}={value}" for name, value in options.items()]
        printed = subprocess.check_output(
            [program, text, f"--output={folder}/vectors.txt", *flags],
            env=os.environ | {"SKERRY_NUM_THREADS": str(threads)},
            text=True,
        )
    lines = re.findall(r"^ +\d+ +([\d.]+) +([\d.]+) +(\d+)$", printed, re.MULTILINE)
    own = epochs / sum(1 / float(line[2]) for line in lines)

    # The same model: CBOW on a Huffman tree, with every word and a fixed window.
    words = text.read_text("utf-8-sig").split()
    common = {word for word, count in collections.Counter(words).items() if count >= min_count}
    words = [word for word in words if word in common]
    sentences = [words[first : first + 1000] for first in range(0, len(words), 1000)]
    same = {"hs": 1, "negative": 0, "sample": 0, "shrink_windows": False}
    model = Word2Vec(vector_size=width, window=window, min_count=min_count, workers=threads, **same)
    model.build_vocab(sentences)
    start = time.perf_counter()
    trained, _ = model.train(sentences, total_examples=len(sentences), epochs=epochs)
    theirs = trained / (time.perf_counter() - start)
    return (
        f"`word_vectors` on {text.name} reaches a held-out loss of {lines[-1][0]} (unigrams: "
        f"{lines[-1][1]}) at {own:,.0f} words a second, {own / theirs:.2f}x gensim's with `hs=1`."
    )


def run(bench: Bench) -> None:
    torch.sparse.check_sparse_tensor_invariants.disable()  # type: ignore[no-untyped-call]
    for part in (lazy_lamb, dense_lamb, hsigmoid, embedding_bag, collection):
        part(bench)
    text = bench.data / "text/wikitext2_valid.txt"
    bench.remarks.append(
        word_vectors(bench.build / "examples/word_vectors", text)
        if text.exists()
        else f"`word_vectors` was not timed: {text} is absent."
    )

"""Two Gloo ranks on loopback, against one process on the joined batch.

Run as a script, this file is one rank: it saves the results of all the scenarios.
"""

import datetime
import os
import re
import socket
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import skerry as sk
import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from skerry.torch.distributed import average_sparse, sparse_allreduce_hook

LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"}


class Model(nn.Module):
    """Each sample has ids and a small grid. Samples meet only in pairs, so a batch can be cut."""

    def __init__(self):
        super().__init__()
        self.words = skt.Embedding(12, 4, padding_idx=0, sparse=True)
        self.bags = skt.EmbeddingBag(12, 4, sparse=True)
        self.dense = skt.Embedding(12, 4)
        self.conv = spconv.SparseSequential(
            spconv.SubMConv2d(1, 4, 3), spconv.SparseConv2d(4, 4, 2, 2), spconv.ToDense()
        )
        self.graph = skt.TransformerConv(4, 2, heads=2, bias=False)
        tree = sk.ClassTree.huffman(torch.rand(12))
        self.head = skt.HSigmoidLoss(4, 12, sparse=True, tree=tree)

    def forward(self, ids, grids):
        x = self.words(ids[:, 0]) + self.bags(ids) + self.dense(ids[:, 1])
        x = x + self.conv(spconv.SparseConvTensor.from_dense(grids)).mean((2, 3))
        nodes = torch.arange(len(ids))
        x = self.graph(x, torch.stack([torch.cat([nodes, nodes ^ 1]), nodes.repeat(2)]))
        return self.head(x.tanh(), ids[:, 2]).mean()


def wrapped(model, hook):
    model = DistributedDataParallel(model)
    if hook:
        model.register_comm_hook(None, sparse_allreduce_hook)
    return model


def trained(share=slice(None), wrap=lambda model: model):
    torch.manual_seed(0)
    model = Model()
    parallel, optimizer = wrap(model), skt.Lamb(model.parameters(), lr=0.05, lazy=True)
    for step in range(4):
        ids, grids = torch.randint(12, (8, 3)), torch.randn(8, 4, 4, 1).relu()
        if step > 0:  # One rank and then both touch only the padding row.
            ids[: 8 if step == 2 else 4, 0] = 0
        if step != 3:  # The last step adds to the gradients before it.
            optimizer.zero_grad()
        parallel(ids[share], grids[share]).backward()
        optimizer.step()
    return dict(model.state_dict()), optimizer.state_dict()["state"]


def only_padding_on_rank_0(rank):
    table = skt.Embedding.from_pretrained(torch.ones(5, 2), False, padding_idx=0, sparse=True)
    optimizer = skt.Lamb(table.parameters(), lazy=True)
    parallel = wrapped(table, hook=True)
    (2 * parallel(torch.tensor([3 * rank]))).sum().backward()
    optimizer.step()
    return table.weight.grad, table.weight.detach(), optimizer.state[table.weight]["exp_avg"]


def forbid_sparse_collectives():
    """As NCCL does."""

    def dense_only(collective):
        def checked(*arguments, **options):
            assert not any(getattr(x, "is_sparse", False) for x in arguments)
            return collective(*arguments, **options)

        return checked

    dist.all_reduce, dist.all_gather = dense_only(dist.all_reduce), dense_only(dist.all_gather)


def run_rank(rank, folder):
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{folder}/store", timeout, world_size=2, rank=rank)
    forbid_sparse_collectives()
    share = slice(4 * rank, 4 * rank + 4)
    large = torch.full((2, 1), 60000, dtype=torch.float16).to_sparse(1)
    results = {
        "hook": trained(share, lambda model: wrapped(model, hook=True)),
        "no hook": trained(share, lambda model: wrapped(model, hook=False)),
        "padding": only_padding_on_rank_0(rank),
        "halves": average_sparse(large),
    }
    torch.save(results, f"{folder}/{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    workers = [subprocess.Popen([sys.executable, __file__, r, folder], env=LOOPBACK) for r in "01"]
    assert [worker.wait() for worker in workers] == [0, 0]
    return [torch.load(folder / f"{rank}.pt") for rank in "01"]


@pytest.mark.parametrize("exchange", ["hook", "no hook"])
@pytest.mark.slow
def test_two_ranks_match_one_process(ranks, exchange):
    assert_close(ranks[0][exchange], ranks[1][exchange], rtol=0, atol=0)
    assert_close(ranks[0][exchange], trained())


@pytest.mark.slow
def test_a_rank_with_only_padding(ranks):
    for results in ranks:
        grad, weight, moment = results["padding"]
        assert (grad._indices().tolist(), grad._values().tolist()) == ([[3]], [[1, 1]])
        assert (weight != 1).any(1).tolist() == moment.any(1).tolist() == [0, 0, 0, 1, 0]


@pytest.mark.slow
def test_the_mean_of_large_halves_does_not_overflow(ranks):
    assert ranks[0]["halves"].to_dense().tolist() == [[60000]] * 2


@pytest.mark.slow
def test_the_example_learns_under_torchrun(root):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [*launch, root / "examples/train_distributed.py", "--steps=40"]
    printed = subprocess.check_output(command, env=LOOPBACK, text=True, timeout=300)
    guessing, *_, last = map(float, re.findall(r"loss (?:of )?([\d.]+)", printed))
    assert last < 0.8 * guessing


if __name__ == "__main__":
    run_rank(int(sys.argv[1]), sys.argv[2])

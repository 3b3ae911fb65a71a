"""Layers with plans do not read a GPU's tensors on the host. The CPU stands in for one."""

import contextlib

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import skerry.minkowski as me
import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from networks import sparse_input
from skerry.torch import _unchanged

READS = {"equal", "_local_scalar_dense", "nonzero", "masked_select", "_unique2", "unique_dim"}
MODES = [contextlib.nullcontext, torch.no_grad, torch.inference_mode]
LAYERS = ["GATConv", "GATv2Conv", "GCNConv", "SAGEConv", "TransformerConv"]


class Waits(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if (name := func.overloadpacket.__name__) in READS:
            self.seen.append(name)
        return func(*args, **kwargs or {})


@pytest.fixture(autouse=True)
def _as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(_unchanged, "would_wait", lambda _: True)


def waits_in(work):
    with Waits() as waits:
        work()
    return waits.seen


def subm(device):
    return spconv.SubMConv3d(8, 8, 3, indice_key="level").to(device)


def sites(device):
    x = sparse_input(60)
    return spconv.SparseConvTensor(x.features.to(device), x.indices.to(device), x.spatial_shape, 2)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("is_strided", [False, True])
def test_submanifold_layers_that_share_a_key_do_not_wait(mode, is_strided, device):
    layer, down = subm(device), spconv.SparseConv3d(8, 8, 2, 2).to(device)
    with mode():
        x = layer(down(sites(device)) if is_strided else sites(device))
        assert waits_in(lambda: layer(layer(x))) == []
        x.indices = x.indices.clone()
        assert waits_in(lambda: layer(layer(x))) == ["equal"]


@pytest.mark.parametrize("mode", MODES)
def test_indices_that_change_in_place_get_a_new_rulebook(mode, device):
    layer = subm(device)
    with mode():
        given = sites(device)
        x = layer(given)
        x.indices[:, 1:] //= 2
        fresh = spconv.SparseConvTensor(x.features, x.indices.clone(), x.spatial_shape, 2)
        assert torch.equal(layer(x).features, layer(fresh).features)
        assert torch.equal(given.indices, x.indices)


@pytest.mark.parametrize("mode", MODES)
def test_minkowskis_coordinates_come_back_without_a_wait(mode, device):
    layer = me.MinkowskiConvolution(8, 8, 3, dimension=3).to(device)
    with mode():
        given = sites(device)
        x = layer(me.SparseTensor(given.features, given.indices))
        assert waits_in(lambda: layer(layer(x)).F) == []


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", LAYERS)
def test_graph_layers_wait_only_for_new_edges(name, mode, device):
    layer = getattr(skt, name)(4, 4).to(device)
    x, edges = torch.randn(9, 4, device=device), torch.randint(9, (2, 30), device=device)
    with mode():
        layer(x, edges)
        assert waits_in(lambda: layer(x, edges)) == []
        edges[0] = edges[0].roll(1)
        assert "equal" in waits_in(lambda: layer(x, edges))
        assert torch.equal(layer(x, edges), layer(x, edges.clone()))


def test_a_write_that_is_not_counted_is_an_error_and_no_stale_result():
    layer, x, edges = skt.GCNConv(4, 4), torch.randn(9, 4), torch.randint(8, (2, 30))
    layer(x, edges)
    edges.numpy()[0, 0] = 8
    with pytest.raises(RuntimeError, match="written in a way that PyTorch does not count"):
        layer(x, edges)

"""A model of each kind on each device in float32, against itself on the CPU in float64.

Other tests hold the CPU to the originals. These carry that over to a GPU, in a few seconds.
"""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import skerry as sk
import skerry.minkowski as me
import skerry.spconv.pytorch as spconv
import skerry.torch as skt
import skerry.torchsparse as ts
from map_models import BirdsEye, shifted
from minkunet import MinkUNet
from networks import small_unet, sparse_input, trained


class PatchBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.norm = spconv.SubMConv3d(8, 32, 3), nn.LayerNorm(32)
        self.qkv, self.mlp = nn.Linear(32, 96), nn.Sequential(nn.Linear(32, 32), nn.GELU())

    def forward(self, x):
        x = self.encode(x)
        qkv = x.replace_feature(self.qkv(self.norm(x.features)))
        return self.mlp(x.features + skt.patch_attention(qkv, 2, patch_size=64, order="hilbert"))


def features_of(result):
    return getattr(result, "F", result)


def in_spconv(model, features, x):
    coords = x.indices.to(features.device)
    return model(spconv.SparseConvTensor(features, coords, x.spatial_shape, x.batch_size))


def in_minkowski(model, features, x):
    return features_of(model(me.SparseTensor(features, x.indices.to(features.device))))


def in_torchsparse(model, features, x):
    return features_of(model(ts.SparseTensor(features, x.indices.to(features.device))))


def on_a_graph(model, features, _):
    edges = torch.randint(len(features), (2, 2000), generator=torch.Generator().manual_seed(0))
    return model(features, edges.to(features.device))


def there_and_back():
    return nn.Sequential(
        *(ts.nn.Conv3d(8, 16, 3), ts.nn.BatchNorm(16), ts.nn.ReLU(True)),
        *(ts.nn.Conv3d(16, 16, 2, 2), ts.nn.Conv3d(16, 4, 2, 2, transposed=True)),
    )


EXPORTED = {
    "spconv": (small_unet, in_spconv, (12, 14, 16)),
    "minkowski": (lambda: MinkUNet(me, 8, 5, (1,) * 8, (16,) * 8), in_minkowski, (32, 32, 32)),
    "torchsparse": (there_and_back, in_torchsparse, (12, 14, 16)),
    "birds_eye": (lambda: shifted(BirdsEye()), in_spconv, (2, 20, 24)),
    "point_transformer": (PatchBlock, in_spconv, (12, 14, 16)),
}
MODELS = EXPORTED | {
    name: (lambda name=name: getattr(skt, name)(8, 16), on_a_graph, (12, 14, 16))
    for name in ("GATConv", "GATv2Conv", "GCNConv", "SAGEConv", "TransformerConv")
}


@pytest.fixture(autouse=True)
def _seeded_and_without_tf32(monkeypatch):
    monkeypatch.setenv("SKERRY_TORCHSPARSE_VERSION", "2.1")
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=False):
        yield


def assert_near(actual, expected, tolerance=1e-4):
    actual, expected = torch.from_dlpack(actual).cpu().double(), expected.cpu().double()
    assert actual.shape == expected.shape
    assert (actual - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize("name", MODELS)
def test_a_training_step(name, device):
    build, call, shape = MODELS[name]
    model, x = build().train(), sparse_input(shape=shape)

    def results(place, dtype):
        own = copy.deepcopy(model).to(place, dtype)
        out = call(own, x.features.to(place, dtype), x)
        grads = torch.autograd.grad(out.sin().sum(), [*own.parameters()])
        return out.detach(), torch.cat([grad.flatten() for grad in grads])

    for pair in zip(results(device, torch.float32), results("cpu", torch.float64), strict=True):
        assert_near(*pair, 1e-3)


@pytest.mark.parametrize("name", EXPORTED)
@torch.no_grad()
def test_inference_and_export(name, device):
    build, call, shape = EXPORTED[name]
    model, example, x = (
        trained(build()),
        sparse_input(200, shape=shape),
        sparse_input(shape=shape, seed=1),
    )
    right = call(copy.deepcopy(model).double(), x.features.double(), x)
    features, coords = x.features.to(device), x.indices.to(device)
    with torch.inference_mode():
        assert_near(call(model.to(device), features, x), right)

    def export(given):
        return skt.export(lambda own: features_of(model(own)), given)

    net = call(export, example.features.to(device), example)
    assert net.device == sk.find_device(device)
    assert_near(net(features, coords, batch_size=2)["output"], right)


def test_the_demos_networks_find_the_same(root, points, device):
    unet, detector = (
        root / f"examples/lidar/street_{own}.safetensors" for own in ("unet", "detector")
    )
    scan = sk.asarray(points, device)
    labels = sk.Network.load(unet, precision="float64").label(points[:, :3])
    right = sk.Network.load(detector, precision="float64").detect(points)
    for precision, share in (("float32", 0.999), ("float16", 0.99)):
        own = sk.Network.load(unet, device, precision).label(scan[:, :3]).to("cpu")
        assert np.mean(np.asarray(own) == np.asarray(labels)) > share
    assert len(right) > 0
    found = sk.Network.load(detector, device).detect(scan)
    assert_near(found.boxes, torch.from_dlpack(right.boxes), 1e-3)


def test_a_language_model(device):
    transformers = pytest.importorskip("transformers")
    import skerry.transformers

    skerry.transformers.register()
    sizes = {"vocab_size": 50, "hidden_size": 64, "intermediate_size": 16, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}
    own, peer = (
        transformers.AutoModelForCausalLM.from_config(
            transformers.MistralConfig(**sizes, sliding_window=20), attn_implementation=name
        )
        for name in ("skerry", "eager")
    )
    own.load_state_dict(peer.state_dict())
    ids = torch.randint(50, (2, 150))
    assert_near(own.to(device)(ids.to(device)).logits.detach(), peer(ids).logits.detach(), 1e-3)

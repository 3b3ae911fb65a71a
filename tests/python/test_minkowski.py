"""The MinkowskiEngine drop-in, against results of the real library."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import minkowski_cases
import skerry as sk
import skerry.minkowski as ME
import skerry.torch as skt
from minkowski_cases import CASES, tensor
from minkunet import MinkUNet
from processes import python
from skerry.minkowski.modules.resnet_block import BasicBlock
from skerry.minkowski.modules.senet_block import SEBasicBlock
from stored_results import check, cloud, filled, in_order, noise


@pytest.mark.parametrize("name", CASES)
def test_gives_the_real_librarys_results(name):
    check(minkowski_cases.FILE, name, CASES[name](ME))


def small_unet():
    torch.manual_seed(0)
    return MinkUNet(ME, 2, 3, (1,) * 4, (8, 16, 8, 8))


def step(model, x):
    y = model(x).F
    return [y, *torch.autograd.grad(y.float().square().sum(), list(model.parameters()))]


def test_custom_offsets_are_a_cube_with_gaps():
    offsets = torch.tensor([[1, 0, -1], [0, 0, 0], [-1, 1, 1]])
    kernel = ME.KernelGenerator(3, 2, 2, False, ME.RegionType.CUSTOM, offsets, dimension=3)
    listed = ME.MinkowskiConvolution(2, 2, kernel_generator=kernel, dimension=3)
    cube = ME.MinkowskiConvolution(2, 2, 3, 2, 2, dimension=3)
    cube.kernel.data.zero_()[(offsets + 1) @ torch.tensor([1, 3, 9])] = listed.kernel.data
    x = tensor(ME)[1]
    torch.testing.assert_close(listed(x).F, cube(x).F)


def test_a_coarse_tensor_gives_each_point_its_own_cell():
    # The real library mixes up the rows here, if the field was not made sparse at that stride.
    points = torch.tensor([[0, 5.5], [0, -0.5], [0, 4.2], [0, -1.5], [1, 4]])
    field = ME.TensorField(2 ** torch.arange(5.0)[:, None], points)
    coarse = ME.MinkowskiSumPooling(2, 2, dimension=1)(field.sparse())
    assert coarse.slice(field).F.flatten().tolist() == [5, 10, 5, 10, 16]


def test_a_cell_with_two_labels_gets_the_ignored_one():
    points = torch.tensor([[0.1], [0.2], [5.1], [5.2], [9.0]])
    labels = ME.utils.sparse_quantize(points, labels=torch.tensor([1, 1, 2, 3, 4]), ignore_label=9)
    assert labels[1].tolist() == [1, 9, 4]


def test_a_training_step_has_the_same_bits_at_any_thread_count():
    before, results = (sk.get_num_threads(), torch.get_num_threads()), []
    for threads in (1, 3):
        sk.set_num_threads(threads)
        torch.set_num_threads(threads)
        model = small_unet()
        model.head.bias = None
        results.append([*step(model, tensor(ME, count=9000, side=14)[1]), *model.buffers()])
    sk.set_num_threads(before[0])
    torch.set_num_threads(before[1])
    assert all(map(torch.equal, *results))


def test_a_block_is_two_convolutions_and_two_fused_norms():
    block, x = BasicBlock(2, 2, dimension=3), tensor(ME)[1]
    with torch.profiler.profile() as profile:
        block(x._like(ME.MinkowskiConvolution(2, 2, 1, dimension=3)(x)._rows))
    ran = [event.name for event in profile.events()]
    assert ran.count("skerry::batch_norm") == 2
    assert not {"skerry::channel_moments", "aten::relu", "aten::relu_"} & set(ran)


def watched(model):
    """A hook makes each of PyTorch's own modules run."""
    twin = copy.deepcopy(model)
    for module in twin.modules():
        module.register_forward_hook(lambda *_: None)
    return twin


@pytest.mark.parametrize("momentum", [0.3, None])
@pytest.mark.parametrize("training", [True, False])
def test_fusing_cannot_be_seen(training, momentum):
    class Meddles(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = ME.MinkowskiConvolution(2, 2, 3, dimension=3)
            self.norm = ME.MinkowskiBatchNorm(2, momentum=momentum)
            self.relu, self.relu_ = ME.MinkowskiReLU(), ME.MinkowskiReLU(True)

        def forward(self, x):
            a, b, c = self.conv(x), self.conv(x), self.conv(x)
            first, second, third = self.norm(a), self.norm(b), self.norm(c)
            kept = self.relu(first)  # `first` keeps its negative values.
            waiting = second + b
            with torch.no_grad():
                later = third.F  # Made with gradients, and read without.
            first += first
            skip = self.conv(x)
            total = self.norm(self.conv(x))
            total += skip
            self.relu_(skip)  # After the sum was asked for, and before it is read.
            return x._like(torch.cat([kept.F, first.F, waiting.F, later, total.F, skip.F], 1))

    model = filled(Meddles()).train(training)
    plain = watched(model)
    torch.testing.assert_close(
        step(model, tensor(ME)[1]), step(plain, tensor(ME)[1]), atol=2e-3, rtol=1e-4
    )
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


@torch.no_grad()
def test_a_waiting_norm_has_the_values_of_its_call():
    conv, norm = ME.MinkowskiConvolution(2, 2, 3, dimension=3), ME.MinkowskiBatchNorm(2).eval()
    x = tensor(ME)[1]
    expected, raw = norm(conv(x)).F, conv(x)
    late = norm(raw)
    for changed in (raw.F, norm.bn.weight, norm.bn.running_mean):
        changed.fill_(7)
    assert torch.equal(late.F, expected)


def test_checkpointing_and_autocast():
    block = filled(BasicBlock(2, 2, dimension=3))
    stem = nn.Sequential(ME.MinkowskiConvolution(2, 2, 3, dimension=3), ME.MinkowskiBatchNorm(2))
    both = nn.Sequential(filled(stem), block)

    def gradients(run):
        return torch.autograd.grad(run(tensor(ME)[1]).F.square().sum(), list(both.parameters()))

    expected = gradients(both)
    again = gradients(lambda x: checkpoint(block, stem(x), use_reentrant=False))
    torch.testing.assert_close(again, expected, atol=1e-3, rtol=1e-4)
    model, x = small_unet(), tensor(ME, count=900, side=6)[1]
    exact = step(model, x)
    with torch.autocast("cpu", torch.bfloat16):
        rough = step(model, x)
    assert (rough[0].dtype, rough[1].dtype) == (torch.bfloat16, torch.float32)
    assert (rough[0] - exact[0]).norm() < 0.05 * exact[0].norm()


@pytest.mark.slow
def test_compiles():
    model = nn.Sequential(small_unet(), ME.MinkowskiLinear(3, 2), ME.MinkowskiGELU())
    compiled = torch.compile(model, backend="aot_eager")
    for count in (200, 300):
        x = tensor(ME, count=count, side=6)[1]
        torch.testing.assert_close(step(compiled, x), step(model, x))


def test_no_sites_and_copies():
    model = small_unet()
    none = ME.SparseTensor(torch.empty(0, 2), torch.empty(0, 4, dtype=torch.int32))
    y, *grads = step(model, none)
    assert y.shape == (0, 3)
    assert not any(grad.any() for grad in grads)
    with torch.inference_mode():
        y = model.eval()(tensor(ME)[1])
        twin, thawed = pickle.loads(pickle.dumps((model, y)))
        assert torch.equal(twin(tensor(ME)[1]).F, thawed.F)


class Varied(nn.Module):
    def __init__(self):
        super().__init__()
        self.unet, self.block = small_unet(), SEBasicBlock(3, 3, reduction=1, D=3)
        self.depthwise = ME.MinkowskiChannelwiseConvolution(3, 3, 2, bias=True, dimension=3)
        self.grow = ME.MinkowskiGenerativeConvolutionTranspose(3, 3, 3, 2, dimension=3)
        self.norm = ME.MinkowskiInstanceNorm(3)

    def forward(self, x):
        y = self.block(self.unet(x))
        coarse = self.depthwise(y) + ME.MinkowskiAvgPooling(2, 2, dimension=3)(y)
        grown = self.norm(self.grow(coarse)) + y
        pooled = ME.MinkowskiMaxPooling(3, 2, dimension=3)(y)
        return {
            "y": y,
            "grown": grown,
            "pooled": pooled,
            "all": ME.MinkowskiGlobalMaxPooling()(y).F,
        }


def test_exports_and_runs_on_other_sites():
    model, example = Varied().eval(), tensor(ME, count=200, side=5)[1]
    model(example)
    network = sk.Network.from_bytes(skt.export(model, example).to_bytes())
    coords = cloud(700, 3, 9, batches=3, name="other") - torch.IntTensor([0, 1000, 0, 0])
    features = noise("other", len(coords), 2)
    with torch.no_grad():
        expected = model(ME.SparseTensor(features, coords))
    outputs = network(features, coords)
    torch.testing.assert_close(torch.from_dlpack(outputs.pop("all")), expected["all"])
    for name, output in outputs.items():
        assert torch.equal(torch.from_dlpack(output.coords), expected[name].C)
        torch.testing.assert_close(
            torch.from_dlpack(output.features), expected[name].F, atol=1e-4, rtol=1e-4
        )
    with pytest.raises(ValueError, match="global step, so the network cannot be tiled"):
        _ = network.reach


def test_an_exported_unet_is_tiled_and_quantised():
    from skerry.scans import label_points

    model, (features, x) = small_unet().eval(), tensor(ME, count=900, side=6)
    network = skt.export(lambda f, c: model(ME.SparseTensor(f, c)), features, x.C)
    labeller = network.with_scan(voxel_size=1, fields=["dx", "dz"], axes="xyz")
    points = (noise("points", 6000, 3) * torch.tensor([90, 8, 2])).numpy()
    assert network.stride == (4, 4, 4)
    assert (
        label_points(labeller, points, 500) == torch.from_dlpack(labeller.label(points)).numpy()
    ).all()
    small = network.quantized([(x.F.detach(), x.C, None)])
    rough = torch.from_dlpack(small(x.F.detach(), x.C)["output"].features)
    assert small.precision == sk.int8
    assert (rough - model(x).F).norm() < 0.1 * model(x).F.norm()


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda x: ME.MinkowskiPruning()(x, torch.arange(len(x.F)) < 5), "Pruning"),
        (lambda x: x.F * x.C[:, 1:3], "coordinates"),
        (lambda x: x.features_at_coordinates(torch.zeros(2, 4)), "interpolation"),
        (lambda x: ME.MinkowskiReLU()(ME.SparseTensor(x.F, x.C // 2 * 4 + x.C)), "sites"),
    ],
)
def test_what_a_network_lacks_is_refused(model, cause):
    with pytest.raises(ValueError, match=f"cannot record.*{cause}"):
        skt.export(model, tensor(ME)[1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ME.MinkowskiConvolution(2, 2, dimension=3), "must be positive"),
        (lambda x: ME.MinkowskiConvolution(2, 2, 3), "dimension must be 1 to 7"),
        (lambda x: ME.MinkowskiConvolution(2, 2, 99, dimension=3), "at most 32768 offsets"),
        (lambda x: ME.KernelGenerator(3, axis_types=[0] * 3, dimension=3), "axis_types"),
        (lambda x: ME.MinkowskiConvolution(5, 2, 3, dimension=3)(x), "5 channels, got 3 and 2"),
        (lambda x: ME.MinkowskiConvolutionTranspose(2, 2, 2, 2, dimension=3)(x), "must divide"),
        (lambda x: ME.cat(x, tensor(ME)[1]), "share a coordinate manager"),
        (lambda x: ME.SparseTensor(x.F, x.C[:3]), "a row for each"),
        (lambda x: ME.TensorField(x.F, x.C / 0).sparse(), "must be finite"),
        (lambda x: x.dense(), "negative value"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(tensor(ME)[1])


@pytest.mark.slow
def test_runs_a_script_unedited(tmp_path):
    (tmp_path / "train.py").write_text(
        "import MinkowskiEngine as ME, MinkowskiEngine.MinkowskiFunctional as MEF\n"
        "import MinkowskiEngine.MinkowskiOps as me\n"
        "from MinkowskiEngine.MinkowskiPooling import MinkowskiAvgPooling\n"
        "from MinkowskiEngine.modules.resnet_block import BasicBlock\n"
        "assert me.cat is ME.cat\n"
        "assert isinstance(BasicBlock(1, 1, dimension=2).conv1, ME.MinkowskiConvolution)\n"
        "print(ME.__name__, ME.__version__)\n"
    )
    done = python("-m", "skerry.minkowski", tmp_path / "train.py")
    assert done.stdout == "skerry.minkowski 0.5.4\n", done.stderr


def test_rows_keep_the_callers_order():
    features, x = tensor(ME)
    y = ME.MinkowskiConvolution(2, 2, 3, dimension=3)(x)
    assert torch.equal(y.C, cloud(40, 3, 3))
    assert not torch.equal(y.C, in_order(y.C, features)[0])

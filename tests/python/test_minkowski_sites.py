"""Which sites MinkowskiEngine's layers take: shared managers, given coordinates and strides."""

import pytest
import torch
from torch import nn

import skerry.minkowski as ME
import skerry.torch as skt
from processes import python
from skerry.minkowski.utils.gradcheck import gradcheck

pytestmark = pytest.mark.filterwarnings("error")


def line(sites, values, beside=None, **options):
    """A site is a place in batch 0, or a batch and a place."""
    coords = torch.IntTensor([site if isinstance(site, tuple) else (0, site) for site in sites])
    manager = None if beside is None else beside.coordinate_manager
    features = torch.tensor(values, dtype=torch.float32)[:, None]
    return ME.SparseTensor(features, coords, coordinate_manager=manager, **options)


def ones(kind, *window, **options):
    layer = getattr(ME, f"Minkowski{kind}")(1, 1, *window, **options, dimension=1)
    nn.init.ones_(layer.kernel)
    return layer


def read(x):
    return dict(zip(x.C[:, 1].tolist(), x.F.flatten().tolist(), strict=True))


@pytest.mark.parametrize("was_pooled", [False, True])
def test_a_tensor_may_bring_new_batches_to_a_manager(was_pooled):
    first, pool = line([0, 1], [1, 2]), ME.MinkowskiGlobalSumPooling()
    early = pool(first) if was_pooled else None
    late = line([(2, 0), (0, 0), (1, 0), (2, 5)], [1, 2, 4, 8], first)
    assert pool(late).F.flatten().tolist() == [2, 4, 9]
    assert [len(part) for part in late.decomposed_features] == [1, 1, 2]
    assert ME.MinkowskiBroadcast()(late, pool(late)).F.flatten().tolist() == [9, 2, 4, 9]
    assert ME.MinkowskiInstanceNorm(1)(late).F.flatten().tolist() == pytest.approx([-1, 0, 0, 1])
    assert first.coordinate_manager.number_of_unique_batch_indices() == 3
    field = ME.TensorField(late.F, late.C + 2.0, coordinate_manager=first.coordinate_manager)
    assert pool(field).C[:, 0].tolist() == [2, 3, 4]

    assert pool(first).F.tolist() == [[3]]
    assert ME.MinkowskiBroadcast()(first, pool(late)).F.tolist() == [[2], [2]]
    with pytest.raises(ValueError, match="lacks some of the input's batches"):
        ME.MinkowskiBroadcast()(late, early or pool(first))


def test_a_batch_that_was_pruned_away_keeps_its_row():
    x = line([(0, 0), (1, 0)], [1, 2])
    kept = ME.MinkowskiPruning()(x, torch.tensor([True, False]))
    assert ME.MinkowskiGlobalSumPooling()(kept).F.tolist() == [[1], [0]]


def test_no_site_is_lost_to_another_inputs_key():
    down, up = ones("Convolution", 2, 2), ones("ConvolutionTranspose", 2, 2)
    coarse = line([0], [0], tensor_stride=2)
    x = line([0, 1, 7], [1, 2, 4], coarse)
    assert read(down(x)) == {0: 3, 6: 4}
    assert down(x).coordinate_map_key == down(x).coordinate_map_key
    other, part = line([9, 1], [1, 2], x), line([7], [1], x)
    assert read(up(down(other))) == {9: 1, 1: 2}
    # Where nothing is lost, the manager's first sites are taken, as in MinkowskiEngine.
    assert read(up(down(part))) == {0: 0, 1: 0, 7: 1}


def test_no_site_is_lost_to_another_masks_key():
    down, prune, x = ones("Convolution", 2, 2), ME.MinkowskiPruning(), line([0, 4], [1, 2])
    prune(down(x), torch.tensor([True, False]))
    assert read(down(prune(x, torch.tensor([False, True])))) == {4: 2}


def test_given_coordinates_are_used():
    x, wanted = line([0, 4], [1, 2], tensor_stride=4), torch.IntTensor([[0, 4], [0, 8]])
    other = line([4, 8], [0, 0], x, tensor_stride=4)
    for given in (wanted, other, other.coordinate_map_key):
        for kind in ("Convolution", "ConvolutionTranspose", "GenerativeConvolutionTranspose"):
            y = ones(kind, 1)(x, given)
            assert (read(y), y.tensor_stride) == ({4: 2, 8: 0}, [4])
    assert read(ME.MinkowskiSumPooling(2, 2, dimension=1)(x, wanted * 0)) == {0: 3}
    assert read(ones("ConvolutionTranspose", 2, 2)(x, torch.IntTensor([[0, 6]]))) == {6: 2}
    grid = torch.tensor([[[1.0, 0, 0, 0, 5]]])
    assert read(ME.to_sparse(grid, coordinates=wanted)) == {4: 5}


def test_layers_may_share_a_kernel_generator():
    kernel = ME.KernelGenerator(2, 2, dimension=1)
    growing = ones("GenerativeConvolutionTranspose", kernel_generator=kernel)
    unpool = ME.MinkowskiPoolingTranspose(2, 2, 1, kernel, True)
    coarse = ones("Convolution", kernel_generator=kernel)(line([1], [1]))
    assert read(growing(coarse)) == read(unpool(coarse)) == {0: 1, 1: 1}


def test_a_field_is_subsampled_onto_given_sites():
    x = line([5, 0, 9], [0, 0, 0])
    points = torch.tensor([[0, 3.0], [0, 0.5], [0, 5.5], [0, 0.2]])
    field = ME.TensorField(torch.arange(4.0)[:, None], points, 1, None, x.coordinate_manager)
    first = ME.SparseTensorQuantizationMode.RANDOM_SUBSAMPLE
    assert read(field.sparse(1, x.coordinate_map_key, first)) == {5: 2, 0: 1, 9: 0}


def test_sites_off_their_stride_are_pooled_by_cell():
    x = line([1, 3], [1, 2], tensor_stride=2)
    assert read(ME.MinkowskiSumPooling(2, 2, dimension=1)(x)) == {0: 3}
    assert read(ones("Convolution", 3)(x)) == {1: 3, 3: 3}
    pool, example = (
        ME.MinkowskiSumPooling(2, 2, dimension=1).eval(),
        line([0, 2, 8], [1, 2, 4], tensor_stride=2),
    )
    exported = skt.export(pool, example)(x.F, x.C)["output"]
    assert torch.from_dlpack(exported.features).tolist() == [[3]]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ones("Convolution", 2, 2)(x),
        lambda x: ones("Convolution", 3, expand_coordinates=True)(x),
        lambda x: ME.MinkowskiMaxPooling(3, 2, dimension=1)(x),
        lambda x: x.features_at_coordinates(x.C.float()),
        lambda x: x.slice(ME.TensorField(x.F, x.C, coordinate_manager=x.coordinate_manager)),
        lambda x: x.dense(),
    ],
)
def test_what_would_miss_sites_off_their_stride_refuses_them(call):
    with pytest.raises(ValueError, match=r"multiples of the tensor stride \[2\], got \[1\]"):
        call(line([0, 1], [1, 2], tensor_stride=2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda x: ME.SparseTensor(x.F, None, 2, x.coordinate_map_key, x.coordinate_manager),
            "tensor_stride is 2",
        ),
        (
            lambda x: ones("Convolution", kernel_generator=ME.KernelGenerator(3, dimension=2)),
            "dimension is 1",
        ),
        (lambda x: ME.utils.batch_sparse_collate([(x.C, x.F, x.F, x.F)]), "got 4 parts"),
    ],
)
def test_an_argument_that_cannot_be_used_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(line([0], [1]))


def test_the_functions_give_their_layers_results():
    x = line([0, 1, 5, (1, 2)], [1, 2, 4, 8]).double()
    x.requires_grad_()
    key, manager, mask = x.coordinate_map_key, x.coordinate_manager, x.F[:, 0] > 1
    conv, pool = ones("Convolution", 3, 2).double(), ME.MinkowskiMaxPooling(3, 2, dimension=1)
    mean = ME.MinkowskiGlobalAvgPooling()
    for function, arguments, expected in [
        (ME.MinkowskiConvolutionFunction, (conv.kernel, conv.kernel_generator, 0), conv(x)),
        (ME.MinkowskiLocalPoolingFunction, (pool.pooling_mode, pool.kernel_generator), pool(x)),
        (ME.MinkowskiGlobalPoolingFunction, (mean.pooling_mode,), mean(x)),
        (ME.MinkowskiPruningFunction, (mask,), ME.MinkowskiPruning()(x, mask)),
    ]:
        out = ME.CoordinateMapKey(2)
        inputs = x.F, *arguments, key, out, manager
        assert torch.equal(function.apply(*inputs), expected.F)
        assert torch.equal(manager.get_coordinates(out), expected.C)
        assert gradcheck(function, inputs)
    maps = manager.union_map([key, line([3], [0], x).coordinate_map_key], ME.CoordinateMapKey(2))
    assert [own[1].tolist() for own in maps] == [[0, 1, 3, 4], [2]]
    rows, columns = torch.tensor([0, 0]), torch.tensor([1, 3])
    assert ME.spmm(rows, columns, torch.tensor([1, 0.5]), (2, 4), x.F).tolist() == [[6], [0]]
    assert ME.utils.summary(conv, x) == (3, 3)


@pytest.mark.slow
def test_the_librarys_other_modules_import(tmp_path):
    (tmp_path / "train.py").write_text(
        "from MinkowskiEngineBackend._C import CoordinateMapKey, is_cuda_available\n"
        "import MinkowskiEngine as ME, MinkowskiFunctional\n"
        "from MinkowskiSparseTensor import SparseTensor, _get_coordinate_map_key\n"
        "from MinkowskiEngine.MinkowskiBroadcast import MinkowskiBroadcast\n"
        "from MinkowskiEngine.MinkowskiConvolution import MinkowskiConvolution\n"
        "from MinkowskiEngine.sparse_matrix_functions import spmm\n"
        "from MinkowskiEngine.utils.summary import summary\n"
        "assert MinkowskiFunctional is ME.MinkowskiFunctional and summary is ME.utils.summary\n"
        "for own in CoordinateMapKey, SparseTensor, MinkowskiBroadcast, MinkowskiConvolution:\n"
        "    assert getattr(ME, own.__name__) is own\n"
    )
    done = python("-W", "error", "-m", "skerry.minkowski", tmp_path / "train.py")
    assert done.returncode == 0, done.stderr

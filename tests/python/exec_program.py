"""Written for a GPU and for other libraries. test_exec.py runs it under `skerry exec`."""

import importlib
import importlib.util
import io
import pickle
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return file


def tensors():
    x = torch.ones(2)
    ones = [
        x.cuda(),
        x.cuda(0, non_blocking=True),
        x.to("cuda:1"),
        x.to(0),
        x.to(device=torch.device("cuda")),
        x.pin_memory(),
        x.double().type("torch.cuda.FloatTensor"),
        x.double().type(torch.cuda.FloatTensor),
        x.new_ones(2, device="cuda"),
        torch.ones_like(x, device="cuda"),
        torch.as_tensor([1.0, 1], device="cuda"),
        torch.cuda.FloatTensor(torch.Size([2])).fill_(1),
        torch.ones(2, device=torch.cuda.current_device(), pin_memory=True),
        nn.LayerNorm(2).cuda().to("cuda").weight,
        ThreadPoolExecutor().submit(torch.ones, 2, device="cuda").result(),
    ]
    with torch.device("cuda"), torch.cuda.device(0):
        ones.append(torch.ones(2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        from_a_gpu = saved(x)
    assert b"cuda:3" in from_a_gpu.getvalue()
    ones += [torch.load(from_a_gpu), torch.load(saved(x), map_location="cuda")]
    for own in ones:
        torch.testing.assert_close(own, x)
    assert x.to("cuda", torch.float64).dtype == torch.float64
    assert x.to("meta").is_meta
    with torch.device("meta"):
        assert torch.zeros(1).is_meta
    assert not torch.cuda.is_available()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    torch.cuda.set_device(0)
    torch.cuda.synchronize()
    end.record()
    assert start.elapsed_time(end) > 0


def plus_one(x):
    return x.to(torch.float64) + torch.ones(2)


def tools():
    x = torch.zeros(2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert torch.jit._script.script(plus_one)(x).tolist() == [1, 1]
    assert torch.compile(plus_one, backend="eager", fullgraph=True)(x).tolist() == [1, 1]
    assert pickle.loads(pickle.dumps([torch.zeros, torch.Tensor.to])) == [
        torch.zeros,
        torch.Tensor.to,
    ]


def in_a_worker(batch):
    import spconv

    return torch.tensor(batch, device="cuda").tolist(), spconv.__name__


def workers():
    loader = torch.utils.data.DataLoader(
        [5], num_workers=1, collate_fn=in_a_worker, multiprocessing_context="spawn"
    )
    assert list(loader) == [([5], "skerry.spconv")]


def libraries():
    assert "skerry.torch" not in sys.modules
    names = {
        "spconv.pytorch": "skerry.spconv.pytorch",
        "MinkowskiEngine.MinkowskiConvolution": "skerry.minkowski.MinkowskiConvolution",
        "MinkowskiFunctional": "skerry.minkowski.MinkowskiFunctional",
        "torchsparse.utils.to_dense": "skerry.torchsparse.utils.to_dense",
        "torch_scatter.composite": "skerry.torch_scatter.composite",
    }
    for theirs, ours in names.items():
        assert importlib.import_module(theirs) is sys.modules[ours]
    assert isinstance(sys.modules["MinkowskiEngine"].MinkowskiConvolution, type)
    assert callable(sys.modules["torchsparse.utils"].to_dense)
    assert not importlib.import_module("torch_geometric.typing").WITH_TORCH_SCATTER
    assert sys.modules["torch_scatter"].__name__ == "skerry.torch_scatter"


def checkouts():
    import mmcv._ext
    import mmdet3d
    import pcdet.datasets
    import pcdet.utils
    from pcdet.ops.bev_pool.pool import pool
    from pcdet.ops.iou3d_nms.utils import iou3d_nms_cuda

    assert pcdet.__version__ == "0.5.2"
    assert iou3d_nms_cuda.__name__ == "skerry._pcdet.iou3d_nms"
    assert pcdet.utils.halved(0.5) == 2
    assert not hasattr(np, "int")
    assert pcdet.utils.doubled(torch.ones(())) == 2
    assert torch.load(saved({"rate": np.float64(0.5)})) == {"rate": 0.5}
    with pytest.raises(pickle.UnpicklingError):
        torch.load(saved(ThreadPoolExecutor))
    with tempfile.NamedTemporaryFile() as file:
        table = torch.arange(6.0).view(2, 3)
        torch.save([table.T, table[1].half()], file.name, _use_new_zipfile_serialization=False)
        assert [own.tolist() for own in torch.load(file.name)] == [table.T.tolist(), [3, 4, 5]]
        torch.save(ThreadPoolExecutor, file.name, _use_new_zipfile_serialization=False)
        with pytest.raises(pickle.UnpicklingError, match="ThreadPoolExecutor"):
            torch.load(file.name)
    with pytest.raises(NotImplementedError, match=r"bev_pool_forward of OpenPCDet.*bev_pool\.pool"):
        pool()
    with pytest.raises(NotImplementedError, match="deform_conv_forward of mmcv"):
        mmcv._ext.deform_conv_forward()
    for package, use in {
        "far_toolkit": pcdet.datasets.FarDataset,
        "SharedArray": lambda: pcdet.utils.SharedArray.create("name"),
        "lyft_dataset_sdk": mmdet3d.Box,
        "an_ordinary_package": lambda: importlib.import_module("pcdet.needy"),
    }.items():
        with pytest.raises(ModuleNotFoundError, match=package):
            use()
        assert importlib.util.find_spec(package) is None


if __name__ == "__main__":
    for check in (tensors, tools, workers, libraries, checkouts):
        check()
        print(check.__name__)

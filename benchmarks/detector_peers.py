"""A detector as people run it today: spconv, and then a dense runtime.

As a program it is the other side of `earlier.Process`, for that or for a Network.
"""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import skerry as sk
from conv_peers import find_spconv
from detector_files import Files, scan_for
from detector_models import Config

Runtime = Callable[[Tensor], Sequence[Any]]


def in_pytorch(files: Files) -> Runtime:
    dense: Any = files.model().dense.to(memory_format=torch.channels_last)
    for unit in dense.modules():
        if isinstance(unit, torch.nn.Sequential) and isinstance(unit[1], torch.nn.BatchNorm2d):
            is_transposed = isinstance(unit[0], torch.nn.ConvTranspose2d)
            pair: Any = unit[0], unit.pop(1)
            unit[0] = torch.nn.utils.fuse_conv_bn_eval(pair[0], pair[1], is_transposed)
    return lambda image: dense(image.contiguous(memory_format=torch.channels_last))


def in_onnx_runtime(files: Files) -> Runtime:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = sk.get_num_threads()
    # Or its threads would take the cores from whoever runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(files.onnx(), options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda image: session.run(None, {name: image.numpy()})


def in_openvino(files: Files, int8_sample: Tensor | None = None) -> Runtime:
    core = importlib.import_module("openvino").Core()
    model = core.read_model(files.onnx())
    if int8_sample is not None:
        nncf = importlib.import_module("nncf")
        nncf.disable_logging()
        samples = nncf.Dataset([int8_sample.numpy()])
        model = nncf.quantize(model, samples, subset_size=1)
    settings = {"INFERENCE_NUM_THREADS": sk.get_num_threads(), "INFERENCE_PRECISION_HINT": "f32"}
    settings |= {"PERFORMANCE_HINT": "LATENCY", "ENABLE_HYPER_THREADING": True}
    # Pinning would also hold the caller's thread to one core.
    request = core.compile_model(
        model, "CPU", settings | {"ENABLE_CPU_PINNING": False}
    ).create_infer_request()
    return lambda image: request.infer(image.numpy(), True, True).to_tuple()


RUNTIMES: dict[str, Callable[[Files], Runtime]] = {
    "PyTorch": in_pytorch,
    "ONNX Runtime": in_onnx_runtime,
}
if importlib.util.find_spec("openvino"):
    RUNTIMES["OpenVINO"] = in_openvino


def _decorated(config: Config, points: Tensor, cells: Tensor, counts: Tensor) -> Tensor:
    """Each point with its offsets from its pillar's mean and centre. Padding stays 0."""
    xyz = points[..., :3]
    mean = xyz.sum(1, keepdim=True) / counts[:, None, None]
    centre = (cells.flip(1) + 0.5) * torch.tensor(config.voxel) + torch.tensor(config.bounds[:3])
    is_point = torch.arange(points.shape[1]) < counts[:, None]
    return torch.cat([points, xyz - mean, xyz - centre[:, None]], 2) * is_point[..., None]


def sparse_half(files: Files, spconv: ModuleType) -> Callable[[NDArray[np.float32]], Tensor]:
    """From points to the bird's-eye map."""
    config, model = files.config, files.model(spconv)
    voxelize = importlib.import_module("spconv.pytorch.utils").PointToVoxel(
        [*config.voxel], [*config.bounds], len(config.columns), config.max_voxels, config.max_points
    )

    def run(scan: NDArray[np.float32]) -> Tensor:
        points, cells, counts = voxelize(torch.from_numpy(scan))
        if config.has_pillars:
            rows = model.sparse.get_submodule("layers")(
                _decorated(config, points, cells, counts).flatten(0, 1)
            )
            image = torch.zeros(1, model.channels, *config.shape[1:])
            image[0, :, cells[:, 1], cells[:, 2]] = (
                rows.view(len(cells), -1, model.channels).amax(1).T
            )
            return image
        coords = torch.nn.functional.pad(cells, (1, 0))
        x = spconv.SparseConvTensor(points.sum(1) / counts[:, None], coords, config.shape, 1)
        dense: Tensor = model.sparse(x).dense()
        return dense.flatten(1, 2)

    return run


def _serve(stem: Path, side: str, data: Path) -> None:
    from earlier import serve

    files = Files(stem, data)
    points = scan_for(files.config, data, "kitti_000000.bin")[1]
    if side == "Network":
        network = sk.Network.load(files.network())
        return serve(lambda: network.detect(points))
    spconv = find_spconv()
    assert spconv
    sparse, dense = sparse_half(files, spconv), RUNTIMES[side](files)
    serve(lambda: dense(sparse(points)))


if __name__ == "__main__":
    _stem, _, _side = sys.argv[1].rpartition(":")
    _serve(Path(_stem), _side, Path(sys.argv[2]))

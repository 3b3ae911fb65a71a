"""A `Network` as a module of one op."""

import dataclasses
import json
import operator
import os
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

import skerry as sk
from skerry.onnx import DOMAIN, further_inputs
from skerry.torch._bridge import check_tensors, placed_like, plain, to_torch
from skerry.torch._releases import require

# The op takes the network's file as a tensor, so that an exported program holds all that it needs.
# These are the networks that such tensors have been read into, by device.
_loaded: "weakref.WeakKeyDictionary[Any, dict[str, sk.Network]]" = weakref.WeakKeyDictionary()


@dataclasses.dataclass
class SparseOutput:
    """An output of a `Network` module, with its sites."""

    features: Tensor
    coords: Tensor


torch.export.register_dataclass(SparseOutput, serialized_type_name="skerry.torch.SparseOutput")


class Network(nn.Module):
    """A `skerry.Network` among PyTorch's layers, for inference.

    It is one op to `torch.compile`, `torch.export` and `export_onnx`, with any number of sites. It
    runs on the device of its features, and has no gradient. Its state dict holds the network.
    """

    file: Tensor
    _version = 2
    _further: Sequence[str] = ()

    def __init__(self, network: sk.Network) -> None:
        super().__init__()
        if not isinstance(network, sk.Network):
            raise TypeError(
                f"Network: network must be a skerry.Network, got {type(network).__name__}"
            )
        self._become(network, torch.frombuffer(bytearray(network.to_bytes()), dtype=torch.uint8))

    def _become(self, network: sk.Network, file: Tensor) -> None:
        self.register_buffer("file", file, persistent=False)
        _loaded[file.untyped_storage()] = {network.device.name: network}
        self.network, self.shape = network, list(network.shape)
        self._further = further_inputs(network)
        self._kinds = {output.name: output.kind for output in network.outputs()}
        self._results = _describe(network, None, None)

    def forward(
        self,
        features: Tensor,
        coords: Tensor,
        shape: Sequence[int] | None = None,
        batch_size: int | None = None,
        **inputs: Tensor,
    ) -> dict[str, Any]:
        """The outputs by name: a `SparseOutput` or a tensor each. Further `inputs` go by name."""
        check_tensors("Network", features=features, coords=coords, **inputs)
        if sorted(inputs) != sorted(self._further):
            raise TypeError(f"Network: the further inputs are {self._further}, got {list(inputs)}")
        further = [inputs[name].detach() for name in self._further]
        grid = self.shape if shape is None else list(shape)
        described = self._results
        if "dense" in [*self._kinds.values()]:
            batch = None if batch_size is None else operator.index(batch_size)
            described = self._describe([operator.index(size) for size in grid], batch)
        given = self.file, features.detach(), coords, grid, batch_size, described
        results = iter(_run(*given, further or None))
        return {
            name: SparseOutput(next(results), next(results)) if kind == "sparse" else next(results)
            for name, kind in self._kinds.items()
        }

    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def _describe(self, shape: list[int], batch_size: int | None) -> str:
        return _describe(self.network, shape, batch_size)

    def get_extra_state(self) -> Tensor:
        """A copy of the file, so that code which averages a state dict in place cannot harm it."""
        return self.file.clone()

    def set_extra_state(self, state: Tensor) -> None:
        network = sk.Network.from_bytes(state.cpu().numpy().tobytes(), self.network.device)
        self._become(network, state.to("cpu" if self.file.is_meta else self.file.device, copy=True))

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *rest: Any) -> None:
        if metadata.get("version", 1) == 1:  # Such a state has nothing of the network.
            state = {f"{prefix}_extra_state": self.file, **state}
        super()._load_from_state_dict(state, prefix, metadata, *rest)

    def extra_repr(self) -> str:
        return ", ".join(self._kinds)


def _describe(network: sk.Network, shape: list[int] | None, batch_size: int | None) -> str:
    """All that tracing needs to know of the results."""
    outputs = network.outputs(shape, batch_size)
    shapes = [(own.kind, own.on_input_sites, own.features_shape, own.dtype.name) for own in outputs]
    return json.dumps([network.dtype.name, shapes])


def _network_in(file: Tensor, device: torch.device) -> sk.Network:
    known = _loaded.setdefault(file.untyped_storage(), {})
    name = str(device) if device.type == "cuda" else "cpu"
    if name not in known:
        known[name] = sk.Network.from_bytes(file.cpu().numpy().tobytes(), name)
    return known[name]


_SCHEMA = (
    "(Tensor file, Tensor features, Tensor coords, SymInt[] shape, SymInt? batch_size, "
    "str results, Tensor[]? further=None) -> Tensor[]"
)


@torch.library.custom_op("skerry::network", mutates_args=(), schema=_SCHEMA)
def _run(
    file: Tensor,
    features: Tensor,
    coords: Tensor,
    shape: list[int],
    batch_size: int | None,
    results: str,
    further: Sequence[Tensor] | None = None,
) -> list[Tensor]:
    with placed_like(features):
        network = _network_in(file, features.device)
        inputs = dict(zip(further_inputs(network), map(plain, further or ()), strict=True))
        outputs = network(plain(features), coords, shape, batch_size, **inputs)
        tensors: list[Tensor] = []
        for output in outputs.values():
            parts = (output,) if isinstance(output, sk.Tensor) else (output.features, output.coords)
            for part in parts:
                tensor = to_torch(part).contiguous()
                # Two outputs may be one step, but an op's results must not share memory.
                is_shared = any(tensor.data_ptr() == other.data_ptr() for other in tensors)
                tensors.append(tensor.clone() if is_shared else tensor)
        return tensors


@_run.register_fake
def _(file: Tensor, features: Tensor, coords: Tensor, *rest: Any) -> list[Tensor]:
    dtype, outputs = json.loads(rest[2])
    unknown = torch.library.get_ctx().new_dynamic_size
    tensors = []
    for kind, on_input_sites, given, *own in outputs:
        sizes = [
            size if size >= 0 else coords.shape[0] if on_input_sites else unknown()
            for size in given
        ]
        tensors.append(features.new_empty(sizes, dtype=getattr(torch, own[0] if own else dtype)))
        if kind == "sparse":
            index = torch.int32 if coords.is_floating_point() else coords.dtype
            tensors.append(coords.new_empty(sizes[0], coords.shape[1], dtype=index))
    return tensors


def export_onnx(
    module: nn.Module, args: tuple[Any, ...], path: str | os.PathLike[str], **settings: Any
) -> None:
    """`torch.onnx.export`, into one file, of a module that has a `Network` in it.

    Unless `settings` has `dynamic_shapes`, the first axis of each argument may vary, where the
    module allows that. `skerry.onnx.session` runs the file.
    """
    require(2, 9, "export_onnx")
    from onnxscript import evaluator, ir, opset18

    def translate(file, features, coords, shape, batch_size, results, further=None):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        def listed(size: Any) -> Any:
            is_known = isinstance(size, int)
            return (
                opset18.Constant(value_ints=[size])
                if is_known
                else opset18.Reshape(size, listed(1))
            )

        grid = opset18.Concat(*map(listed, shape), axis=0)
        inputs = [file, features, coords, grid, listed(-1 if batch_size is None else batch_size)]
        count = sum(2 if kind == "sparse" else 1 for kind, *_ in json.loads(results)[1])
        node = ir.Node(DOMAIN, "Network", [*inputs, *(further or ())], num_outputs=count, version=1)
        evaluator.default().nodes.append(node)  # type: ignore[attr-defined]
        return node.outputs

    varying = {0: torch.export.Dim.AUTO}
    shapes = tuple(varying if isinstance(arg, Tensor) and arg.ndim > 0 else None for arg in args)
    table = {torch.ops.skerry.network.default: translate}
    settings["custom_translation_table"] = table | settings.get("custom_translation_table", {})
    defaults: dict[str, Any] = {"dynamic_shapes": shapes, "external_data": False, "verbose": False}
    torch.onnx.export(module, args, path, dynamo=True, **(defaults | settings))

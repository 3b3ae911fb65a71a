"""A `Network` as one node of an ONNX model, which ONNX Runtime runs without PyTorch.

It needs the extra `skerry[onnx]`. `skerry.torch.export_onnx` writes a module around a network.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import skerry as sk
from skerry import _core

if TYPE_CHECKING:
    import onnx

__all__ = ["library_path", "session", "to_model"]

DOMAIN = "skerry"


def further_inputs(network: sk.Network) -> list[str]:
    """Their names, in the order in which the node takes them."""
    return [own.name for own in network.inputs() if own.name not in ("features", "coords")]


def library_path() -> str:
    """What `SessionOptions.register_custom_ops_library` takes. In C++ it is libskerry.so."""
    return _core.__file__


def session(model: str | os.PathLike[str] | bytes, options: Any = None, **settings: Any) -> Any:
    """An `onnxruntime.InferenceSession` that knows Skerry's node. `settings` go to it."""
    import onnxruntime

    if options is None:
        options = onnxruntime.SessionOptions()
        # Its idle threads would take the cores from Skerry's.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.register_custom_ops_library(library_path())
    return onnxruntime.InferenceSession(model, options, **settings)


def to_model(
    network: sk.Network,
    shape: Sequence[int] | None = None,
    batch_size: int | None = None,
    *,
    shape_as_input: bool = False,
) -> "onnx.ModelProto":
    """A model of that one node, with the inputs `features`, `coords` (int32) and any others.

    A sparse output `x` becomes `x.features` and `x.coords`. With `shape_as_input`, each run gives
    the grid too, as `shape` (int64).
    """
    from onnx import TensorProto, helper

    def element(dtype: sk.DType | None) -> Any:
        name = (dtype or network.dtype).name
        return getattr(
            TensorProto, {"float32": "FLOAT", "float64": "DOUBLE"}.get(name, name.upper())
        )

    describe, axes = helper.make_tensor_value_info, len(network.shape)
    known, further = {own.name: own for own in network.inputs()}, further_inputs(network)
    inputs = [
        describe(
            own.name, element(own.dtype), ["sites" if own.on_input_sites else None, own.channels]
        )
        for own in map(known.__getitem__, ["features", "coords", *further])
    ]
    names = ["network", "features", "coords", "shape", "batch_size", *further]
    outputs = []
    for output in network.outputs(shape, batch_size):
        dtype = element(output.dtype)
        varies = shape_as_input and output.kind == "dense"
        sizes = [None if size < 0 or varies else size for size in output.features_shape]
        if output.kind == "sparse":
            outputs.append(describe(f"{output.name}.features", dtype, sizes))
            outputs.append(describe(f"{output.name}.coords", TensorProto.INT32, [None, 1 + axes]))
        else:
            # Tensors of a graph share one set of names.
            is_taken = output.name in names
            outputs.append(
                describe(f"output.{output.name}" if is_taken else output.name, dtype, sizes)
            )
    file = network.to_bytes()
    constants = [
        helper.make_tensor("network", TensorProto.UINT8, [len(file)], file, raw=True),
        helper.make_tensor(
            "batch_size", TensorProto.INT64, [], [-1 if batch_size is None else batch_size]
        ),
    ]
    if shape_as_input:
        inputs.append(describe("shape", TensorProto.INT64, [axes]))
    else:
        grid = network.shape if shape is None else shape
        constants.append(helper.make_tensor("shape", TensorProto.INT64, [axes], grid))
    node = helper.make_node("Network", names, [output.name for output in outputs], domain=DOMAIN)
    graph = helper.make_graph([node], "network", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid(DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8, producer_name="skerry")

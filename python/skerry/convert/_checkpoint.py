"""Loads a checkpoint into a model, whole or not at all."""

import pickle
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor, nn

from skerry._old_checkpoints import as_zip, known_as
from skerry.spconv.pytorch.conv import SparseConvolution

Weights = dict[str, Tensor]

_WEIGHTS_KEYS = ("model_state", "state_dict", "model")
_COUNTERS = ("num_batches_tracked", "global_step")

# Training leaves these beside the weights, as learning rates and logs.
_PASSED_OVER = [
    "builtins.getattr",
    "mmengine.logging.history_buffer.HistoryBuffer",
    "pointcept.utils.scheduler.OneCycleLR",
    "numpy.dtype",
    "numpy.ndarray",
    *(
        f"numpy.{core}.multiarray.{name}"
        for core in ("core", "_core")
        for name in ("scalar", "_reconstruct")
    ),
]

# Each gives [out, *kernel, in], as spconv has stored its weights since 2.2.
_LAYOUTS: list[Callable[[Tensor], Tensor]] = [
    lambda weight: weight,
    lambda weight: weight.movedim(-1, 0),  # spconv 1: [*kernel, in, out].
    lambda weight: weight.movedim(-2, 0),  # spconv 2.0 and 2.1: [*kernel, out, in].
]


class _Nothing:
    """Stands in for an object that is not needed, so that none of its code runs."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


def _nothing() -> type:
    return type("Nothing", (_Nothing,), {})


def _is_plain_archive(stored: BinaryIO) -> bool:
    """Before 2.6, PyTorch runs the code in a tar file or TorchScript despite `weights_only`."""
    is_zip = stored.read(4) == b"PK\3\4" and zipfile.is_zipfile(stored)
    names = zipfile.ZipFile(stored).namelist() if is_zip else []
    stored.seek(0)
    return is_zip and not any(name.endswith("constants.pkl") for name in names)


def load_checkpoint(model: nn.Module, path: Path, trust: bool) -> None:
    wanted = model.state_dict()
    weights = _in_own_layout(_weights_in(_read(path, trust)), model)
    _check(weights, wanted)
    # The model's own dict has its modules' versions, without which some would convert the weights.
    wanted.update((name, own) for name, own in weights.items() if name in wanted)
    model.load_state_dict(wanted)


def _read(path: Path, trust: bool) -> Any:
    with (
        path.open("rb") as file,
        torch.serialization.safe_globals([known_as(name, _nothing()) for name in _PASSED_OVER]),
    ):
        stored = file if trust else as_zip(file)
        try:
            if not trust and not _is_plain_archive(stored):
                raise ValueError
            return torch.load(stored, map_location="cpu", weights_only=not trust)
        except ModuleNotFoundError as error:
            raise ValueError(f"it needs the package '{error.name}'") from error
        except Exception as error:
            name = re.search(r"GLOBAL (\S+)", str(error))
            if name and isinstance(error, pickle.UnpicklingError):
                raise ValueError(
                    f"it holds a pickle of {name[1]}, and loading that can run any code. If you "
                    "trust the file, give --trust"
                ) from error
            raise ValueError("it is not a PyTorch checkpoint, or is cut short") from error


def _weights_in(stored: Any) -> Weights:
    if isinstance(stored, Mapping):
        stored = next((stored[key] for key in _WEIGHTS_KEYS if key in stored), stored)
    if isinstance(stored, nn.Module):
        stored = stored.state_dict()
    items = stored.items() if isinstance(stored, Mapping) else ()
    weights = {str(name): value for name, value in items if isinstance(value, Tensor)}
    if not weights:
        raise ValueError(f"it has no weights, at its top or under {', '.join(_WEIGHTS_KEYS)}")
    if all(name.startswith("module.") for name in weights):  # Saved from DataParallel.
        return {name.removeprefix("module."): value for name, value in weights.items()}
    return weights


def _in_own_layout(weights: Weights, model: nn.Module) -> Weights:
    """One layout for the whole file, since a layer as wide as its input would fit two."""
    shapes = {
        name: module.weight.shape
        for prefix, module in model.named_modules()
        if isinstance(module, SparseConvolution) and (name := f"{prefix}.weight") in weights
        if weights[name].ndim == module.weight.ndim
    }
    layout = max(
        _LAYOUTS, key=lambda turn: sum(turn(weights[name]).shape == shapes[name] for name in shapes)
    )
    return weights | {name: layout(weights[name]) for name in shapes}


def _check(weights: Weights, wanted: Weights) -> None:
    given, needed = (
        dict.fromkeys(name for name in names if not name.endswith(_COUNTERS))
        for names in (weights, wanted)
    )
    shared = [name for name in needed if name in given]
    faults = {
        "missing": [name for name in needed if name not in given],
        "misshapen": [
            f"{name} is {list(weights[name].shape)} and not {list(wanted[name].shape)}"
            for name in shared
            if weights[name].shape != wanted[name].shape
        ],
        "not in the model": [name for name in given if name not in needed],
    }
    if listed := [f"{fault}: {_some(names)}" for fault, names in faults.items() if names]:
        raise ValueError(f"its weights are not those of the config's model; {'; '.join(listed)}")
    if broken := [name for name in shared if not weights[name].isfinite().all()]:
        raise ValueError(f"it has weights that are not finite: {_some(broken)}")


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")

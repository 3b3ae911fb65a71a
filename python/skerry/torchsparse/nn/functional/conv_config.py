"""TorchSparse 2.1's settings. Only `kmap_mode` and `downsample_mode` change a result."""

import enum
import functools
from typing import Any


class Dataflow(enum.Enum):
    ImplicitGEMM = 0
    GatherScatter = 1
    FetchOnDemand = 2
    CodedCSR = 3


class ConvMode(enum.Enum):
    mode0 = 0
    mode1 = 1
    mode2 = 2


class ConvConfig(dict[str, Any]):
    """A dict whose keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def copy(self) -> "ConvConfig":
        return ConvConfig(self)


_MODES = {
    "kmap_mode": ("hashmap_on_the_fly", "hashmap"),
    "downsample_mode": ("spconv", "minkowski"),
}

_default = ConvConfig(
    {name: choices[0] for name, choices in _MODES.items()},
    dataflow=Dataflow.ImplicitGEMM,
    ifsort=False,
    split_mask_num=1,
    split_mask_num_bwd=3,
    epsilon=0.0,
    mm_thresh=0,
    FOD_fusion=True,
)
_global: Any = None


def get_default_conv_config(conv_mode: object = None, training: bool = False) -> ConvConfig:
    """As in TorchSparse, this is the default itself, and no copy."""
    return _default


def get_global_conv_config() -> Any:
    return _global


def set_global_conv_config(conv_config: Any) -> None:
    global _global
    _global = conv_config


def clear_global_conv_config() -> None:
    set_global_conv_config(None)


def mode_of(name: str, config: Any) -> str:
    mode: str = (config or _global or _default).get(name, _default[name])
    if mode not in _MODES[name]:
        raise ValueError(f"conv3d: {name} must be one of {_MODES[name]}, got {mode!r}")
    return mode


# TorchSparse's own `conv3d` takes its results' modes from the configuration, and not from these.
_chosen: dict[str, Any] = {name: choices[0] for name, choices in _MODES.items()}
_chosen["conv_mode"] = ConvMode.mode0


def set_kmap_mode(kmap_mode: str) -> None:
    _chosen["kmap_mode"] = mode_of("kmap_mode", {"kmap_mode": kmap_mode})


def set_downsample_mode(downsample_mode: str) -> None:
    _chosen["downsample_mode"] = mode_of("downsample_mode", {"downsample_mode": downsample_mode})


def set_conv_mode(conv_mode: ConvMode | int) -> None:
    _chosen["conv_mode"] = ConvMode(conv_mode)


get_kmap_mode = functools.partial(_chosen.get, "kmap_mode")
get_downsample_mode = functools.partial(_chosen.get, "downsample_mode")
get_conv_mode = functools.partial(_chosen.get, "conv_mode")

"""Tells `torch.ao.quantization`, which knows layers by their exact class, of the embeddings."""

import contextlib
from typing import Any

from torch import nn

from skerry.torch._modules import recast


def quantize_as(kind: type[nn.Module], base: type[nn.Module]) -> None:
    """A layer of this kind that has a `qconfig` is then converted as one of `base` is."""
    # PyTorch means to drop the package.
    with contextlib.suppress(ImportError):
        from torch.ao.quantization import quantization_mappings as tables

        for table in (
            tables.DEFAULT_STATIC_QUANT_MODULE_MAPPINGS,
            tables.DEFAULT_DYNAMIC_QUANT_MODULE_MAPPINGS,
        ):
            table[kind] = _Converter(base, table[base])


class _Converter:
    def __init__(self, base: type[nn.Module], quantized: Any) -> None:
        self.base, self.quantized = base, quantized

    def from_float(self, layer: Any) -> Any:
        is_bag = isinstance(layer, nn.EmbeddingBag)
        # PyTorch's quantized layers ignore these without a word.
        for option, is_lost in (
            ("max_norm", layer.max_norm is not None),
            ("mode", is_bag and layer.mode != "sum"),
            ("padding_idx", is_bag and layer.padding_idx is not None),
        ):
            if is_lost:
                raise ValueError(
                    f"{self.base.__name__}: PyTorch's quantized layer cannot have "
                    f"{option}={getattr(layer, option)!r}"
                )
        plain: Any = recast(layer, self.base)
        vars(plain)["weight"] = layer.weight  # It may be parametrized.
        return self.quantized.from_float(plain)

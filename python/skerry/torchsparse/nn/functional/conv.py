"""TorchSparse's convolution."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

import skerry as sk
from skerry.torch._drop_in import Offsets, SiteSet, untraced
from skerry.torchsparse._release import is_batch_last
from skerry.torchsparse.nn.functional._windows import Layer, Sizes, negated
from skerry.torchsparse.nn.utils.kernel import centred_offsets
from skerry.torchsparse.tensor import SparseTensor
from skerry.torchsparse.utils import make_ntuple

__all__ = ["conv3d"]


class _Undo(NamedTuple):
    """What `kmaps` holds for a layer."""

    sites: SiteSet
    spatial_range: Sizes | None
    offsets: Offsets
    stride: Sizes
    coarse: SiteSet | None = None


def check_generative(op: str, generative: bool, transposed: bool) -> None:
    if generative and not transposed:
        raise ValueError(f"{op}: generative=True needs transposed=True")


def by_name(
    op: str, names: tuple[str, ...], args: tuple[Any, ...], **kwargs: Any
) -> dict[str, Any]:
    """For the arguments whose order depends on the release."""
    named = dict(zip(names, args, strict=False))
    if len(args) > len(names) or set(kwargs) - set(names) or set(kwargs) & set(named):
        raise TypeError(
            f"{op}: in this release the last arguments are {names}, got {args} {kwargs}"
        )
    return named | kwargs


def conv3d(
    input: SparseTensor,
    weight: Tensor,
    kernel_size: Any,
    bias: Tensor | None = None,
    stride: Any = 1,
    *args: Any,
    **kwargs: Any,
) -> SparseTensor:
    """`weight` is [offsets, in, out].

    Up to 2.0, `dilation` and `transposed` follow. In 2.1 those are `padding`, `dilation`, `config`,
    `transposed`, `generative` and `training`.
    """
    names: tuple[str, ...] = (
        "padding",
        "dilation",
        "config",
        "transposed",
        "generative",
        "training",
    )
    if is_batch_last():
        names = ("dilation", "transposed", "epsilon", "mm_thresh", "kmap_mode")
    options = by_name("conv3d", names, args, **kwargs)
    return convolve(input, weight, kernel_size, bias, stride, **options)


@untraced
def convolve(
    input: SparseTensor,
    weight: Tensor,
    kernel_size: Any,
    bias: Tensor | None,
    stride: Any,
    padding: Any = 0,
    dilation: Any = 1,
    config: Any = None,
    transposed: bool = False,
    generative: bool = False,
    training: bool = False,
    **_for_speed: object,
) -> SparseTensor:
    if not isinstance(input, SparseTensor):
        raise TypeError(f"conv3d: input must be a SparseTensor, got {type(input).__name__}")
    check_generative("conv3d", generative, transposed)
    layer = Layer.of(kernel_size, stride, padding, config)
    sites, out = input._sites(), input._like(input._rows)
    if max(layer.kernel + layer.stride) == 1:
        book = sites.same_rows()
    else:
        pair: Callable[..., sk.Rulebook] = (
            _generate if generative else _undo if transposed else _advance
        )
        book = pair(layer, (layer.kernel, layer.stride, make_ntuple(dilation, 3)), sites, out)
    matrices = weight[None] if weight.ndim == 2 else weight
    out._rows = input._rows.convolved(matrices, book, bias, training)
    out._caches.cmaps.setdefault(out.stride, _level_of(out))
    return out


def _level_of(x: SparseTensor) -> Any:
    return x.coords if is_batch_last() else (x.coords, x.spatial_range)


def _finer_stride(layer: Layer, x: SparseTensor) -> Sizes:
    return tuple(a // b for a, b in zip(x.stride, layer.stride, strict=True))


# Each of these moves `x` to the output's sites.


def _advance(layer: Layer, key: tuple[Sizes, ...], sites: SiteSet, x: SparseTensor) -> sk.Rulebook:
    out_range = layer.range_after(x.spatial_range)
    coarse, offsets, stride = layer.window(sites, x.stride, out_range)
    undo = x._caches.kmaps[(x.stride, *key)] = _Undo(
        sites, x.spatial_range, offsets, stride, coarse
    )
    x._own_kmaps = {**x._own_kmaps, (x.stride, *key): undo}
    if coarse is not sites:
        x.coords = coarse.hand_out(is_batch_last())
    x.stride = tuple(a * b for a, b in zip(x.stride, layer.stride, strict=True))
    x.spatial_range = out_range
    return sites.pairs(coarse, offsets, stride)


def _undo(layer: Layer, key: tuple[Sizes, ...], sites: SiteSet, x: SparseTensor) -> sk.Rulebook:
    x.stride = _finer_stride(layer, x)
    undo = x._own_kmaps.get((x.stride, *key)) or x._caches.kmaps.get((x.stride, *key))
    if undo is None:
        raise ValueError(
            "conv3d: a transposed layer undoes an earlier one of the same tensor stride, "
            f"kernel_size, stride and dilation, one of {list(x._caches.kmaps)}, "
            f"got {(x.stride, *key)}"
        )
    fine, x.spatial_range, offsets, stride, coarse = undo
    is_strided = max(layer.stride) > 1 and coarse is not None and "cell" in sites.lineage.rule
    if is_strided and not sites.is_akin_to(coarse) and not coarse.covers(sites):
        raise ValueError(
            "conv3d: the layer to undo has since run on another tensor that shares these caches"
        )
    x.coords = fine.hand_out(is_batch_last())
    return sites.inverse_pairs(fine, offsets, stride)


def _generate(layer: Layer, _: object, sites: SiteSet, x: SparseTensor) -> sk.Rulebook:
    x.stride = tuple(max(own, 1) for own in _finer_stride(layer, x))
    x.spatial_range = layer.range_generated(x.spatial_range)
    fine = layer.generated(sites, x.spatial_range)
    x.coords = fine.hand_out()
    x._caches.cmaps[x.stride], x._caches.kmaps = _level_of(x), {}
    x._own_kmaps = {}
    # TorchSparse subtracts the offsets here, and checkpoints were trained that way.
    return sites.inverse_pairs(fine, negated(centred_offsets(layer.kernel)), layer.stride)

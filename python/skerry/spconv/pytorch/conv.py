"""spconv's convolutions."""

import math
import os
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor, nn

import skerry as sk
import skerry.torch as skt
from skerry.spconv._options import refuse
from skerry.spconv.core import ConvAlgo
from skerry.spconv.pytorch._window import Sizes, Window
from skerry.spconv.pytorch.core import SparseConvTensor
from skerry.torch._drop_in import Chain, infer_conv, is_inference, untraced

_ACTIVATIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "ReLU": lambda x, _: x.relu(),
    "Sigmoid": lambda x, _: x.sigmoid(),
    "LeakyReLU": nn.functional.leaky_relu,
}


@untraced
def _has_edge(book: sk.Rulebook) -> bool:
    return bool(book.in_shape)


class SparseConvolution(Window):
    """The base of all of them. `weight` is [out channels, *kernel size, in channels / groups].

    `algo`, `fp32_accum` and `large_kernel_fast_algo` change nothing: there is one algorithm, and
    it sums halves in float32.
    """

    act_type: Any = None
    act_alpha: float = 0

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = 3,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Sizes = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        act_type: object = None,
        act_alpha: float = 0,
        act_beta: float = 0,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(name)
        refuse(
            self,
            SPCONV_SAVED_WEIGHT_LAYOUT=(os.getenv("SPCONV_SAVED_WEIGHT_LAYOUT") or "KRSC", "KRSC"),
        )
        self._set_window(ndim, indice_key, kernel_size, stride, padding, dilation, output_padding)
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise self._error(
                f"groups must divide the {in_channels} input and the {out_channels} output "
                f"channels, got {groups}"
            )
        if act_type is not None and getattr(act_type, "name", "") not in ("None_", *_ACTIVATIONS):
            raise self._error(f"act_type must be a tensorview.gemm.Activation, got {act_type!r}")
        self.act_type, self.act_alpha, self.act_beta = act_type, act_alpha, act_beta
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.subm, self.transposed, self.inverse = subm, transposed, inverse
        self._count_voxels(record_voxel_count, device)
        self.algo, self.fp32_accum = algo or ConvAlgo.Native, fp32_accum
        self.conv1x1 = set(self.kernel_size) == {1} and (subm or set(self.stride) == {1})
        if self.conv1x1 and not subm and any(self.padding + self.output_padding):
            raise self._error(
                "with kernel_size and stride 1, padding and output_padding must be 0, got "
                f"{self.padding} and {self.output_padding}"
            )
        weight = torch.empty(
            out_channels, *self.kernel_size, in_channels // groups, device=device, dtype=dtype
        )
        self.weight = nn.Parameter(weight)
        self.bias: Tensor | None
        self.register_parameter(
            "bias", nn.Parameter(weight.new_empty(out_channels)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(math.prod(self.weight.shape[1:]))
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def _load_weight_different_layout(self, *_: object) -> None:
        """The pickle of one of spconv's own layers names this hook."""

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        self._check_input(input)
        if self.conv1x1 and not (self.inverse and self._has_strided_key(input)):
            out = input.replace_feature(
                nn.functional.linear(input.features, self._matrix().T, self.bias)
            )
        else:
            book, out = self._pair(input)
            x, weight = out.features, self._weight_for(book)
            if not self.training and self.groups == 1 and is_inference(x):
                out.features = infer_conv(x, weight, book, None, self.bias, False)
            else:
                out.features = skt.sparse_conv(x, weight, book, self.bias, groups=self.groups)
        if add_input is not None:
            out = out + add_input
        if self.act_type is not None and self.act_type.name != "None_":
            out.features = _ACTIVATIONS[self.act_type.name](out.features, self.act_alpha)
        return out

    def _matrix(self) -> Tensor:
        if self.groups > 1:
            return torch.block_diag(*self.weight.flatten(1).chunk(self.groups)).T  # type: ignore[no-any-return, no-untyped-call]
        # spconv reads this weight's memory as [in, out], and checkpoints were trained that way.
        return self.weight.reshape(self.in_channels, self.out_channels)

    def _weight_for(self, book: sk.Rulebook) -> Tensor:
        if self.conv1x1 and self.groups == 1:
            return self._matrix()[(None,) * (self.ndim if _has_edge(book) else 1)]
        weight = self.weight.movedim(0, -1)
        return weight if _has_edge(book) else weight.flatten(0, -3)

    def _check_input(self, x: SparseConvTensor) -> None:
        super()._check_input(x)
        if x.features.shape[1] != self.in_channels:
            raise self._error(
                f"features must have {self.in_channels} channels, got {x.features.shape[1]}"
            )

    def _run_with(self, input: Any, following: list[nn.Module]) -> tuple[Any, int] | None:
        is_plain = type(self).forward is SparseConvolution.forward and not self.conv1x1
        has_activation = getattr(self.act_type, "name", "None_") != "None_"
        if not (is_plain and isinstance(input, SparseConvTensor)) or has_activation:
            return None
        if (chain := Chain.after(self, following, input.features)) is None:
            return None
        self._check_input(input)
        book, out = self._pair(input)
        weight = self._weight_for(book)
        out.features, done = chain.run(out.features, weight, book, self.bias, self.groups)
        return out, done

    def extra_repr(self) -> str:
        channels = f"{self.in_channels}, {self.out_channels}"
        return f"{channels}, {super().extra_repr()}, bias={self.bias is not None}"


class _Regular(SparseConvolution):
    """The outputs are the sites whose window holds an input, ascending."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        sizes = (in_channels, out_channels, kernel_size, stride, padding, dilation, groups)
        super().__init__(
            self.ndim,
            *sizes,
            bias,
            transposed=self.transposed,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            record_voxel_count=record_voxel_count,
            name=name,
        )


class _Transposed(_Regular):
    """The outputs are the sites that a dense transposed convolution reaches, ascending."""

    transposed = True


class _Submanifold(SparseConvolution):
    """The outputs are the input's rows. The window is centred, whatever stride and padding say."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        sizes = (in_channels, out_channels, kernel_size, stride, padding, dilation, groups)
        super().__init__(
            self.ndim,
            *sizes,
            bias,
            subm=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            name=name,
        )


class _Inverse(SparseConvolution):
    """The outputs are the input rows of the layer that has `indice_key`, in their order."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        indice_key: Hashable,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self.ndim,
            in_channels,
            out_channels,
            kernel_size,
            bias=bias,
            inverse=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            name=name,
        )


class SparseConv1d(_Regular):
    ndim = 1


class SparseConv2d(_Regular):
    ndim = 2


class SparseConv3d(_Regular):
    ndim = 3


class SparseConv4d(_Regular):
    ndim = 4


class SparseConvTranspose1d(_Transposed):
    ndim = 1


class SparseConvTranspose2d(_Transposed):
    ndim = 2


class SparseConvTranspose3d(_Transposed):
    ndim = 3


class SparseConvTranspose4d(_Transposed):
    ndim = 4


class SubMConv1d(_Submanifold):
    ndim = 1


class SubMConv2d(_Submanifold):
    ndim = 2


class SubMConv3d(_Submanifold):
    ndim = 3


class SubMConv4d(_Submanifold):
    ndim = 4


class SparseInverseConv1d(_Inverse):
    ndim = 1


class SparseInverseConv2d(_Inverse):
    ndim = 2


class SparseInverseConv3d(_Inverse):
    ndim = 3


class SparseInverseConv4d(_Inverse):
    ndim = 4

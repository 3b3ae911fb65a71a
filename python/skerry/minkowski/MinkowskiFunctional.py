"""`torch.nn.functional`, on the features of a sparse tensor or a field."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from skerry.minkowski.MinkowskiTensor import Self, Tensor
from skerry.torch._drop_in import untraced


def _wrap_tensor(input: Self, F: torch.Tensor) -> Self:
    return input._like(F)


def _layer(function: Callable[..., Any]) -> Callable[..., Any]:
    def on_features(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return _wrap_tensor(input, function(input.F, *args, **kwargs))

    return on_features


def _loss(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda input, *args, **kwargs: function(input.F, *args, **kwargs)


@untraced
def relu(input: Self, inplace: bool = False) -> Self:
    return input._like(input._rows.rectified(inplace))


alpha_dropout = _layer(functional.alpha_dropout)
batch_norm = _layer(functional.batch_norm)
celu = _layer(functional.celu)
dropout = _layer(functional.dropout)
elu = _layer(functional.elu)
gelu = _layer(functional.gelu)
glu = _layer(functional.glu)
gumbel_softmax = _layer(functional.gumbel_softmax)
hardshrink = _layer(functional.hardshrink)
hardsigmoid = _layer(functional.hardsigmoid)
hardswish = _layer(functional.hardswish)
hardtanh = _layer(functional.hardtanh)
leaky_relu = _layer(functional.leaky_relu)
linear = _layer(functional.linear)
log_softmax = _layer(functional.log_softmax)
logsigmoid = _layer(functional.logsigmoid)
normalize = _layer(functional.normalize)
prelu = _layer(functional.prelu)
relu6 = _layer(functional.relu6)
rrelu = _layer(functional.rrelu)
selu = _layer(functional.selu)
sigmoid = _layer(functional.sigmoid)
silu = _layer(functional.silu)
softmax = _layer(functional.softmax)
softmin = _layer(functional.softmin)
softplus = _layer(functional.softplus)
softshrink = _layer(functional.softshrink)
softsign = _layer(functional.softsign)
tanh = _layer(functional.tanh)
tanhshrink = _layer(functional.tanhshrink)
threshold = _layer(functional.threshold)

binary_cross_entropy = _loss(functional.binary_cross_entropy)
binary_cross_entropy_with_logits = _loss(functional.binary_cross_entropy_with_logits)
cross_entropy = _loss(functional.cross_entropy)
hinge_embedding_loss = _loss(functional.hinge_embedding_loss)
kl_div = _loss(functional.kl_div)
l1_loss = _loss(functional.l1_loss)
mse_loss = _loss(functional.mse_loss)
multi_margin_loss = _loss(functional.multi_margin_loss)
multilabel_margin_loss = _loss(functional.multilabel_margin_loss)
multilabel_soft_margin_loss = _loss(functional.multilabel_soft_margin_loss)
nll_loss = _loss(functional.nll_loss)
poisson_nll_loss = _loss(functional.poisson_nll_loss)
smooth_l1_loss = _loss(functional.smooth_l1_loss)
soft_margin_loss = _loss(functional.soft_margin_loss)

"""Weights that make an untrained detector behave like a trained one."""

import functools

import torch
from torch import nn

from skerry.convert._replay import values_of, with_values


@torch.no_grad()
def seed_weights(source, points, candidates=300, threshold=0.1):
    """Norms get the scan's statistics and a shift, and that many scores pass the threshold."""
    torch.manual_seed(0)
    source.parts()
    for module in source.model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.momentum = 1.0
            module.train().weight.uniform_(0.7, 1.3)
            module.bias.normal_(0, 0.2)
        elif hasattr(module, "reset_parameters"):
            module.reset_parameters()
    passing = candidates // max(len(source.scores), 1), torch.tensor(threshold).logit()
    hooks = [
        module.register_forward_hook(functools.partial(_rescale, passing * (name in source.scores)))
        for name, module in (source.scores | source.codes).items()
    ]
    source.run(points.copy())
    for hook in hooks:
        hook.remove()
    source.model.eval()


def _rescale(passing, module, _, output):
    last = [own for own in module.modules() if hasattr(own, "weight")][-1]
    values = values_of(output)
    rows = values.transpose(0, 1).flatten(1)
    scale = (0.7 if passing else 0.3) / rows.std(1)
    shift = -scale * rows.mean(1)
    if passing:
        count, logit = passing
        best = (rows * scale[:, None] + shift[:, None]).flatten().topk(count).values
        shift += logit - best[-1] + 1e-3
    last.weight *= scale.view(-1, *[1] * (last.weight.ndim - 1))
    last.bias.mul_(scale).add_(shift)
    by_channel = (-1, *[1] * (values.ndim - 2))
    return with_values(output, values * scale.view(by_channel) + shift.view(by_channel))

"""The work of the row benchmarks, as PyTorch does it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from harness import Work


def eager_lamb(p: Tensor, g: Tensor, lr: float = 1e-3, wd: float = 0.01) -> Work:
    """LAMB's steps from PyTorch ops, in place wherever they can be."""
    m, v, steps = torch.zeros_like(p), torch.zeros_like(p), 0

    def step() -> None:
        nonlocal steps
        steps += 1
        m.lerp_(g, 0.1)
        v.mul_(0.999).addcmul_(g, g, value=0.001)
        denominator = (v / (1 - 0.999**steps)).sqrt_().add_(1e-6)
        u = (m / (1 - 0.9**steps)).div_(denominator).add_(p, alpha=wd)
        p.addcmul_(u, p.norm() / u.norm(), value=-lr)

    return step


def hsigmoid_loss(x: Tensor, label: Tensor, classes: int, weight: Tensor, bias: Tensor) -> Tensor:
    """On the default tree. The weight's gradient is sparse, and is spared the merge."""
    codes = (label[:, None] + classes) >> torch.arange((classes - 1).bit_length())
    nodes = (codes // 2 - 1).clamp(min=0)
    logits = torch.bmm(F.embedding(nodes, weight, sparse=True), x[:, :, None]) + bias[nodes]
    costs = F.binary_cross_entropy_with_logits(
        logits[:, :, 0], (codes % 2).to(x.dtype), (codes > 1).to(x.dtype), reduction="none"
    )
    return costs.sum(1, keepdim=True)

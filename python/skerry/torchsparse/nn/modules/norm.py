"""The norms."""

from typing import Any

from torch import nn

from skerry.torch._drop_in import OnFeatures, can_fuse, standardised, untraced

__all__ = ["BatchNorm", "GroupNorm", "InstanceNorm"]


class BatchNorm(OnFeatures, nn.BatchNorm1d):
    @untraced
    def forward(self, input: Any) -> Any:
        if can_fuse(input._rows.like, self):
            return input._like(input._rows.normalised(self))
        return super().forward(input)


class GroupNorm(nn.GroupNorm):
    """Over each batch's sites."""

    @untraced
    def forward(self, input: Any) -> Any:
        sites, group = input._sites(), self.num_channels // self.num_groups
        plain = standardised(input._rows.read(), sites, sites.batches(), self.eps, group)
        return input._like(plain * self.weight + self.bias if self.affine else plain)


class InstanceNorm(OnFeatures, nn.InstanceNorm1d):
    """As in TorchSparse, it normalises each site over its channels."""

    def forward(self, input: Any) -> Any:
        if self.affine or self.track_running_stats:
            return super().forward(input)
        # PyTorch's own would warn that the number of sites is not `num_features`.
        return input._map_features(lambda x: nn.functional.layer_norm(x, x.shape[1:], eps=self.eps))

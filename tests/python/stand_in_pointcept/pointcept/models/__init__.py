"""Two levels, with the names and the habits of Point Transformer V3, on plain PyTorch."""

import torch
from torch import nn

import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from pointcept.models.utils.structure import Point


def _point(feat, cells, depth, orders):
    coords = nn.functional.pad(cells, (1, 0)).int()
    x = spconv.SparseConvTensor(feat, coords, (cells.amax(0) + 1).tolist(), 1)
    return Point(feat=feat, sparse_conv_feat=x, cells=cells, depth=depth, orders=orders)


class PointSequential(nn.Sequential):
    def forward(self, point):
        for layer in self:
            if isinstance(layer, spconv.SubMConv3d):
                point.feat = layer(point.sparse_conv_feat).features
            else:
                point.feat = layer(point.feat)
            point.sparse_conv_feat = point.sparse_conv_feat.replace_feature(point.feat)
        return point


class SerializedAttention(nn.Module):
    def __init__(self, channels, order_index, enable_flash, enable_rpe=False):
        super().__init__()
        self.channels, self.num_heads, self.scale = channels, 2, 0.7
        self.order_index, self.enable_flash, self.enable_rpe = order_index, enable_flash, enable_rpe
        self.patch_size = self.patch_size_max = 48
        self.qkv, self.proj = nn.Linear(channels, 3 * channels), nn.Linear(channels, channels)

    def forward(self, point):
        order = skt.serialize(point.cells, point.orders[self.order_index], point.depth).argsort()
        q, k, v = self.qkv(point.feat)[order].view(len(order), 3, 2, -1).permute(1, 2, 0, 3)
        out = torch.empty_like(point.feat)
        for first in range(0, len(order), 48):
            own, keys = (
                slice(first, first + 48),
                slice(max(min(first, len(order) - 48), 0), first + 48),
            )
            weights = (q[:, own].half().float() @ k[:, keys].mT * self.scale).softmax(2)
            out[order[own]] = (weights @ v[:, keys]).transpose(0, 1).flatten(1)
        point.feat = self.proj(out)
        return point


class Block(nn.Module):
    def __init__(self, channels, order_index, **options):
        super().__init__()
        conv = spconv.SubMConv3d(channels, channels, 3)
        self.cpe = PointSequential(conv, nn.Linear(channels, channels), nn.LayerNorm(channels))
        self.norm = nn.LayerNorm(channels)
        self.attn = SerializedAttention(channels, order_index, **options)
        self.mlp = nn.Sequential(nn.Linear(channels, 64), nn.GELU(), nn.Linear(64, channels))

    def forward(self, point):
        feat = point.feat + self.cpe(point).feat
        point.feat = self.norm(feat)
        feat = feat + self.attn(point).feat
        point.feat = feat + self.mlp(feat)
        point.sparse_conv_feat = point.sparse_conv_feat.replace_feature(point.feat)
        return point


class SerializedPooling(nn.Module):
    def __init__(self):
        super().__init__()
        self.stride, self.reduce, self.proj = 2, "max", nn.Linear(16, 32)

    def forward(self, parent):
        cells, inverse = (parent.cells // 2).unique(dim=0, return_inverse=True)
        feat = skt.pool_rows(self.proj(parent.feat), inverse, len(cells), "max")
        point = _point(feat, cells, parent.depth - 1, parent.orders)
        point.pooling_parent, point.inverse = parent, inverse
        return point


class SerializedUnpooling(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = PointSequential(nn.Linear(32, 16))
        self.proj_skip = PointSequential(nn.Linear(16, 16))

    def forward(self, point):
        parent = self.proj_skip(point.pooling_parent)
        parent.feat = parent.feat + self.proj(point).feat[point.inverse]
        return parent


class PointTransformerV3(nn.Module):
    def __init__(self, in_channels, **options):
        super().__init__()
        self.order, self.shuffle_orders = ["z-trans", "hilbert"], True
        self.embedding = PointSequential(spconv.SubMConv3d(in_channels, 16, 3), nn.GELU())
        blocks = [Block(16, 0, **options), Block(32, 1, **options), Block(16, 1, **options)]
        self.enc = nn.Sequential(blocks[0], SerializedPooling(), blocks[1])
        self.dec = nn.Sequential(SerializedUnpooling(), blocks[2])

    def forward(self, given):
        depth = int(given["grid_coord"].max() + 1).bit_length()
        orders = self.order[:: -1 if self.shuffle_orders else 1]
        point = _point(given["feat"], given["grid_coord"], depth, orders)
        return self.dec(self.enc(self.embedding(point)))


class Fork(PointTransformerV3):
    """It does what no rule knows."""

    def forward(self, given):
        return super().forward(given | {"feat": given["feat"].flip(1)})


class DefaultSegmentorV2(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.backbone, self.seg_head = build_model(backbone), nn.Linear(16, 3)

    def forward(self, given):
        return {"seg_logits": self.seg_head(self.backbone(given).feat)}


def build_model(config):
    options = dict(config)
    return globals()[options.pop("type")](**options)

"""The two networks that TorchSparse ships, with the names of their checkpoints."""

from skerry.torchsparse.backbones.resnet import SparseResNet21D
from skerry.torchsparse.backbones.unet import SparseResUNet42

__all__ = ["SparseResNet21D", "SparseResUNet42"]

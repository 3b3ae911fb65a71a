from types import SimpleNamespace

import torch
from mmengine.dataset import Compose


class LoadPointsFromFile(SimpleNamespace):
    coord_type = "LIDAR"


class LoadPointsFromMultiSweeps(SimpleNamespace):
    pass


class PointSample(SimpleNamespace):
    pass


class PointsRangeFilter(SimpleNamespace):
    def __call__(self, sample):
        (low, high), points = torch.tensor(self.pcd_range).view(2, 3), sample["points"]
        return sample | {"points": points[((points[:, :3] > low) & (points[:, :3] < high)).all(1)]}


class MultiScaleFlipAug3D:
    def __init__(self, transforms, flip=False):
        self.transforms, self.flip, self.pts_scale_ratio = Compose(transforms), flip, [1.0]

    def __call__(self, sample):
        return [self.transforms(sample)]  # One for each flip and scale.

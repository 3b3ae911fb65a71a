import torch


class Boxes:
    """Their z is that of the bottom."""

    def __init__(self, tensor):
        self.tensor = tensor
        self.gravity_center = torch.cat([tensor[:, :2], tensor[:, 2:3] + tensor[:, 5:6] / 2], 1)


def LiDARPoints(points, points_dim):
    return torch.from_numpy(points).reshape(-1, points_dim)


def get_box_type(name):
    return Boxes, name

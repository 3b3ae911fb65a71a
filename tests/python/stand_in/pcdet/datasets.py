import numpy as np
import torch


class DatasetTemplate:
    def __init__(self, config, class_names, training, root_path):
        self.config, self.class_names = config, class_names
        self.steps = {step.NAME: step for step in config.DATA_PROCESSOR}
        self.voxels = self.steps["transform_points_to_voxels"]
        self.voxel_size = self.voxels.VOXEL_SIZE
        self.low, high = np.float32(config.POINT_CLOUD_RANGE).reshape(2, 3)
        self.grid_size = np.rint((high - self.low) / self.voxel_size).astype(int)
        self.channels = len(config.POINT_FEATURE_ENCODING.used_feature_list)

    def prepare_data(self, data):
        encoding = self.config.POINT_FEATURE_ENCODING
        points = data["points"][
            :, [*map(encoding.src_feature_list.index, encoding.used_feature_list)]
        ]
        if self.steps["shuffle_points"].SHUFFLE_ENABLED["test"]:
            points = np.random.default_rng().permutation(points)
        cells = np.floor((points[:, :3] - self.low) / np.float32(self.voxel_size)).astype(int)
        inside, members = ((cells >= 0) & (cells < self.grid_size)).all(1), {}
        for cell, point in zip(cells[inside].tolist(), points[inside], strict=True):
            members.setdefault((0, *cell[::-1]), []).append(point)
        coords = [*members][: self.voxels.MAX_NUMBER_OF_VOXELS["test"]]
        kept = [members[cell][: self.voxels.MAX_POINTS_PER_VOXEL] for cell in coords]
        voxels = np.zeros((len(kept), self.voxels.MAX_POINTS_PER_VOXEL, self.channels), np.float32)
        for voxel, own in zip(voxels, kept, strict=True):
            voxel[: len(own)] = own
        counts = [*map(len, kept)]
        return {"points": points, "voxels": voxels, "voxel_coords": coords, "counts": counts}

    def collate_batch(self, scans):
        return {name: torch.tensor(value) for name, value in scans[0].items()} | {"batch_size": 1}

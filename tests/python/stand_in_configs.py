"""Configs for the stand-in for OpenPCDet. As a program, it writes a checkout and a checkpoint."""

import shutil
import sys
from pathlib import Path

import numpy as np
import torch
import yaml

from detector_weights import seed_weights
from skerry.convert._convert import load_source
from towns import simulate

NMS = {"NMS_TYPE": "nms_gpu", "NMS_THRESH": 0.2, "NMS_PRE_MAXSIZE": 200, "NMS_POST_MAXSIZE": 60}
ANCHORS = {
    "ANCHOR_SIZES": [[3.9, 1.6, 1.5], [0.8, 0.6, 1.7], [1.8, 0.6, 1.7]],
    "USE_DIRECTION_CLASSIFIER": True,
    "DIR_OFFSET": 0.785,
    "DIR_LIMIT_OFFSET": 0.0,
}
CODES = {"center": 2, "center_z": 1, "dim": 3, "rot": 2, "vel": 2}
CENTRES = {
    "SEPARATE_HEAD_CFG": {"HEAD_ORDER": [*CODES], "HEAD_DICT": CODES},
    "POST_PROCESSING": {
        "SCORE_THRESH": 0.1,
        "POST_CENTER_LIMIT_RANGE": [-7, -9, -5, 17, 9, 5],
        "MAX_OBJ_PER_SAMPLE": 100,
        "NMS_CONFIG": NMS,
    },
}
SECOND = {
    "VFE": "MeanVFE",
    "BACKBONE_3D": "VoxelBackBone",
    "MAP_TO_BEV": "HeightCompression",
    "BACKBONE_2D": "BaseBEVBackbone",
    "DENSE_HEAD": "AnchorHeadSingle",
}
PILLARS = SECOND | {"VFE": "PillarVFE", "BACKBONE_3D": None, "MAP_TO_BEV": "PointPillarScatter"}
MODELS = {
    "second": SECOND,
    "pillars with several heads": PILLARS | {"DENSE_HEAD": "AnchorHeadMulti"},
    "centres on dynamic pillars": PILLARS | {"VFE": "DynamicPillarVFE", "DENSE_HEAD": "CenterHead"},
    "voxelnext": {
        "VFE": "MeanVFE",
        "BACKBONE_3D": "VoxelResBackBone8xVoxelNeXt",
        "DENSE_HEAD": "VoxelNeXtHead",
    },
    "a fork that can be followed": PILLARS | {"BACKBONE_2D": "WiderBackbone"},
}


def config_of(parts):
    model = {key: {"NAME": name} for key, name in parts.items() if name}
    model["VFE"] |= {"USE_ABSLOTE_XYZ": "Dynamic" in parts["VFE"], "WITH_DISTANCE": True}
    has_centres = parts["DENSE_HEAD"] in ("CenterHead", "VoxelNeXtHead")
    model["DENSE_HEAD"] |= CENTRES if has_centres else ANCHORS
    nms = NMS | {"MULTI_CLASSES_NMS": parts["DENSE_HEAD"] == "AnchorHeadMulti"}
    steps = [
        {"NAME": "shuffle_points", "SHUFFLE_ENABLED": {"test": True}},
        {
            "NAME": "transform_points_to_voxels",
            "VOXEL_SIZE": [0.4, 0.4, 1 if parts["BACKBONE_3D"] else 4],
            "MAX_POINTS_PER_VOXEL": 3,
            "MAX_NUMBER_OF_VOXELS": {"test": 900},
        },
    ]
    return {
        "CLASS_NAMES": ["Car", "Pedestrian", "Cyclist"],
        "DATA_CONFIG": {"_BASE_CONFIG_": "cfgs/street.yaml", "DATA_PROCESSOR": steps},
        "MODEL": model
        | {"NAME": "Detector", "POST_PROCESSING": {"SCORE_THRESH": 0.1, "NMS_CONFIG": nms}},
    }


def write_second(folder):
    """Under the names that the tutorial uses."""
    shutil.copytree(Path(__file__).with_name("stand_in"), folder / "OpenPCDet")
    config = folder / "OpenPCDet/tools/cfgs/kitti_models/second.yaml"
    config.parent.mkdir()
    config.write_text(yaml.safe_dump(config_of(SECOND)))
    source = load_source(config)
    points = np.pad(simulate(seed=0)[0], ((0, 0), (0, 1)))
    points.tofile(folder / "example.bin")
    seed_weights(source, points, candidates=120)
    torch.save({"model_state": source.model.state_dict()}, folder / "second.pth")


if __name__ == "__main__":
    write_second(Path(sys.argv[1]))

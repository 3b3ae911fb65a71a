import numpy as np


def GridSample(sample, grid_size):
    cells = np.floor(sample["coord"] / np.array(grid_size)).astype(int)
    first = np.unique(cells, axis=0, return_index=True)[1]
    return {key: own[first] for key, own in sample.items()} | {
        "grid_coord": cells[first] - cells.min(0)
    }


def CenterShift(sample, apply_z):
    low, high = sample["coord"].min(0), sample["coord"].max(0)
    middle = np.float32([*(low + high)[:2] / 2, low[2] * apply_z])
    return sample | {"coord": sample["coord"] - middle}


def NormalizeColor(sample):
    return sample | {"color": sample["color"] / 255}


def Compose(steps):
    def run(sample):
        for step in map(dict, steps):
            sample = globals()[step.pop("type")](sample, **step)
        return sample

    return run

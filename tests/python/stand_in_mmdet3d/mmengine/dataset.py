import functools

from mmdet3d.registry import MODELS

pseudo_collate = list


class Compose:
    def __init__(self, steps):
        self.transforms = [MODELS.build(own) if isinstance(own, dict) else own for own in steps]

    def __call__(self, sample):
        return functools.reduce(lambda own, step: step(own), self.transforms, sample)

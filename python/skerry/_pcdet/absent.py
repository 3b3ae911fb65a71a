"""OpenPCDet's compiled modules for point-based, two-stage and camera models."""

from skerry._absent import absent_ops

__getattr__ = absent_op = absent_ops(
    "OpenPCDet", "This model needs a GPU and OpenPCDet's own build: python setup.py develop"
)

"""What a report of a fault should say."""

import platform

import torch

import skerry as sk


def print_diagnostics() -> None:
    print(f"Skerry {sk.__version__} in place of MinkowskiEngine, on {sk.devices()}")
    print(f"PyTorch {torch.__version__}, Python {platform.python_version()}, {platform.platform()}")

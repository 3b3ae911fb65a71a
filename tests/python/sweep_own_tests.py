"""Runs the tests of a checkout of torch_scatter or torch_cluster on the drop-in.

    python sweep_own_tests.py FOLDER [pytest's arguments]

The drop-ins cannot be scripted, so here `torch.jit.script` gives its function back. Left out are
the tests of the graph ops that the drop-in of torch_cluster does not have.
"""

import runpy
import sys
import types
from pathlib import Path

import pytest
import torch

import skerry as sk

if __name__ == "__main__":
    checkout = Path(sys.argv[1])
    [helpers] = checkout.glob("torch_*/testing.py")
    sk.install([helpers.parent.name])
    vars(torch.jit)["script"] = lambda function: function
    module = sys.modules[f"{helpers.parent.name}.testing"] = types.ModuleType("testing")
    vars(module).update(runpy.run_path(str(helpers)))
    options = ["-c", "/dev/null", "--import-mode=importlib", "-p", "no:cacheprovider", "-q"]
    options += ["-k", "not (graclus or test_rw or sampler)"]
    sys.exit(pytest.main([*options, str(checkout / "test"), *sys.argv[2:]]))

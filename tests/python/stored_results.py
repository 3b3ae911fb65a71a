"""Results of a real library, which takes minutes to build, kept in a file for the tests.

Each case is a function of the library that gives a list of tensors. To store them anew, run its
module as a program, with scripts/build_peers.py's folder on PYTHONPATH.
"""

import zlib
from pathlib import Path

import numpy as np
import torch

FOLDER = Path(__file__).with_name("stored")


def noise(name, *shape):
    """The same on any release of PyTorch."""
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    return torch.from_numpy(values).float()


def filled(module):
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            parameter.copy_(noise(name, *parameter.shape))
    return module


def cloud(count, axes, side, batches=2, name="cloud"):
    """Distinct int32 sites in no order, batch first, on both sides of 0."""
    places = (noise(name, count, axes) * side).floor().int()
    sites = torch.cat([torch.arange(count).int()[:, None] % batches, places], 1)
    return sites[np.sort(np.unique(sites, axis=0, return_index=True)[1])]


def in_order(coords, features):
    order = np.lexsort(coords.numpy().T[::-1])
    return [coords[order], features[order]]


def store(name, cases, library):
    arrays = {
        f"{key}/{number}": torch.as_tensor(value).detach().numpy()
        for key, case in cases.items()
        for number, value in enumerate(case(library))
    }
    np.savez_compressed(FOLDER / name, **arrays)


def check(name, key, results):
    with np.load(FOLDER / name) as stored:
        expected = [stored[entry] for entry in stored.files if entry.rpartition("/")[0] == key]
    assert len(results) == len(expected) > 0
    for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        actual = torch.as_tensor(result).detach().numpy()
        assert actual.shape == wanted.shape, f"result {number}"
        room = 2e-5 * np.abs(wanted).max(initial=1) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=room, err_msg=f"result {number}")

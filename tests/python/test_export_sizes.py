"""Nothing of the example's size may stay in an exported network."""

import logging
import math
import operator

import numpy as np
import pytest
import torch
from torch import nn

import skerry as sk
import skerry.minkowski as ME
import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from networks import check_export, sparse_input
from skerry.torch._export.graph import Graph

torch.manual_seed(0)
CONV = spconv.SubMConv3d(8, 12, 3).eval()
DOWN = spconv.SparseConv3d(12, 12, 2, 2).eval()
FAR = 50_000  # No input that export derives is on the other side of this.

READINGS = {
    "len": lambda y: len(y.features),
    "len of coordinates": lambda y: len(y.indices),
    "len by another name": lambda y, size=len: size(y.features),
    "__len__": lambda y: y.features.__len__(),
    "shape": lambda y: y.features.shape[0],
    "size": lambda y: y.indices.size(0),
    "numel": lambda y: torch.numel(y.features) // 12,
    "nelement": lambda y: y.features.nelement(),
    "nbytes": lambda y: y.features.nbytes,
    "numel of the shape": lambda y: y.features.shape.numel(),
    "a transpose": lambda y: y.features.T.shape[1],
    "a mask": lambda y: len(y.features[y.features[:, 0] > 0]),
    "a later level": lambda y: DOWN(y).features.shape[0],
    "a loop": lambda y: sum(1 for _ in y.features),
    "parts": lambda y: len(y.features.split(FAR)) * FAR,
    "the memory": lambda y: y.features.untyped_storage().nbytes(),
}

CHOICES = {
    "greater": lambda n: n > 5,
    "a remainder": lambda n: n % 4 != 0,
    "a remainder above 0": lambda n: n % FAR > 0,
    "the truth of a quotient": lambda n: n // FAR,
    "equal": lambda n: n == FAR,
    "more than one": lambda n: n > 1,
    "bits": lambda n: n >> 16 & 1,
    "a float on the left": lambda n: 0.5 * n > FAR,
    "a float to compare with": lambda n: operator.lt(5e4, n),
    "int": lambda n: int(n) > FAR,
    "math": lambda n: math.log10(n) > 5,
    "numpy": lambda n: np.sqrt(n) > 300,
    "a range": lambda n: len(range(n)) > FAR,
    "a set": lambda n: n in {FAR, 2 * FAR},
    "min": lambda n: min(n, FAR) == FAR,
    "divmod": lambda n: divmod(n, FAR)[0] > 0,
    "negative": lambda n: -n < -FAR,
    "a difference": lambda n: n - FAR > 0,
    "itself": lambda n: n * n > FAR * n,
    "a tensor": lambda n: torch.tensor(n) > FAR,
}


def doubling_if(condition):
    def model(x):
        y = CONV(x)
        return y.features * 2 if condition(y) else y.features + 0

    return model


def assert_refused(model, *arguments, **settings):
    with pytest.raises(ValueError, match=r"export: .*test_export_sizes\.py:\d+"):
        skt.export(model, *arguments, **settings)


@pytest.mark.parametrize("outputs", [None, ["output"]])
@pytest.mark.parametrize("read", READINGS.values(), ids=READINGS)
def test_however_the_number_is_read(read, outputs):
    assert_refused(doubling_if(lambda y: read(y) > FAR), sparse_input(8), outputs=outputs)


@pytest.mark.parametrize("read", [READINGS["len"], READINGS["shape"]], ids=["len", "shape"])
@pytest.mark.parametrize("choose", CHOICES.values(), ids=CHOICES)
def test_however_it_is_compared(choose, read):
    assert_refused(doubling_if(lambda y: choose(read(y))), sparse_input(8))


def test_a_choice_between_results_that_are_there():
    def model(x):
        both = CONV(x).features, CONV(x).features * 2
        return both[len(x.features) > FAR]

    assert_refused(model, sparse_input(8), outputs=["output"])


def test_a_choice_before_the_sparse_tensor_is_made():
    def model(features, coords):
        factor = 2 if len(features) > FAR else 1
        return CONV(spconv.SparseConvTensor(features, coords, (12, 14, 16), 2)).features * factor

    x = sparse_input(8)
    assert_refused(model, x.features, x.indices)


def test_a_choice_by_a_size_of_the_grid_fixes_the_grid():
    def model(x):
        dense = CONV(x).dense()
        return dense.transpose(2, 3) if dense.shape[2] == 12 else dense

    x = sparse_input(8)
    network = skt.export(model, x)
    [own] = network(x.features, x.indices, batch_size=2).values()
    torch.testing.assert_close(torch.from_dlpack(own), model(x))
    with pytest.raises(ValueError, match="shape"):
        network(x.features, x.indices, (13, 14, 16), 2)


@pytest.mark.parametrize(
    "read",
    [len, lambda y: y.shape[0], lambda y: y.coordinate_manager.size(y.coordinate_map_key)],
)
def test_minkowski_engines_sizes(read):
    conv, x = ME.MinkowskiConvolution(8, 4, 3, dimension=3).eval(), sparse_input(8)
    example = ME.SparseTensor(x.features, x.indices)
    assert_refused(lambda x: conv(x).F * (2 if read(x) > FAR else 1), example)


def test_what_holds_at_every_size_is_followed(caplog):
    def model(x):
        f = CONV(x).features
        n = len(f)
        exec("assert 1 < n < FAR, f'{n} sites'")  # Out of the reach of pytest's rewriting.
        if n % FAR == 0:
            raise ValueError(f"{n} sites are too round")
        logging.getLogger(__name__).warning("%d sites", n)
        if n == 0 or not f.numel() or f.shape[0] < 1 or len(x.indices) != n or f.shape != (n, 12):
            return f
        return f.view(n, 3, 4).reshape(f.numel() // 12, -1) * len(f.shape) * f.shape[1]

    check_export(model)
    assert "300 sites" in caplog.text
    assert "len" not in globals()


def test_a_size_that_the_model_keeps_still_works():
    kept = []
    skt.export(lambda x: kept.append(x.features.shape) or CONV(x), sparse_input(8))
    assert torch.zeros(kept[0]).shape == (8, 8)
    example, larger, smaller = (shape[0] + 0 for shape in kept)
    assert smaller < example == 8 < larger


class Hidden(nn.Module):
    """It counts the sites in a way that no tensor of PyTorch's shows."""

    def __init__(self, choose):
        super().__init__()
        self.choose = choose

    def forward(self, batch):
        ends = batch["ends"]
        items = torch.arange(2).repeat_interleave(ends.diff(prepend=ends.new_zeros(1)))
        coords = torch.cat([items[:, None], batch["cells"]], 1).int()
        y = CONV(spconv.SparseConvTensor(batch["x"], coords, (12, 14, 16), 2))
        return y.features * self.choose(sk.asarray(coords).shape[0])


@pytest.mark.parametrize(
    "choose", [lambda n: 1 + (n > 8), lambda n: 1 + (n < 8), lambda n: 1 + n / 1e4]
)
def test_export_checks_itself_on_a_larger_and_a_smaller_input(choose):
    x = sparse_input(8)
    batch = {"x": x.features, "cells": x.indices[:, 1:], "ends": torch.tensor([5, 8])}
    with pytest.raises(ValueError, match=r"where the example has 8, .*test_export_sizes\.py:\d+"):
        skt.export(Hidden(choose).eval(), batch)
    skt.export(Hidden(lambda n: 1).eval(), batch)


@pytest.mark.needs(numpy="2.2")
def test_export_notices_a_write_that_it_did_not_see():
    def model(x):
        f = CONV(x).features
        np.from_dlpack(f)[:] *= 2
        return f

    with pytest.raises(ValueError, match="what export cannot see"):
        skt.export(model, sparse_input(8), outputs=["output"])


def test_the_records_of_one_model_share_a_copy_of_each_weight():
    weight, first, second, third = torch.ones(4, 4), Graph(), Graph(), Graph()
    assert first._keep(weight) is second._keep(weight)
    weight.data[0, 0] = 2
    assert (first._keep(weight)[0, 0], third._keep(weight)[0, 0]) == (1, 2)

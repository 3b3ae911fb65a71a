"""The fused optimisers, beside their peers and among PyTorch's training tools."""

import copy
import functools
import io
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import skerry as sk
import skerry.torch as skt

assert_same = functools.partial(assert_close, rtol=0, atol=0)

OPTIMIZERS = {
    "lamb": functools.partial(skt.Lamb, lr=0.05),
    "lazy lamb": functools.partial(skt.Lamb, lr=0.05, lazy=True),
    "adam": functools.partial(skt.Adam, lr=0.05, weight_decay=0.1),
    "sgd": functools.partial(skt.SGD, lr=0.05, momentum=0.9),
    "adagrad": functools.partial(skt.RowwiseAdagrad, lr=0.05),
}
every_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)


def coo(rows, values, height):
    values = torch.as_tensor(values)
    rows = torch.tensor([rows], dtype=torch.int64, device=values.device)
    shape = (height, *values.shape[1:])
    return torch.sparse_coo_tensor(rows, values, shape, check_invariants=False)


def new_model(device="cpu", dtype=torch.float32):
    torch.manual_seed(0)
    return nn.Sequential(skt.EmbeddingBag(20, 6, sparse=True), nn.Linear(6, 2)).to(device, dtype)


def loss_of(model, step):
    ids = torch.randint(20, (4, 3), generator=torch.Generator().manual_seed(step))
    return model(ids.to(model[0].weight.device)).float().square().mean()


def train(model, optimizer, steps, scheduler=None):
    for step in steps:
        optimizer.zero_grad()
        loss_of(model, step).backward()
        optimizer.step()
        if scheduler:
            scheduler.step()


def snapshot(model, optimizer):
    return copy.deepcopy([dict(model.state_dict()), optimizer.state_dict()["state"]])


def through_a_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), map_location="cpu", weights_only=True)


@pytest.mark.parametrize(
    ("lazy", "expected"),
    [
        (False, [[2.713371, 4.267149], [0.997217, 1.994434], [-0.278280, 0.718937]]),
        (True, [[2.634236, 4.340906], [1, 2], [-0.070358, 0.928938]]),
    ],
)
def test_lamb_worked_example(lazy, expected):
    p = np.array([[3.0, 4], [1, 2], [0, 1]])
    g = sk.SelectedRows([2, 0, 2], [[1.0, 0], [1, -2], [1, 1]], 3)
    state = (np.zeros((3, 2)), np.zeros((3, 2)), np.array([0.9]), np.array([0.999]))
    sk.lamb_step(p, g, 0.1, *state, skip_update=True, lazy=lazy)
    sk.lamb_step(p, g, 0.1, *state, lazy=lazy)
    np.testing.assert_allclose(p, expected, atol=1e-6)
    assert (state[2].item(), state[3].item()) == (0.9 * 0.9, 0.999 * 0.999)


def assert_follows(make_ours, make_theirs, device, sparse=False, dtype=torch.float64):
    """Takes 100 steps. Only ours gets the gradients as sparse ones."""
    torch.manual_seed(0)
    shapes = [(30, 7), (5,), (2, 3, 4)]
    ours = [torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in shapes]
    theirs = copy.deepcopy(ours)
    optimizers = make_ours(ours), make_theirs(theirs)
    for _ in range(100):
        for mine, peer in zip(ours, theirs, strict=True):
            rows = torch.randint(len(mine), (len(mine),)).tolist()
            grad = coo(rows, torch.randn_like(mine), len(mine))
            mine.grad, peer.grad = grad if sparse else grad.to_dense(), grad.to_dense()
        for optimizer in optimizers:
            optimizer.step()
    tolerance = 1e-11 if dtype == torch.float64 else 1e-5
    assert_close(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("options", "sparse", "dtype"),
    [
        ({}, False, torch.float32),
        ({}, False, torch.float64),
        ({"betas": (0.5, 0.9), "weight_decay": 0.3}, True, torch.float64),
        ({"weight_decay": 0}, False, torch.float64),
        ({"weight_decay": 0, "always_adapt": True}, True, torch.float64),
    ],
)
def test_lamb_follows_timm(options, sparse, dtype, device):
    timm = pytest.importorskip("timm.optim")
    ours = functools.partial(skt.Lamb, lr=0.01, **options)
    theirs = functools.partial(timm.Lamb, lr=0.01, max_grad_norm=None, **options)
    assert_follows(ours, theirs, device, sparse, dtype)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Adam", {"weight_decay": 0.1}),
        pytest.param(
            "Adam",
            {"weight_decay": 0.1, "decoupled_weight_decay": True},
            marks=pytest.mark.needs(torch="2.9"),
        ),
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1, "nesterov": True}),
    ],
)
def test_adam_and_sgd_follow_pytorch(name, options, device):
    ours = functools.partial(getattr(skt, name), lr=0.01, lazy=False, **options)
    theirs = functools.partial(getattr(torch.optim, name), lr=0.01, **options)
    assert_follows(ours, theirs, device, sparse=bool(options))


def test_rowwise_adagrad_is_adagrad_on_rows_of_one():
    ours, theirs = nn.Parameter(torch.ones(4, 1)), nn.Parameter(torch.ones(4, 1))
    options = {"lr": 0.1, "initial_accumulator_value": 0.5}
    optimizers = skt.RowwiseAdagrad([ours], **options), torch.optim.Adagrad([theirs], **options)
    for rows in ([0, 2, 0], [2, 3, 3]):
        ours.grad = coo(rows, [[1.0], [2], [3]], 4)
        theirs.grad = ours.grad.to_dense()
        for optimizer in optimizers:
            optimizer.step()
    assert_close(ours, theirs)


def test_lamb_never_divides_by_zero():
    p = nn.Parameter(torch.tensor([[0.0, 0], [3, 4]]))
    with pytest.raises(ValueError, match=r"Lamb: betas must be two in \[0, 1\), got \(0.9, 1\)"):
        skt.Lamb([p], betas=(0.9, 1))
    p.grad = coo([0, 1], [[1.0, 1], [0, 0]], 2)
    skt.Lamb([p], lr=0.1, weight_decay=0, always_adapt=True, lazy=True).step()
    assert p.tolist() == [pytest.approx([-0.1, -0.1], abs=1e-6), [3, 4]]


@pytest.mark.parametrize("name", list(OPTIMIZERS)[1:])
def test_a_lazy_step_reads_no_other_row(name, device):
    p = nn.Parameter(torch.tensor([[math.nan] * 2, [1, 2], [3, 4]], device=device))
    optimizer = OPTIMIZERS[name]([p])
    for row in (1, 2):
        before = p.detach().clone()
        p.grad = coo([row], p.new_ones(1, 2), 3)
        optimizer.step()
        assert torch.equal(p[3 - row], before[3 - row])
        assert (p[row] < before[row]).all()


def test_master_weights_keep_steps_too_small_for_a_half():
    def after_steps(master_weights):
        p = nn.Parameter(torch.ones(1, dtype=torch.bfloat16))
        p.grad = torch.ones_like(p)
        optimizer = skt.SGD([p], lr=2**-10, master_weights=master_weights)
        for _ in range(64):
            optimizer.step()
        return p.item()

    assert (after_steps(True), after_steps(False)) == (1 - 2**-4, 1)


@every_optimizer
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_training_resumes_bit_for_bit(make, dtype, device):
    def start():
        model = new_model(device, dtype)
        groups = [{"params": model[0].parameters(), "lr": 0.2}, {"params": model[1].parameters()}]
        optimizer = make(groups)
        return model, optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    first, second = start(), start()
    train(*first[:2], range(3), first[2])
    for old, new in zip(first, second, strict=True):
        new.load_state_dict(through_a_file(old.state_dict()))
    third = copy.deepcopy(first[:2])
    assert_same(snapshot(*third), snapshot(*first[:2]))
    for model, optimizer, scheduler in (first, second):
        train(model, optimizer, range(3, 7), scheduler)
    assert_same(snapshot(*second[:2]), snapshot(*first[:2]))


def format_1(algorithm, state, **options):
    group = {"algorithm": algorithm, "format_version": 1, "params": [0], "lr": 0.5}
    group |= {"weight_decay": 0.0, "master_weights": True, **options}
    return {"state": {0: {"master": torch.tensor([1.001]), **state}}, "param_groups": [group]}


def scalar(value):
    return torch.tensor(value, dtype=torch.float64)


MOMENTS = {"exp_avg": torch.tensor([4.0]), "exp_avg_sq": torch.tensor([20.0])}
POWERS = {"beta1_power": scalar(0.25), "beta2_power": scalar(0.25)}
ADAM = {"betas": (0.5, 0.5), "eps": 1e-20, "lazy": False}

# Released formats, with the step that each then takes for a gradient of 2. Never edit these.
RELEASED = [
    (format_1("Lamb", MOMENTS | POWERS, **ADAM, always_adapt=False), 0.5),
    (
        format_1("Adam", MOMENTS | {"step": torch.tensor(1)}, **ADAM, decoupled_weight_decay=False),
        0.5,
    ),
    (
        format_1(
            "SGD", {"momentum_buffer": torch.tensor([4.0])}, momentum=0.5, nesterov=False, lazy=True
        ),
        2,
    ),
    (
        format_1(
            "RowwiseAdagrad",
            {"sum": torch.tensor([12.0])},
            eps=1e-20,
            initial_accumulator_value=0.0,
        ),
        0.25,
    ),
]


@pytest.mark.parametrize(("saved", "step"), RELEASED)
def test_every_released_format_resumes(saved, step):
    p = nn.Parameter(torch.ones(1, dtype=torch.bfloat16))
    p.grad = torch.full_like(p, 2)
    optimizer = getattr(skt, saved["param_groups"][0]["algorithm"])([p])
    assert optimizer.state_dict()["param_groups"][0].keys() == saved["param_groups"][0].keys()
    optimizer.load_state_dict(saved)
    optimizer.step()
    assert optimizer.state[p].keys() == saved["state"][0].keys()
    assert optimizer.state[p]["master"].item() == pytest.approx(1.001 - step)


def test_the_state_follows_a_model_to_another_dtype():
    narrow, wide = new_model(dtype=torch.bfloat16), new_model(dtype=torch.float64)
    first, second = skt.Adam(narrow.parameters()), skt.Adam(wide.parameters())
    train(narrow, first, range(2))
    second.load_state_dict(first.state_dict())
    train(wide, second, [2])
    state = second.state[wide[0].weight]
    assert (state["step"], state["exp_avg"].dtype, "master" in state) == (3, torch.float64, False)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda group, state: group.update(format_version=2), "has format 2, and this Skerry"),
        (lambda group, state: group.update(algorithm="Adam"), "saved by skerry.torch.Adam"),
        (lambda group, state: group.pop("algorithm"), "another library"),
        (lambda group, state: group.update(lr=math.nan), "lr must be finite"),
        (lambda group, state: group.pop("betas"), "has no betas"),
        (lambda group, state: state.pop("exp_avg"), "has no exp_avg"),
        (lambda group, state: state.update(exp_avg=torch.ones(3)), r"shape \[2\], got \[3\]"),
    ],
)
def test_a_foreign_or_damaged_state_is_refused_whole(damage, message):
    model = new_model()
    optimizer = skt.Lamb(model.parameters())
    train(model, optimizer, [0])
    saved = copy.deepcopy(optimizer.state_dict())
    train(model, optimizer, [1])
    before = snapshot(model, optimizer)
    damage(saved["param_groups"][0], saved["state"][2])
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(saved)
    assert_same(snapshot(model, optimizer), before)


@every_optimizer
@pytest.mark.parametrize("steps", [0, 1])
def test_an_error_in_the_last_parameter_changes_nothing(make, steps, device):
    model = new_model(device)
    optimizer = make([{"params": model[1].parameters()}, {"params": model[0].parameters()}])
    train(model, optimizer, range(steps))
    before = snapshot(model, optimizer)
    loss_of(model, 9).backward()
    optimizer.param_groups[1]["lr"] = -1
    with pytest.raises(ValueError, match="lr must be finite and not negative, got -1"):
        optimizer.step()
    optimizer.param_groups[1]["lr"] = 1
    model[0].weight.grad = coo([3, 20], torch.ones(2, 6, device=device), 20)
    with pytest.raises(IndexError, match="got 20 at position 1"):
        optimizer.step()
    assert_same(snapshot(model, optimizer), before)


@every_optimizer
@pytest.mark.parametrize("unscale_first", [False, True])
def test_grad_scaler_unscales_and_skips(make, unscale_first, device):
    plain, scaled = new_model(device), new_model(device)
    reference, optimizer = make(plain.parameters()), make(scaled.parameters())
    train(plain, reference, [1, 3])
    scaler = torch.amp.GradScaler(device, init_scale=1024)
    for step in range(4):
        optimizer.zero_grad()
        scaler.scale(loss_of(scaled, step)).backward()
        if step % 2 == 0:
            scaled[0].weight.grad._values()[0, 0] = math.inf
        if unscale_first:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 256
    assert_same(snapshot(scaled, optimizer), snapshot(plain, reference))


def test_a_step_between_forward_and_backward_is_noticed():
    p = nn.Parameter(torch.ones(2))
    p.grad = torch.ones(2)
    loss = p.square().sum()
    assert skt.SGD([p]).step(lambda: 7) == 7
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_clipping_adds_repeated_rows_first(device):
    p = nn.Parameter(torch.zeros(5, 2, device=device))
    p.grad = grad = coo([1, 1, 4], p.new_tensor([[1, 0], [2, 0], [0, 4]]), 5)
    assert_same(skt.clip_grad_norm_(p, 1), p.new_tensor(5))
    assert_close(grad.to_dense()[[1, 4]], p.new_tensor([[0.6, 0], [0, 0.8]]))


@pytest.mark.parametrize("norm_type", [2, 1, 0.5, "inf"])
@pytest.mark.parametrize("max_norm", [0, 0.01, 1e4, math.inf])
def test_clipping_is_pytorchs_on_the_dense_gradients(norm_type, max_norm, device):
    model = new_model(device, torch.float64)
    loss_of(model, 0).backward()
    twin = [nn.Parameter(p.detach()) for p in model.parameters()]
    for mine, peer in zip(model.parameters(), twin, strict=True):
        peer.grad = mine.grad.to_dense().clone()
    unused = nn.Parameter(torch.ones(1))
    norm = skt.clip_grad_norm_([*model.parameters(), unused], max_norm, norm_type)
    assert_close(norm, nn.utils.clip_grad_norm_(twin, max_norm, norm_type))
    assert_close([p.grad.to_dense() for p in model.parameters()], [p.grad for p in twin])
    assert model[0].weight.grad.is_coalesced()


@pytest.mark.parametrize("ids", [[0], [0, 2]])
def test_tables_that_share_a_gradient_are_each_clipped_once(ids):
    tables = nn.ModuleList(nn.Embedding(3, 2, sparse=True) for _ in range(2))
    (tables[0](torch.tensor(ids)) + tables[1](torch.tensor(ids))).square().sum().backward()
    skt.clip_grad_norm_(tables.parameters(), 0.01)
    assert skt.clip_grad_norm_(tables.parameters(), math.inf).item() == pytest.approx(0.01, 1e-4)


def test_clipping_refuses_before_it_writes():
    p, q = nn.Parameter(torch.ones(2)), nn.Parameter(torch.ones(2))
    assert skt.clip_grad_norm_([p, q], 1) == 0
    p.grad, q.grad = torch.ones(2), coo([1], [math.inf], 2)
    with pytest.raises(RuntimeError, match="non-finite, got inf"):
        skt.clip_grad_norm_([p, q], 1, error_if_nonfinite=True)
    with pytest.raises(ValueError, match="max_norm must not be negative, got nan"):
        skt.clip_grad_norm_([p, q], math.nan)
    q.grad = coo([2], [1.0], 2)
    with pytest.raises(IndexError, match="got 2 at position 0"):
        skt.clip_grad_norm_([p, q], 1)
    assert p.grad.tolist() == [1, 1]


def test_a_table_large_enough_for_huge_pages_keeps_its_values_and_its_place():
    p = nn.Parameter(torch.arange(2.0**22 + 1)[:, None])
    place, expected = p.data_ptr(), p.detach().clone()
    p.grad = coo([2**21], [[1.0]], len(p))
    skt.SGD([p], lr=2, momentum=0.5).step()
    expected[2**21] -= 2
    assert (p.data_ptr(), torch.equal(p, expected)) == (place, True)

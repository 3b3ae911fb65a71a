"""Fused optimisers for dense gradients and for sparse COO ones with one sparse axis.

A lazy step costs only the rows in a sparse gradient: the others keep their values and their state.
Otherwise it is the dense step. Half parameters have float32 state and, unless `master_weights` is
off, a float32 copy that takes the updates.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

import skerry as sk
from skerry.torch._bridge import untraced
from skerry.torch._huge_pages import prefer_huge_pages
from skerry.torch._optimizer import FusedOptimizer, Group, State, state_dtype

Makers = dict[str, Callable[[], Tensor]]


_POWERS = ("beta1_power", "beta2_power")


def _zeros(parameter: Tensor, *names: str) -> Makers:
    def make() -> Tensor:
        untouched = torch.empty_like(
            parameter, dtype=state_dtype(parameter), memory_format=torch.contiguous_format
        )
        return prefer_huge_pages(untouched).zero_()

    return dict.fromkeys(names, make)


class Lamb(FusedOptimizer):
    """LAMB: Adam's update with weight decay, scaled by the trust ratio |p| / |update|.

    The ratio is used with weight decay or `always_adapt`. It spans the tensor, except that a lazy
    step gives each row its own.
    """

    _algorithm = "Lamb"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.01,
        always_adapt: bool = False,
        lazy: bool = False,
        *,
        master_weights: bool = True,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "always_adapt": always_adapt,
            "lazy": lazy,
            "master_weights": master_weights,
        }
        self._bases: dict[int, tuple[float, ...]] = {}
        super().__init__(params, defaults)

    @untraced
    def _follow_betas(self) -> None:
        """The powers are those of the present betas, as Adam's are: schedulers move them."""
        for group in self.param_groups:
            self._check_hyperparameters({"betas": group["betas"]})
            betas = tuple(map(float, group["betas"]))
            bases, self._bases[id(group)] = self._bases.get(id(group), betas), betas
            if bases == betas or max(bases) == 0:
                continue
            base, known = max(zip(bases, _POWERS, strict=True))  # The last to underflow.
            for state in filter(None, map(self.state.get, group["params"])):
                exponent = (state[known].log() / math.log(base)).round()
                for name, beta in zip(_POWERS, betas, strict=True):
                    state[name] = beta**exponent

    def _update(self) -> None:
        self._follow_betas()
        super()._update()

    def state_dict(self) -> dict[str, Any]:
        self._follow_betas()
        return super().state_dict()

    def __getstate__(self) -> dict[str, Any]:
        self._follow_betas()
        return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._bases = {}
        self._follow_betas()

    def _initial_state(self, parameter: Tensor, group: Group) -> Makers:
        b1, b2 = group["betas"]
        return _zeros(parameter, "exp_avg", "exp_avg_sq") | {
            "beta1_power": lambda: parameter.new_full((), b1, dtype=torch.float64),
            "beta2_power": lambda: parameter.new_full((), b2, dtype=torch.float64),
        }

    def _prepare(self, state: State, group: Group, **common: Any) -> sk.PendingStep:
        return sk.prepare_lamb_step(
            m=state["exp_avg"],
            v=state["exp_avg_sq"],
            b1pow=state["beta1_power"],
            b2pow=state["beta2_power"],
            b1=group["betas"][0],
            b2=group["betas"][1],
            eps=group["eps"],
            always_adapt=group["always_adapt"],
            lazy=group["lazy"],
            **common,
        )


class Adam(FusedOptimizer):
    """`torch.optim.Adam`, or with `decoupled_weight_decay`, `AdamW`."""

    _algorithm = "Adam"
    _is_elementwise = True

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        decoupled_weight_decay: bool = False,
        lazy: bool = True,
        master_weights: bool = True,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "lazy": lazy,
            "master_weights": master_weights,
        }
        super().__init__(params, defaults)

    def _initial_state(self, parameter: Tensor, group: Group) -> Makers:
        return _zeros(parameter, "exp_avg", "exp_avg_sq") | {
            "step": lambda: torch.zeros((), dtype=torch.int64, device=parameter.device)
        }

    def _prepare(self, state: State, group: Group, **common: Any) -> sk.PendingStep:
        return sk.prepare_adam_step(
            m=state["exp_avg"],
            v=state["exp_avg_sq"],
            step=state["step"],
            b1=group["betas"][0],
            b2=group["betas"][1],
            eps=group["eps"],
            decoupled=group["decoupled_weight_decay"],
            lazy=group["lazy"],
            **common,
        )


class SGD(FusedOptimizer):
    """`torch.optim.SGD`, without dampening."""

    _algorithm = "SGD"
    _is_elementwise = True

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        lazy: bool = True,
        master_weights: bool = True,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "lazy": lazy,
            "master_weights": master_weights,
        }
        super().__init__(params, defaults)

    def _initial_state(self, parameter: Tensor, group: Group) -> Makers:
        return _zeros(parameter, "momentum_buffer") if group["momentum"] else {}

    def _prepare(self, state: State, group: Group, **common: Any) -> sk.PendingStep:
        return sk.prepare_sgd_step(
            m=state.get("momentum_buffer"),
            momentum=group["momentum"],
            nesterov=group["nesterov"],
            lazy=group["lazy"],
            **common,
        )


class RowwiseAdagrad(FusedOptimizer):
    """Adagrad with a single sum for each row, of its mean squared gradient. It is always lazy."""

    _algorithm = "RowwiseAdagrad"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        *,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        master_weights: bool = True,
    ) -> None:
        defaults = {
            "lr": lr,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "eps": eps,
            "master_weights": master_weights,
        }
        super().__init__(params, defaults)

    def _initial_state(self, parameter: Tensor, group: Group) -> Makers:
        shape, start = parameter.shape[:1] or (1,), group["initial_accumulator_value"]
        return {"sum": lambda: parameter.new_full(shape, start, dtype=state_dtype(parameter))}

    def _prepare(self, state: State, group: Group, **common: Any) -> sk.PendingStep:
        return sk.prepare_rowwise_adagrad_step(sums=state["sum"], eps=group["eps"], **common)

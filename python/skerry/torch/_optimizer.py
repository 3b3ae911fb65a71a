"""What Skerry's optimisers share: all-or-nothing steps, loss scaling and the state's format."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

import skerry as sk
from skerry.torch._bridge import is_ordinary, placed_like
from skerry.torch._huge_pages import prefer_huge_pages
from skerry.torch._internals import FakeTensor
from skerry.torch._rows import gradient_of

FORMAT_VERSION = 1

Group = dict[str, Any]
State = dict[str, Tensor]

_HALVES = (torch.float16, torch.bfloat16)

# State that a parameter may come to need after its first step, by a change of dtype or of options.
_MADE_LATER = ("master", "momentum_buffer")

# Options of PyTorch's optimisers that a group may name, and that would change the step.
_LACKING = ("maximize", "amsgrad", "dampening", "lr_decay")


def state_dtype(parameter: Tensor) -> torch.dtype:
    return torch.float32 if parameter.dtype in _HALVES else parameter.dtype


def _elements(tensor: Any) -> Tensor:
    """The real numbers that this process holds of a sharded, jagged or complex tensor, in place."""
    if hasattr(tensor, "to_local"):
        tensor = tensor.detach().to_local()
    elif tensor.layout == torch.jagged:
        tensor = tensor.detach().values()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


class FusedOptimizer(torch.optim.Optimizer):
    """Subclasses say what state a parameter has, and how to prepare its step."""

    # Stored in every parameter group with the version, since checkpoint tools keep only groups and
    # state. It never changes.
    _algorithm: ClassVar[str]

    # Whether each element's step is its own affair, however the parameter is split or laid out.
    _is_elementwise: ClassVar[bool] = False

    # GradScaler then sets `found_inf` and `grad_scale`, and does not wait for the device.
    _step_supports_amp_scaling = True

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        self._check_hyperparameters(defaults)
        super().__init__(
            params, {**defaults, "algorithm": self._algorithm, "format_version": FORMAT_VERSION}
        )

    def _initial_state(self, parameter: Tensor, group: Group) -> dict[str, Callable[[], Tensor]]:
        """How to make each entry of the state."""
        raise NotImplementedError

    def _prepare(self, state: State, group: Group, **common: Any) -> sk.PendingStep:
        raise NotImplementedError

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict):
            self._check_hyperparameters(param_group)
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates every parameter that has a gradient, or, after an error, none of them."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._update()
        return loss

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _update(self) -> None:
        pending = []
        for group in self.param_groups:
            self._check_hyperparameters(group)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self._check_parameter(parameter)
                    state = self._complete_state(parameter, group)
                    pending.append((parameter, state, self._prepare_step(parameter, state, group)))
        for parameter, state, step in pending:
            if step is not None:
                step.apply()
            self.state[parameter] = state
            torch.autograd.graph.increment_version(parameter)

    def _check_parameter(self, parameter: Tensor) -> None:
        if parameter.layout not in (torch.strided, torch.jagged):
            raise TypeError(
                f"{self._algorithm}: a parameter must be dense, got layout {parameter.layout}. "
                "Make its values the parameter"
            )
        if not self._is_elementwise and _elements(parameter) is not parameter:
            raise TypeError(
                f"{self._algorithm}: needs whole rows of real numbers, so a parameter cannot be "
                "sharded, jagged or complex"
            )

    def _complete_state(self, parameter: Tensor, group: Group) -> State:
        """A new dict, so that a step which fails leaves no state behind."""
        state: State = dict(self.state.get(parameter, {}))
        makers = self._initial_state(parameter, group)
        if parameter.dtype in _HALVES and group["master_weights"]:
            makers["master"] = lambda: parameter.detach().float()
        else:
            state.pop("master", None)  # This step would leave it behind.
        return state | {key: make() for key, make in makers.items() if key not in state}

    def _prepare_step(self, parameter: Tensor, state: State, group: Group) -> sk.PendingStep | None:
        """None if there are only shapes, as on the meta device."""

        def flag(name: str) -> Tensor | None:
            value = getattr(self, name, None)
            return None if value is None else value.to(parameter.device, non_blocking=True)

        grad = parameter.grad
        assert grad is not None
        if parameter.is_meta or isinstance(parameter, FakeTensor):
            return None
        if grad.is_sparse and (grad.sparse_dim() != 1 or grad.is_complex()):
            grad = grad.to_dense()
        if parameter.is_complex() or not is_ordinary(parameter):
            if hasattr(parameter, "placements"):
                grad = grad.redistribute(placements=parameter.placements)  # type: ignore[attr-defined]
            parameter, grad = _elements(parameter), _elements(grad)
            state = {name: _elements(entry) for name, entry in state.items()}
        if grad.is_sparse:
            for table in (parameter, *state.values()):
                prefer_huge_pages(table)
        with placed_like(parameter):
            return self._prepare(
                state,
                group,
                p=parameter.detach(),
                g=gradient_of(self._algorithm, grad),
                lr=group["lr"],
                wd=group["weight_decay"],
                master=state.get("master"),
                skip_update=flag("found_inf"),
                grad_scale=flag("grad_scale"),
                master_follows=True,
            )

    def _check_hyperparameters(self, group: Group) -> None:
        def require(name: str, need: str, holds: Callable[[Any], bool]) -> None:
            if name in group and not holds(group[name]):
                raise ValueError(f"{self._algorithm}: {name} must be {need}, got {group[name]}")

        for name in ("lr", "weight_decay", "momentum", "initial_accumulator_value"):
            require(name, "finite and not negative", lambda x: 0 <= x < math.inf)
        for name in _LACKING:
            require(name, "off, since only PyTorch's optimisers have it", lambda x: not x)
        require("eps", "finite and positive", lambda x: 0 < x < math.inf)
        require("betas", "two in [0, 1)", lambda x: len(x) == 2 and all(0 <= b < 1 for b in x))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Copies the state, in its own dtypes: PyTorch would round it to the parameters'."""
        loaded: dict[Tensor, State] = {}

        def take_state(_: object, saved: dict[str, Any]) -> dict[str, Any]:
            loaded.update(self._read_state(saved))
            return {**saved, "state": {}}

        # As hooks, so that the user's own hooks still see the state, before and after.
        with (
            self.register_load_state_dict_pre_hook(take_state),
            self.register_load_state_dict_post_hook(
                lambda _: self.state.update(loaded), prepend=True
            ),
        ):
            super().load_state_dict(state_dict)

    def _read_state(self, saved: dict[str, Any]) -> dict[Tensor, State]:
        state = {}
        # PyTorch goes on to compare the lengths.
        for group, saved_group in zip(self.param_groups, saved["param_groups"], strict=False):
            self._check_format(saved_group)
            # PyTorch adds "differentiable" to the defaults when it loads a state.
            if missing := self.defaults.keys() - saved_group.keys() - {"differentiable"}:
                raise ValueError(f"{self._algorithm}: a saved group has no {min(missing)}")
            self._check_hyperparameters(saved_group)
            for parameter, key in zip(group["params"], saved_group["params"], strict=False):
                if entries := saved["state"].get(key):
                    state[parameter] = self._read_entries(key, entries, parameter, saved_group)
        return state

    def _read_entries(self, key: object, entries: State, parameter: Tensor, group: Group) -> State:
        state = {}
        stand_in = torch.empty_like(parameter, device="meta")
        for name, fresh in self._complete_state(stand_in, group).items():
            if name not in entries:
                if name in _MADE_LATER:
                    continue
                raise ValueError(f"{self._algorithm}: the state of parameter {key} has no {name}")
            if entries[name].shape != fresh.shape:
                raise ValueError(
                    f"{self._algorithm}: {name} of parameter {key} must have shape "
                    f"{list(fresh.shape)}, got {list(entries[name].shape)}"
                )
            state[name] = entries[name].to(parameter.device, fresh.dtype, copy=True)
        return state

    def _check_format(self, group: Group) -> None:
        algorithm, version = group.get("algorithm"), group.get("format_version")
        if algorithm != self._algorithm:
            source = f"skerry.torch.{algorithm}" if algorithm else "another library's optimiser"
            raise ValueError(f"{self._algorithm}: the state was saved by {source}")
        if version != FORMAT_VERSION:
            raise ValueError(
                f"{self._algorithm}: the state has format {version}, and this Skerry reads format "
                f"{FORMAT_VERSION}"
            )

    def __setstate__(self, state: dict[str, Any]) -> None:
        for group in state["param_groups"]:
            self._check_format(group)
        super().__setstate__(state)

"""What differs between the releases of PyTorch from 2.5 on, in its public API."""

import contextlib
import typing
from typing import Any

import torch
from torch import Tensor

# As 2.5 wants the lists of a registered op.
Bools = typing.List[bool]  # noqa: UP006
Ints = typing.List[int]  # noqa: UP006
Tensors = typing.List[Tensor]  # noqa: UP006

_RELEASE = tuple(int(part) for part in torch.__version__.split(".")[:2])


def is_at_least(major: int, minor: int) -> bool:
    return (major, minor) <= _RELEASE


def require(major: int, minor: int, feature: str) -> None:
    if not is_at_least(major, minor):
        raise RuntimeError(
            f"{feature} needs PyTorch {major}.{minor} or later, and this is {torch.__version__}"
        )


def never_compiling() -> contextlib.AbstractContextManager[Any]:
    """Within it, what `torch.compile` wraps runs as Python."""
    if is_at_least(2, 6):
        return torch.compiler.set_stance("force_eager")  # type: ignore[no-any-return]
    return contextlib.nullcontext()  # Under a dispatch mode that release compiles nothing.


def products_use_tf32() -> bool:
    matmul = torch.backends.cuda.matmul
    return bool(matmul.fp32_precision == "tf32" if is_at_least(2, 9) else matmul.allow_tf32)


def between_graphs(reason: str) -> Any:
    """`torch.compiler.disable`, which tells its reason from 2.8 on."""
    told = {"reason": reason} if is_at_least(2, 8) else {}
    return torch.compiler.disable(**told)  # type: ignore[no-untyped-call]

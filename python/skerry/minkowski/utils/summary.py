"""A table of a model's layers."""

import contextlib
from typing import Any

import torch
from torch import nn


def summary(model: nn.Module, summary_input: Any) -> tuple[int, int]:
    """Runs the model, prints the table, and gives its parameters' count and the trainable ones'."""
    lines = [f"{'Layer':<40}{'Output shape':>20}{'Parameters':>14}"]

    def note(module: nn.Module, _: object, output: Any) -> None:
        shape = str(list(getattr(output, "shape", ())))
        count = sum(own.numel() for own in module.parameters(recurse=False))
        lines.append(f"{type(module).__name__:<40}{shape:>20}{count:>14,}")

    with contextlib.ExitStack() as hooks, torch.no_grad():
        for module in model.modules():
            hooks.enter_context(module.register_forward_hook(note))
        model(summary_input)
    total = sum(own.numel() for own in model.parameters())
    trainable = sum(own.numel() for own in model.parameters() if own.requires_grad)
    print(*lines, f"{total:,} parameters, of which {trainable:,} are trainable", sep="\n")
    return total, trainable

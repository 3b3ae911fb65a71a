"""Trains the detector of `make demo` on simulated streets, and saves it as a Network."""

import argparse
import pathlib

import torch
from torch import Tensor, nn
from tqdm import tqdm

from street_detector import StreetDetector, to_network, voxels_of
from street_mosaics import SIDE, SQUARES, Mosaic, mosaics

# z and the logarithms of the sizes count double, since small errors in them lose many points.
CODE_WEIGHTS = torch.tensor([1, 1, 2, 2, 2, 2, 1, 1])


def loss_on(model: StreetDetector, mosaic: Mosaic) -> Tensor:
    logits, codes = model.maps(voxels_of(mosaic.points, SQUARES * SIDE))
    scores, true_codes = torch.from_numpy(mosaic.scores), torch.from_numpy(mosaic.codes)
    missed = nn.functional.binary_cross_entropy_with_logits(logits[0, 0], scores, reduction="sum")
    errors = (codes[0].permute(1, 2, 0) - true_codes).abs() * CODE_WEIGHTS
    return (missed + (errors.sum(2) * scores).sum()) / scores.numel() * 50


def train(steps: int, seed: int) -> StreetDetector:
    torch.manual_seed(seed)
    model = StreetDetector().train()
    # Muon takes matrices, so it gets each hidden layer's weight as a view.
    hidden = [p for p in model.parameters() if p.ndim > 1 and len(p) >= 16]
    matrices = [weight.detach().flatten(1) for weight in hidden]
    others = [p for p in model.parameters() if p.ndim == 1 or len(p) < 16]
    optimizers = (
        torch.optim.Muon(matrices, 4e-3, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, 4e-3, weight_decay=0),
    )
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min(step / 30 + 0.03, 1, 1.5 * (1 - step / steps))
        )
        for optimizer in optimizers
    ]
    progress = tqdm(range(steps), "training", mininterval=2)
    for _, mosaic in zip(progress, mosaics(seed), strict=False):
        loss = loss_on(model, mosaic)
        model.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        for matrix, weight in zip(matrices, hidden, strict=True):
            assert weight.grad is not None
            matrix.grad = weight.grad.flatten(1)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=pathlib.Path, help="the .safetensors file to write")
    parser.add_argument("--steps", type=int, default=16000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.steps < 1 or not options.output.parent.is_dir():
        parser.error("--steps must be positive, and the output's folder must exist")
    to_network(train(options.steps, options.seed)).save(options.output)


if __name__ == "__main__":
    main()

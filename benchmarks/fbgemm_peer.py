"""FBGEMM's step or lookup, for `earlier.Process`. It runs with the PyTorch that its wheel needs."""

import itertools
import sys
import time

import numpy as np
import torch
from torch import Tensor

HEIGHTS = [1_000_000, 100_000, 10_000, 1000] * 6 + [1_000_000, 100]
WIDTH, BATCH, BAG = 64, 2048, 20
LOOKUP_HEIGHTS, LOOKUP_WIDTH = [500_000] * 8, 128
LOOKUPS = 10  # For each timing.


def batches() -> "itertools.cycle[tuple[Tensor, Tensor]]":
    """Zipf ids, of which the common ones lie all over each table, and their offsets."""
    heights = np.array(HEIGHTS)[:, None]
    ranks = np.random.default_rng(0).zipf(1.1, (8, len(HEIGHTS), BATCH * BAG)) % heights
    ids = torch.from_numpy(ranks * 7_654_321 % heights).flatten(1)
    return itertools.cycle((own, torch.arange(0, len(own) + 1, BAG)) for own in ids)


def single_ids() -> "itertools.cycle[tuple[Tensor, Tensor]]":
    """Uniform ones, in bags of one."""
    count = len(LOOKUP_HEIGHTS) * BATCH
    ids = torch.from_numpy(np.random.default_rng(0).integers(LOOKUP_HEIGHTS[0], size=(32, count)))
    return itertools.cycle((own, torch.arange(count + 1)) for own in ids)


def main() -> None:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

    place = fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU
    looks_up = sys.argv[1] == "lookup"
    heights, width = (LOOKUP_HEIGHTS, LOOKUP_WIDTH) if looks_up else (HEIGHTS, WIDTH)
    tables = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        [(height, width, *place) for height in heights],
        optimizer=fbgemm.OptimType.EXACT_ROWWISE_ADAGRAD,
    )
    inputs, grad = single_ids() if looks_up else batches(), torch.randn(BATCH, len(HEIGHTS) * WIDTH)
    for _ in sys.stdin:
        start = time.perf_counter()
        if looks_up:
            with torch.no_grad():
                for _ in range(LOOKUPS):
                    tables(*next(inputs))
        else:
            tables(*next(inputs)).backward(grad)
        print(time.perf_counter() - start, 0, flush=True)


if __name__ == "__main__":
    main()

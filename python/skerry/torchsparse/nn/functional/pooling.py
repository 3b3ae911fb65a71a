"""A row for each batch."""

from torch import Tensor

from skerry.torch._drop_in import hooks, pool_batches, untraced
from skerry.torchsparse.tensor import SparseTensor

__all__ = ["global_avg_pool", "global_max_pool"]


@untraced
def _global_pool(x: SparseTensor, pooling: str) -> Tensor:
    with hooks.recording(None):
        batches = x._sites().coords[:, 0]
        count = int(batches.max()) + 1 if len(batches) else 0
    return pool_batches(x._rows.read(), batches, count, pooling)


def global_avg_pool(inputs: SparseTensor) -> Tensor:
    return _global_pool(inputs, "mean")


def global_max_pool(inputs: SparseTensor) -> Tensor:
    return _global_pool(inputs, "max")

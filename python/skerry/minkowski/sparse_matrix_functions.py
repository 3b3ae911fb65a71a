"""Products with a sparse matrix that is given by its entries."""

from collections.abc import Sequence

from torch import Tensor

import skerry.torch as skt
from skerry.torch._drop_in import take_rows, untraced, weighted_rows


@untraced
def spmm(
    rows: Tensor,
    cols: Tensor,
    vals: Tensor,
    size: Sequence[int],
    mat: Tensor,
    is_sorted: bool = False,
    cuda_spmm_alg: int = 1,
) -> Tensor:
    if size[1] != len(mat):
        raise ValueError(f"spmm: size is {list(size)}, but mat has {len(mat)} rows")
    return weighted_rows(mat, cols.long(), rows.long(), vals, size[0])


class MinkowskiSPMMFunction:
    apply = staticmethod(spmm)


class MinkowskiSPMMAverageFunction:
    @staticmethod
    def apply(
        rows: Tensor, cols: Tensor, size: Sequence[int], mat: Tensor, cuda_spmm_alg: int = 1
    ) -> Tensor:
        return skt.pool_rows(take_rows(mat, cols.long()), rows.long(), size[0], "mean")

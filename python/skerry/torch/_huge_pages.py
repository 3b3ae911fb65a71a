"""Huge pages for tables on the CPU. NumPy and Skerry ask for them, but PyTorch does not.

On small pages nearly every row of a sparse step misses the TLB, which costs as much as its update.
"""

import ctypes
import functools
import weakref
from pathlib import Path

from torch import Tensor, UntypedStorage

from skerry.torch._bridge import is_ordinary

_PAGE_BYTES = 2 << 20
_LEAST_BYTES = 16 << 20  # The TLB reaches most of a smaller table.
_MADV_HUGEPAGE, _MADV_COLLAPSE = 14, 25  # For pages yet to be touched, and for the others.

_asked: weakref.WeakSet[UntypedStorage] = weakref.WeakSet()


@functools.cache
def _system_allows() -> bool:
    """MADV_COLLAPSE would ignore this setting."""
    try:
        return "[never]" not in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text()
    except OSError:
        return False


def prefer_huge_pages(tensor: Tensor) -> Tensor:
    """Asks Linux, once for each storage. Values and addresses stay, and a refusal is harmless."""
    if is_ordinary(tensor) and tensor.is_cpu and tensor.nbytes >= _LEAST_BYTES and _system_allows():
        storage = tensor.untyped_storage()
        if storage not in _asked and not storage.is_shared():
            _asked.add(storage)
            first = -(-storage.data_ptr() // _PAGE_BYTES) * _PAGE_BYTES
            size = (storage.data_ptr() + storage.nbytes() - first) // _PAGE_BYTES * _PAGE_BYTES
            for advice in (_MADV_HUGEPAGE, _MADV_COLLAPSE):
                ctypes.CDLL(None).madvise(ctypes.c_void_p(first), ctypes.c_size_t(size), advice)
    return tensor

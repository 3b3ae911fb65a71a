"""The tensors in a call's arguments or results, and the same arguments with other rows."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def is_sparse(value: Any) -> bool:
    names = ("replace_feature", "indices", "spatial_shape")
    return all(hasattr(value, name) for name in names) or hasattr(value, "_parts")


def is_field(value: Any) -> bool:
    return hasattr(value, "coordinate_field_map_key")


def tensors_of(value: Any) -> tuple[Tensor, ...]:
    """The features come first."""
    if hasattr(value, "_parts") or is_field(value):
        return value.F, value.C
    return (value.features, value.indices) if is_sparse(value) else (value,)


def _is_plain_object(value: Any) -> bool:
    """Such as a namespace or PyG's `Data`. Modules hold weights, and Skerry's objects plans."""
    is_known = isinstance(value, Tensor | nn.Module | type | ModuleType) or is_sparse(value)
    is_ours = any(kind.__module__.partition(".")[0] == "skerry" for kind in type(value).__mro__)
    return hasattr(value, "__dict__") and not (is_known or is_ours)


def _items(value: Any, opens_objects: bool) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple):
        return zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    return vars(value).items() if opens_objects and _is_plain_object(value) else None


def _holds_arrays(value: Any) -> bool:
    seen, waiting = {}, [value]
    while waiting:
        if _arrays_of(own := waiting.pop()):
            return True
        if id(own) not in seen:
            seen[id(own)] = own
            waiting += (item for _, item in _items(own, True) or ())
    return False


def _leaves(
    value: Any, opens_objects: bool = True, name: str = "", above: tuple[int, ...] = ()
) -> Iterator[tuple[str, Any]]:
    if id(value) in above:
        return
    # Any other object, such as a file or a logger, is neither searched nor copied.
    opens = opens_objects and _is_plain_object(value) and _holds_arrays(value)
    if (items := _items(value, opens)) is None:
        yield name or "output", value
    for key, item in items or ():
        path = f"{name}.{key}" if name else str(key)
        yield from _leaves(item, opens_objects, path, (*above, id(value)))


def named_tensors(value: Any, opens_objects: bool = False) -> Iterator[tuple[str, Any]]:
    """Plain, sparse or fields. A lone one is 'output', and nested keys are joined with dots."""
    leaves = _leaves(value, opens_objects)
    return (leaf for leaf in leaves if isinstance(tensors_of(leaf[1])[0], Tensor))


def _arrays_of(leaf: Any) -> tuple[Any, ...]:
    is_data = isinstance(leaf, Tensor) and not isinstance(leaf, nn.Parameter)
    if is_data and leaf.layout == torch.strided:
        return (leaf,)
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "bif":
        return (leaf,)
    return tensors_of(leaf) if is_sparse(leaf) or is_field(leaf) else ()


def _rebuilt(leaf: Any, arrays: list[Any], known: dict[Any, Any]) -> Any:
    """`known` has the copies so far, so that what shared a manager or a key still does."""
    if not is_sparse(leaf) and not is_field(leaf):
        return arrays[0]
    if hasattr(leaf, "coordinate_manager"):
        old, mode = leaf.coordinate_manager, leaf.quantization_mode
        manager = known.setdefault(id(old), type(old)(leaf.D))
        key = known.get(place := (id(old), type(leaf), leaf.coordinate_key))
        coords = arrays[1] if key is None else None
        twin = type(leaf)(arrays[0], coords, leaf.tensor_stride, key, manager, mode)
        known[place] = twin.coordinate_key
        return twin
    if hasattr(leaf, "_parts"):
        return type(leaf)(*arrays, leaf.stride, leaf.spatial_range)
    twin = leaf.replace_feature(arrays[0])
    twin.indices, twin.indice_dict = arrays[1], {}
    return twin


def _keep_inserted_sites(old: Any, new: Any) -> None:
    """An argument may be the key of sites that no tensor has, such as a decoder's target."""
    for key, sites in old._sets.items():
        if key not in new._sets and sites.lineage.ancestry() == {sites.lineage}:
            new.add(sites, *key.get_key())


def changed(arguments: Any, change: Any) -> Any:
    """A copy of the containers, with `change(tensor)` in place of each tensor and array."""

    def new(array: Any) -> Any:
        if isinstance(array, Tensor):
            return change(array.detach())
        return change(torch.from_numpy(array.copy())).numpy()

    leaves = {id(leaf): leaf for _, leaf in _leaves(arguments)}
    known: dict[Any, Any] = {}
    for number, leaf in leaves.items():
        if arrays := _arrays_of(leaf):
            known[number] = _rebuilt(leaf, [new(array) for array in arrays], known)
    for leaf in leaves.values():
        if old := getattr(leaf, "coordinate_manager", None):
            _keep_inserted_sites(old, known[id(old)])
    return copy.deepcopy(arguments, leaves | known)


def copied(arguments: Any) -> Any:
    """Models change their arguments, so each further call needs its own."""
    return changed(arguments, Tensor.clone)


def _is_coords(tensor: Tensor) -> bool:
    is_integer = tensor.dtype in (torch.int32, torch.int64)
    return is_integer and tensor.ndim == 2 and tensor.shape[1] > 1


def _mirrored(coords: Tensor) -> Tensor:
    """Column 1 is an axis, wherever the batch is. The result stays within the example's box."""
    result = coords.clone()
    result[:, 1] = coords[:, 1].min() + (coords[:, 1].max() - coords[:, 1])
    return result


def _with_rows(arguments: Any, count: int, rows: Tensor, is_new: Tensor) -> Any:
    """`rows` ascend, so batches stay together. New rows get other coordinates."""

    def change(tensor: Tensor) -> Tensor:
        if tensor.ndim > 0 and len(tensor) == count:
            if _is_coords(tensor):
                return torch.cat([tensor, _mirrored(tensor)])[rows + count * is_new]
            return tensor[rows]
        is_list = tensor.ndim == 1 and len(tensor) > 0 and not tensor.is_floating_point()
        if is_list and tensor[-1] == count:  # Where each batch item ends.
            return torch.searchsorted(rows, tensor.cpu().long()).to(tensor)
        return tensor.clone()

    return changed(arguments, change)


def other_sizes(arguments: Any, sites: int) -> Iterator[Any]:
    """The arguments with more rows, and with fewer. `sites` is the example's number."""
    arrays = [a for _, leaf in _leaves(arguments) for a in _arrays_of(leaf) if a.ndim > 0]
    lengths = {len(array) for array in arrays}
    count = sites if sites in lengths else max(lengths, default=0)
    if count == 0:
        return
    own = free = torch.arange(count, device="cpu")
    for array in arrays:
        if isinstance(array, Tensor) and len(array) == count and _is_coords(array):
            both = torch.cat([array, _mirrored(array)]).cpu()
            numbers = torch.unique(both, dim=0, return_inverse=True)[1]
            free = own[~torch.isin(numbers[count:], numbers[:count])]
            break
    # An odd number, so that the new size differs in every remainder. A large example needs few.
    added = free[: min(len(free) - 1, 1000) // 2 * 2 + 1]
    rows, order = torch.cat([own, added]).sort(stable=True)
    yield _with_rows(arguments, count, rows, order >= count)
    for kept in (count * 3 // 8, count - 1, count * 2 // 3):
        if kept > 0:
            # The last row stays, since models read the batch size there.
            rows = count - 1 - own[:kept].flip(0) * count // kept
            yield _with_rows(arguments, count, rows, torch.zeros_like(rows))

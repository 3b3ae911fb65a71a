"""All that only the pickles of earlier releases need: where names were, and their old states."""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

_ME = "skerry.minkowski.Minkowski"
_BROADCASTS = "", "Addition", "Concatenation", "Multiplication"
_OTHERS = "Interpolation", "Pruning", "Union"

# For each module that a pickle may name: what was in it, and where that is now.
_MOVED = {
    "skerry.torch._transformer_conv": {"TransformerConv": "skerry.torch.TransformerConv"},
    "skerry.torch._graphs.layer": {
        "_blank": "copyreg.__newobj__",
        "_Glorot": "skerry.torch._graphs.linear.Linear",
        "_LazyGlorot": "skerry.torch._graphs.linear.LazyLinear",
    },
    "skerry.minkowski._site_layers": {
        **{f"MinkowskiBroadcast{k}": f"{_ME}Broadcast.MinkowskiBroadcast{k}" for k in _BROADCASTS},
        **{f"Minkowski{k}": f"{_ME}{k}.Minkowski{k}" for k in _OTHERS},
    },
}


def _find(old: str, name: str) -> Any:
    if name not in _MOVED[old]:
        raise AttributeError(f"module '{old}' has no attribute '{name}'")
    module, _, own = _MOVED[old][name].rpartition(".")
    return getattr(importlib.import_module(module), own)


def add_moved_names() -> None:
    """`skerry.torch` calls this once it has loaded, and so before pickle looks for any of them."""
    for old in _MOVED:
        module = sys.modules.setdefault(old, ModuleType(old))
        vars(module)["__getattr__"] = functools.partial(_find, old)


def upgrade_keyed(state: dict[str, Any]) -> dict[str, Any]:
    """An entry of spconv's `indice_dict` had the rulebook in place of its sites and window."""
    from skerry.spconv.pytorch._sliding import Sliding
    from skerry.torch._drop_in import SiteSet, to_torch

    if book := state.pop("book", None):
        own = map(list, (book.kernel_size, book.in_shape, book.out_shape))
        kernel, state["in_shape"], state["out_shape"] = state.pop("stated") or own
        dilation, is_subm = state.pop("dilation"), state.pop("is_subm")
        state["window"] = Sliding(kernel, [], [], dilation, [], is_subm, False)
        state["sites"] = SiteSet(to_torch(book.in_coords))
        state["sites"].cached("window", lambda: book)
    return state


def upgrade_gcn(layer: Any) -> None:
    """Its cache was `_first_graph`."""
    state = vars(layer)
    first = state.pop("_first_graph", None)
    state.setdefault("_cached_adj_t", None)
    state.setdefault("_cached_edge_index", first and (layer._as_given(first[0]), first[1]))

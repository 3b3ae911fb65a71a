"""Many tables of embedding bags, as recommenders have."""

import functools
import itertools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Proxy

import skerry as sk
from skerry.torch._bridge import (
    check_tensors,
    is_plain_call,
    is_recorded,
    placed_like,
    plain,
    to_torch,
    untraced,
)
from skerry.torch._embedding import CODING_BYTES, REAL_DTYPES, EmbeddingBag, bag, unnest
from skerry.torch._features import is_watched
from skerry.torch._huge_pages import prefer_huge_pages
from skerry.torch._modules import call_as_leaf

Shape = tuple[int, int]


def _new_table(shape: Shape, dtype: torch.dtype | None, device: Any) -> Tensor:
    """Huge pages cost nothing if they are asked for before the first write."""
    return prefer_huge_pages(torch.empty(shape, dtype=dtype, device=device))


class _ByteBags(nn.Module):
    """Each row of `weight` is its codes, a float32 scale and a float32 offset."""

    weight: Tensor

    def __init__(self, height: int, width: int, mode: str, device: Any) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim, self.mode = height, width, mode
        shape = (height, width + CODING_BYTES)
        self.register_buffer("weight", _new_table(shape, torch.uint8, device).zero_())

    def fill(self, name: str, values: Tensor) -> None:
        # In slabs, so that a large table is never there twice in float32.
        for slab, codes in zip(
            torch.split(values, 1 << 16), torch.split(self.weight, 1 << 16), strict=True
        ):
            low, high = slab.float().aminmax(dim=1, keepdim=True)
            scale = (high - low) / 255
            if not scale.isfinite().all():
                raise ValueError(f"quantized: the table {name!r} has values that are not finite")
            codes[:, :-CODING_BYTES] = ((slab - low) / scale.where(scale > 0, 1)).round_()
            codes[:, -CODING_BYTES:] = torch.cat([scale, low], 1).view(torch.uint8)

    def forward(self, ids: Tensor, offsets: Tensor | None, shares: Tensor | None) -> Tensor:
        has_offsets, shares = offsets is not None, None if shares is None else shares.detach()
        out: Tensor = bag(
            self.weight, ids, offsets, shares, self.mode, has_offsets, None, False, False
        )
        return out


class EmbeddingBagCollection(nn.Module):
    """Looks up a bag in each of many tables, and joins the results side by side.

    `tables` has each one's (rows, width), by name or by position. Their gradients are sparse.
    `dtype` may be a half or, for serving, `torch.uint8`: see `quantized`.
    """

    def __init__(
        self,
        tables: Mapping[str, Shape] | Sequence[Shape],
        mode: str = "sum",
        *,
        sparse: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if mode not in ("sum", "mean"):
            raise ValueError(f"EmbeddingBagCollection: mode must be 'sum' or 'mean', got {mode!r}")
        if not tables:
            raise ValueError("EmbeddingBagCollection: tables is empty")
        self.mode = mode
        self.optimizer: torch.optim.Optimizer | None = None
        self.embedding_bags: Any = nn.ModuleDict()
        options: Any = {"mode": mode, "sparse": sparse, "include_last_offset": True}
        for name, (rows, width) in (
            tables.items() if isinstance(tables, Mapping) else enumerate(tables)
        ):
            if dtype == torch.uint8:
                self.embedding_bags[str(name)] = _ByteBags(rows, width, mode, device)
            else:
                weight = _new_table((rows, width), dtype, device).normal_()
                self.embedding_bags[str(name)] = EmbeddingBag(
                    rows, width, _weight=weight, **options
                )

    def forward(
        self, ids: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Any:
        """[batch, the sum of the widths].

        `ids` is [tables, batch, bag]. Or, as for FBGEMM, it lists all bags of the first table, then
        of the next, and `offsets` has the start of each and the end of the last. A jagged tensor
        may hold both.
        """
        shares = per_sample_weights
        if isinstance(ids, Proxy):
            return call_as_leaf(self, ids, ids, offsets, shares)
        check_tensors("EmbeddingBagCollection", ids=ids)
        if ids.is_nested:
            ids, offsets, shares = unnest("EmbeddingBagCollection", ids, offsets, shares)
        if is_recorded():
            inputs = self._by_table(ids, offsets, shares)
        else:
            inputs = self._prepare(ids, offsets, shares)
        out = self._joined_result(inputs) if self._only_looks_up(ids, shares) else None
        pooled, end = [], 0
        for (name, table), given in zip(self.embedding_bags.items(), inputs, strict=True):
            try:
                if out is None:
                    pooled.append(table(*given))
                else:
                    start, end = end, end + table.embedding_dim
                    _look_up(table, out[:, start:end], *given)
            except IndexError as error:
                raise IndexError(f"EmbeddingBagCollection: table {name!r}: {error}") from None
        return torch.cat(pooled, 1) if out is None else to_torch(out)

    def _only_looks_up(self, ids: Tensor, shares: Tensor | None) -> bool:
        """Then each table may write its own columns of the result, which saves a copy."""
        if torch.is_grad_enabled() or not is_plain_call(ids, *([] if shares is None else [shares])):
            return False
        tables = [*self.embedding_bags.values()]
        if not all(map(_is_unaltered, tables)):
            return False
        kinds = {(table.weight.dtype, table.weight.device) for table in tables}
        return len(kinds) == 1 and is_plain_call(*(table.weight for table in tables))

    def _joined_result(self, inputs: list[Any]) -> sk.Tensor:
        tables = [*self.embedding_bags.values()]
        weight, (own_ids, offsets, _) = tables[0].weight, inputs[0]
        batch = len(own_ids) if offsets is None else len(offsets) - 1
        dtype = torch.float32 if weight.dtype == torch.uint8 else weight.dtype
        with placed_like(weight):
            width = sum(table.embedding_dim for table in tables)
            return sk.empty((batch, width), dtype, str(weight.device))

    @untraced
    def _prepare(self, ids: Tensor, offsets: Tensor | None, shares: Tensor | None) -> list[Any]:
        self._attach_optimizer()
        return self._by_table(ids, offsets, shares)

    def _by_table(self, ids: Tensor, offsets: Tensor | None, shares: Tensor | None) -> list[Any]:
        count = len(self.embedding_bags)
        if shares is not None and shares.shape != ids.shape:
            raise ValueError(
                f"EmbeddingBagCollection: per_sample_weights must have the shape of ids, "
                f"{list(ids.shape)}, got {list(shares.shape)}"
            )
        if offsets is None:
            if ids.ndim != 3 or ids.shape[0] != count:
                raise ValueError(
                    f"EmbeddingBagCollection: without offsets, ids must be [{count}, batch, bag], "
                    f"got {list(ids.shape)}"
                )
            return list(
                zip(ids, [None] * count, [None] * count if shares is None else shares, strict=True)
            )
        bags = offsets.numel() - 1
        if ids.ndim != 1 or offsets.ndim != 1 or bags < 0 or bags % count:
            raise ValueError(
                f"EmbeddingBagCollection: ids must have 1 axis, and offsets {count} x batch + 1 "
                f"entries, got shapes {list(ids.shape)} and {list(offsets.shape)}"
            )
        batch, steps = bags // count, functools.partial(torch.arange, device=offsets.device)
        if is_recorded() or batch == 0:  # A view's sizes would become constants, or be refused.
            starts = offsets[steps(count)[:, None] * batch + steps(batch + 1)]
            bounds = offsets[steps(count + 1) * batch].tolist()
        else:
            starts, bounds = offsets.unfold(0, batch + 1, batch), offsets[::batch].tolist()
        lengths = [end - start for start, end in itertools.pairwise(bounds)]
        if not is_recorded() and (bounds[0] != 0 or bounds[-1] != len(ids) or min(lengths) < 0):
            raise IndexError(
                f"EmbeddingBagCollection: offsets must rise from 0 to the {len(ids)} ids, but the "
                f"tables start and end at {bounds}"
            )
        own_shares = [None] * count if shares is None else torch.split(shares, lengths)
        return list(zip(torch.split(ids, lengths), starts - starts[:, :1], own_shares, strict=True))

    def step_in_backward(self, optimizer: torch.optim.Optimizer | None) -> None:
        """Has the backward pass step each table as soon as its gradient is there, and drop that.

        `optimizer` has only this module's parameters. Schedule it and save it as usual, but do not
        call its `step`. None goes back to keeping the gradients.
        """
        own = set(self.parameters())
        if optimizer and any(
            p not in own for group in optimizer.param_groups for p in group["params"]
        ):
            raise ValueError("step_in_backward: the optimizer has parameters that are not tables")
        self.optimizer = optimizer
        self.zero_grad()

    def _attach_optimizer(self) -> None:
        """On each call, since a copy of a parameter loses its hooks."""
        for group in self.optimizer.param_groups if self.optimizer else ():
            for table in group["params"]:
                hooks = (table._post_accumulate_grad_hooks or {}).values()
                if table.requires_grad and all(
                    getattr(h, "func", None) is not _step for h in hooks
                ):
                    table.register_post_accumulate_grad_hook(
                        functools.partial(_step, weakref.ref(self))
                    )

    def quantized(self) -> "EmbeddingBagCollection":
        """A copy for serving, whose rows are 8-bit with a scale and an offset. It gives float32."""
        tables = self.embedding_bags
        shapes = {
            name: (table.num_embeddings, table.embedding_dim) for name, table in tables.items()
        }
        first = next(iter(tables.values())).weight
        if first.dtype == torch.uint8:
            return self
        copy = EmbeddingBagCollection(shapes, self.mode, device=first.device, dtype=torch.uint8)
        for name, table in tables.items():
            copy.embedding_bags[name].fill(name, table.weight.detach())
        return copy


def _is_unaltered(table: Any) -> bool:
    if type(table) is EmbeddingBag:
        has_options = table.max_norm is not None or table.padding_idx is not None
        is_usual = table.mode != "max" and table.include_last_offset and not has_options
        return is_usual and table.weight.dtype in REAL_DTYPES and not is_watched(table)
    return type(table) is _ByteBags and not is_watched(table)


def _look_up(
    table: Any, out: sk.Tensor, ids: Tensor, offsets: Tensor | None, shares: Tensor | None
) -> None:
    with placed_like(table.weight):
        sk.embedding_bag(
            ids,
            plain(table.weight),
            offsets,
            mode=table.mode,
            per_sample_weights=plain(shares),
            include_last_offset=offsets is not None,
            out=out,
        )


def _step(owner: "weakref.ref[EmbeddingBagCollection]", table: Tensor) -> None:
    optimizer = getattr(owner(), "optimizer", None)
    if optimizer and any(p is table for group in optimizer.param_groups for p in group["params"]):
        try:
            optimizer.step()
        finally:
            table.grad = None

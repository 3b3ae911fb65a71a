"""The hierarchical softmax as a module that owns its tree."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import Proxy

import skerry as sk
from skerry.torch import _hsigmoid as ops
from skerry.torch._bridge import check_tensors, is_recorded, placed_like, to_torch
from skerry.torch._handle import handle_of
from skerry.torch._internals import has_pre_hooks, is_in_torch_func
from skerry.torch._modules import call_as_leaf


class _Nodes(torch.nn.Embedding):
    """An embedding, since DistributedDataParallel expects sparse gradients of no other module.

    It has a class of its own, or `quantize_dynamic` would swap it for one without a weight.
    """


class HSigmoidLoss(torch.nn.Module):
    """A softmax over `num_classes` that costs one path of a binary tree for each sample.

    `tree` is a `ClassTree`, such as `ClassTree.huffman(counts)`; the default is the balanced one.
    It moves with the module, and is saved in its state_dict.
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        bias: bool = True,
        sparse: bool = False,
        tree: sk.ClassTree | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if tree is None:
            tree = sk.ClassTree.balanced(num_classes)
        self.in_features, self.num_classes = in_features, num_classes
        table = torch.empty(num_classes - 1, in_features, device=device, dtype=dtype)
        self.nodes = _Nodes(*table.shape, sparse=sparse, _weight=table)  # type: ignore[misc]
        self.register_parameter("bias", None)
        if bias:
            self.bias: Tensor | None = torch.nn.Parameter(table.new_empty(num_classes - 1, 1))
        self._set_tree(tree)
        self.reset_parameters()

    @property
    def weight(self) -> Tensor:
        """[num_classes - 1, in_features]: a row for each node."""
        if has_pre_hooks(self.nodes):  # Pruning works the weight out in such a hook.
            self.nodes(next(self.nodes.parameters()).new_empty(0, dtype=torch.int64))
        return self.nodes.weight

    def reset_parameters(self) -> None:
        bound = max(self.in_features, 1) ** -0.5
        torch.nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, label: Tensor) -> Any:
        """[samples, 1]: minus the log-probability of each label."""
        if isinstance(x, Proxy):
            return call_as_leaf(self, x, x, label)
        check_tensors("HSigmoidLoss", x=x, label=label)
        if x.is_nested or x.layout != torch.strided:
            raise TypeError("HSigmoidLoss: x must be dense, and is nested or sparse")
        if is_recorded():  # A handle would mean nothing to another process.
            table, code = (part.index_select(0, label.flatten()) for part in self._all_paths())
        else:
            table, code = ops.tree_paths(label, self._handle(ops.DEPTH))
        if is_recorded() or is_in_torch_func():
            return ops.composed_loss(x, self.weight, self.bias, table, code)
        return ops.hsigmoid_loss(
            x, None, self.num_classes, self.weight, self.bias, table, code, self.nodes.sparse
        )

    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def _all_paths(self) -> tuple[Tensor, Tensor]:
        table, code = self.tree.paths(sk.asarray(np.arange(self.num_classes), self.tree.device))
        return to_torch(table), to_torch(code)

    @torch.no_grad()
    def log_prob(self, x: Tensor) -> Tensor:
        """[samples, num_classes]: the log-probability of every class, without a gradient."""
        check_tensors("HSigmoidLoss.log_prob", x=x)
        x = ops.autocast_like(weight := self.weight, x)
        result: Tensor = ops.log_prob(x, self._handle(ops.CLASSES), weight, self.bias)
        return result

    @torch.no_grad()
    def top_k(self, x: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """(log_probs, classes) of exactly the k likeliest classes, without a gradient."""
        check_tensors("HSigmoidLoss.top_k", x=x)
        x = ops.autocast_like(weight := self.weight, x)
        log_probs, classes = ops.top_k(x, self._handle(ops.CLASSES), k, weight, self.bias)
        return log_probs, classes

    # The tree is no buffer, which DistributedDataParallel would broadcast again on every step.

    def get_extra_state(self) -> Tensor:
        return to_torch(self.tree.children).clone()

    def set_extra_state(self, state: Tensor) -> None:
        self._set_tree(sk.ClassTree.from_children(state.cpu()))

    def extra_repr(self) -> str:
        return f"num_classes={self.num_classes}, bias={self.bias is not None}"

    def __getstate__(self) -> dict[str, Any]:
        # On the CPU, so that `map_location` decides where the tree goes, as it does for the weight.
        return {**super().__getstate__(), "tree": self.tree.to("cpu")}  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._set_tree(self.tree)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "HSigmoidLoss":
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._set_tree(self.tree)
        return self

    def _handle(self, size: int) -> Tensor:
        return handle_of("HSigmoidLoss", "tree", self.tree, sk.ClassTree, size)

    def _set_tree(self, tree: sk.ClassTree) -> None:
        if not isinstance(tree, sk.ClassTree):
            raise TypeError(f"HSigmoidLoss: tree must be a ClassTree, got {type(tree).__name__}")
        if tree.num_classes != self.num_classes:
            raise ValueError(
                f"HSigmoidLoss: tree must have {self.num_classes} classes, got {tree.num_classes}"
            )
        stored = next(self.nodes.parameters())
        with placed_like(stored):
            self.tree = tree.to(str(stored.device) if stored.is_cuda else "cpu")

"""Skerry's attention in Hugging Face Transformers.

Call `register()`, and load a model with `attn_implementation="skerry"`.
"""

import functools
from collections.abc import Callable

from transformers import AttentionInterface, AttentionMaskInterface

import skerry as sk
from skerry.transformers._attention import attend
from skerry.transformers._masks import make_mask

__all__ = ["register"]


def register(
    name: str = "skerry", pattern: sk.Pattern | Callable[[int], sk.Pattern] | None = None
) -> None:
    """Makes `attn_implementation=name` run a model's attention on `sparse_attention`.

    `pattern` takes the place of the model's own causal or sliding mask; padding still applies. It
    says what each position attends to, and shorter inputs use its first rows and columns. A
    function is given the number of tokens so far.
    """
    if not (pattern is None or isinstance(pattern, sk.Pattern) or callable(pattern)):
        raise TypeError(
            f"register: pattern must be a Pattern or a function, got {type(pattern).__name__}"
        )
    AttentionInterface.register(name, attend)
    AttentionMaskInterface.register(name, functools.partial(make_mask, pattern))

"""Skerry's attention in Hugging Face Transformers.

Call `register()`, and load a model with `attn_implementation="skerry"`.
"""

import functools
from collections.abc import Callable

from transformers import AttentionInterface, AttentionMaskInterface

import skerry as sk
from skerry.transformers._attention import attend
from skerry.transformers._masks import make_mask
from skerry.transformers._models import install_checks

__all__ = ["register"]

# Transformers and its models take a name with one of these in it for one of their own.
_TAKEN = ("eager", "sdpa", "flash", "flex_attention")


def register(
    name: str = "skerry", pattern: sk.Pattern | Callable[[int], sk.Pattern] | None = None
) -> None:
    """Makes `attn_implementation=name` run a model's attention on `sparse_attention`.

    The model gives the result of "eager", or is refused when it is made.

    `pattern` takes the place of the model's own causal or sliding band; the rest of its mask still
    applies. It says what each position of a document attends to, and shorter ones use its first
    rows and columns. A function is given the number of the document's tokens so far.
    """
    if not (pattern is None or isinstance(pattern, sk.Pattern) or callable(pattern)):
        raise TypeError(
            f"register: pattern must be a Pattern or a function, got {type(pattern).__name__}"
        )
    if any(word in name for word in _TAKEN):
        raise ValueError(f"register: name must contain none of {', '.join(_TAKEN)}, got {name!r}")
    install_checks()
    AttentionInterface.register(name, functools.partial(attend, pattern))
    AttentionMaskInterface.register(name, functools.partial(make_mask, pattern))

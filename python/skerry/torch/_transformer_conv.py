"""Where pickles of format 1 look for `TransformerConv`."""

from skerry.torch._graphs.transformer import TransformerConv

__all__ = ["TransformerConv"]

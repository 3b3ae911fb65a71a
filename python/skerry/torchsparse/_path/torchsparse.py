"""Replaces itself with `skerry.torchsparse`."""

from skerry.torchsparse._release import ALIASES

ALIASES.alias(__name__)
ALIASES.install()

"""Replaces itself with `skerry.torchsparse`."""

from skerry.torchsparse._release import ALIASES, install_names

ALIASES.alias(__name__)
install_names()

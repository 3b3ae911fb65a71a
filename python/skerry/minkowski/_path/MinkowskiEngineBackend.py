"""Replaces itself with `skerry.minkowski._backend`."""

from skerry.minkowski._install import ALIASES, install

ALIASES.alias(__name__)
install()

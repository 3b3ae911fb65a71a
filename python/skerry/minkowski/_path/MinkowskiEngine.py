"""Replaces itself with `skerry.minkowski`."""

from skerry.minkowski._install import ALIASES, install

ALIASES.alias(__name__)
install()

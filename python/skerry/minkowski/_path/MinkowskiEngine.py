"""Replaces itself with `skerry.minkowski`."""

from skerry.minkowski._install import ALIASES

ALIASES.alias(__name__)
ALIASES.install()

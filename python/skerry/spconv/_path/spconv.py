"""Replaces itself with `skerry.spconv`."""

from skerry.spconv._install import ALIASES

ALIASES.alias(__name__)
ALIASES.install()

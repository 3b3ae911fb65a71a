"""Replaces itself with the part of cumm that `skerry.spconv` has."""

from skerry.spconv._install import ALIASES

ALIASES.alias(__name__)
ALIASES.install()

"""Runs a Python program with Skerry in place of MinkowskiEngine, also in its child processes."""

import sys

from skerry.minkowski._install import ALIASES

USAGE = "usage: python -m skerry.minkowski (script.py | -m module) [argument ...]"

if __name__ == "__main__":
    ALIASES.run(sys.argv[1:], f"{USAGE}\n\n{__doc__}")

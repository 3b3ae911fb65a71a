"""Runs a Python program with Skerry in place of spconv, also in the processes that it starts."""

import sys

from skerry.spconv._install import ALIASES

USAGE = "usage: python -m skerry.spconv (script.py | -m module) [argument ...]"


def main() -> None:
    ALIASES.run(sys.argv[1:], f"{USAGE}\n\n{__doc__}")


if __name__ == "__main__":
    main()

"""Makes the names `spconv` and `cumm` import this package."""

from pathlib import Path

from skerry._aliases import Aliases

ALIASES = Aliases(
    {"spconv": "skerry.spconv", "cumm": "skerry.spconv._cumm"}, Path(__file__).with_name("_path")
)


def install() -> None:
    """From now on `import spconv` gives Skerry's, here and in `multiprocessing`'s children.

    That holds whether or not spconv is installed. Call this before anything imports it.
    """
    ALIASES.install()

"""Makes the name `MinkowskiEngine` import this package."""

from pathlib import Path

from skerry._aliases import Aliases

ALIASES = Aliases({"MinkowskiEngine": "skerry.minkowski"}, Path(__file__).with_name("_path"))


def install() -> None:
    """From now on `import MinkowskiEngine` gives Skerry's, also in `multiprocessing`'s children.

    Call this before anything imports it.
    """
    ALIASES.install()

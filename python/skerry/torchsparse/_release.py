"""Which TorchSparse the user's code was written for, and making that name import this package."""

import os
from pathlib import Path

from skerry._aliases import Aliases

ALIASES = Aliases({"torchsparse": "skerry.torchsparse"}, Path(__file__).with_name("_path"))

# In the environment, so that child processes have it too.
VARIABLE = "SKERRY_TORCHSPARSE_VERSION"
RELEASES = ("1.4", "2.0", "2.1")


def _checked(version: object) -> str:
    known = ".".join(str(version).split(".")[:2])
    if known not in RELEASES:
        raise ValueError(
            f"skerry.torchsparse: say which TorchSparse the code was written for, one of "
            f"{', '.join(RELEASES)}, with install(version), set_version(version), --version or "
            f"{VARIABLE}; got {version!r}. The batch index is the last column up to 2.0, and the "
            "first from 2.1"
        )
    return known


def release() -> str:
    return _checked(os.environ.get(VARIABLE))


def is_batch_last() -> bool:
    return release() != "2.1"


def set_version(version: str) -> None:
    """Chooses the rules of TorchSparse '1.4', '2.0' or '2.1', here and in child processes."""
    os.environ[VARIABLE] = _checked(version)


def install(version: str | None = None) -> None:
    """From now on `import torchsparse` gives Skerry's, here and in `multiprocessing`'s children.

    Call this before anything imports it. `version` is needed, unless it has been set already.
    """
    set_version(release() if version is None else version)
    install_names()


def install_names() -> None:
    ALIASES.install()
    add_module_names()


def add_module_names() -> None:
    # The module's first import would take the place of the function of its name.
    ALIASES.alias("torchsparse.utils.to_dense")

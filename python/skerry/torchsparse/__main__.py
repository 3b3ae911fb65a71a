"""Runs a Python program with Skerry in place of TorchSparse, also in its child processes."""

import sys

from skerry.torchsparse._release import ALIASES, RELEASES, install

USAGE = (
    f"usage: python -m skerry.torchsparse --version {{{','.join(RELEASES)}}} "
    "(script.py | -m module) [argument ...]"
)


def main() -> None:
    arguments, version = sys.argv[1:], None
    if arguments and arguments[0].startswith("--version="):
        version = arguments.pop(0).partition("=")[2]
    elif arguments[:1] == ["--version"] and len(arguments) > 1:
        _, version, *arguments = arguments
    if arguments and arguments[0] not in ("-h", "--help"):
        try:
            install(version)
        except ValueError as error:
            sys.exit(f"{USAGE}\n{error}")
    ALIASES.run(arguments, f"{USAGE}\n\n{__doc__}")


if __name__ == "__main__":
    main()

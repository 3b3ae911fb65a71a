"""`skerry exec`: runs a Python program on all the drop-ins."""

import os
import re
import sys
from typing import NoReturn

from skerry import _drop_ins

PURPOSE = "run a Python program, unedited, on the drop-ins"
_USAGE = "usage: skerry exec [--only NAME,...] (script.py | -m module) [argument ...]"
_HELP = f"""{_USAGE}

Runs a Python program, and the processes that it starts, with Skerry in place of other libraries.
The arguments are those of `python`.

  --only NAME,...  some of: {", ".join(_drop_ins.DROP_INS)}"""


def _refuse(reason: str) -> NoReturn:
    print(f"{_USAGE}\nskerry exec: {reason}", file=sys.stderr)
    sys.exit(2)


def _own_flags() -> list[str]:
    """Those of `python FLAGS -m skerry`. A launcher script's flags are not the user's."""
    before = sys.orig_argv[1 : 1 - len(sys.argv)]
    return before[:-2] if before[-2:] == ["-m", "skerry"] else []


def _check_flags(arguments: list[str]) -> None:
    remaining = iter(arguments)
    for argument in remaining:
        flags = re.match(r"-([a-zA-Z]*?)([cmWX]|$)(.*)", argument, re.DOTALL)
        if not flags or argument == "-":
            return
        if set(flags[1]) & set("EIS"):
            _refuse(f"with {argument}, Python would start without the drop-ins")
        if flags[2] in ("c", "m"):
            return
        if flags[2] and not flags[3]:
            next(remaining, None)


def run(arguments: list[str]) -> NoReturn:
    only = None
    if arguments and arguments[0].startswith("--only="):
        only, arguments = arguments[0].partition("=")[2], arguments[1:]
    elif arguments[:1] == ["--only"]:
        only, arguments = "".join(arguments[1:2]), arguments[2:]
    if arguments[:1] in (["-h"], ["--help"]):
        print(_HELP)
        sys.exit(0)
    if not arguments:
        _refuse("name a script or a module")
    try:
        names = _drop_ins.chosen(None if only is None else only.split(","))
    except ValueError as error:
        _refuse(str(error).replace("install: ", "--", 1))
    arguments = [*_own_flags(), *arguments]
    _check_flags(arguments)
    _drop_ins.pass_on(names)
    # A fresh interpreter gives the program exactly what `python script.py` would.
    os.execv(sys.executable, [sys.executable, *arguments])

"""Which line of the user's code is at work."""

import dis
import inspect
import linecache
import logging
import pathlib
from collections.abc import Iterator
from types import FrameType, ModuleType

import torch

import skerry


def _folders(*packages: ModuleType) -> tuple[str, ...]:
    return tuple(f"{pathlib.Path(str(package.__file__)).parent}/" for package in packages)


_LIBRARIES = _folders(torch, skerry)
_TRUSTED = _folders(skerry, logging)
_ONLY_PREPARE = ("LOAD_", "PUSH_", "BUILD_", "FORMAT_", "CONVERT_", "BINARY_", "PRECALL", "CALL")
_DO_NOTHING = ("EXTENDED_ARG", "NOP", "NOT_TAKEN", "TO_BOOL", "KW_NAMES", "POP_TOP")


def users_frame() -> FrameType:
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return frame


def users_line() -> str:
    frame = users_frame()
    code = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}{code and f' ({code})'}"


def is_trusted(frame: FrameType) -> bool:
    """Whether the code there is known to give the same network for any size."""
    return frame.f_code.co_filename.startswith(_TRUSTED)


def only_asserts(frame: FrameType) -> bool:
    """Whether the condition that the frame is evaluating chooses between going on and raising."""
    code = [step for step in dis.get_instructions(frame.f_code) if step.opname not in _DO_NOTHING]

    def from_offset(offset: int) -> Iterator[dis.Instruction]:
        return (step for step in code if step.offset >= offset)

    def raises(offset: int) -> bool:
        end = next(s for s in from_offset(offset) if not s.opname.startswith(_ONLY_PREPARE))
        return raises(end.argval) if end.opname == "JUMP_FORWARD" else end.opname == "RAISE_VARARGS"

    jump = next(from_offset(frame.f_lasti + 1), None)
    if jump is None or not jump.opname.startswith("POP_JUMP"):
        return False
    return raises(jump.offset + 1) or raises(jump.argval)

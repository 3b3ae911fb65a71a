"""What the code of a model's classes does with its attention implementation."""

import ast
import contextlib
import functools
import inspect
import textwrap
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

from torch import nn
from transformers import AttentionInterface, PreTrainedModel

_SETTING = "_attn_implementation"


def _methods(kind: type) -> Iterator[FunctionType]:
    for base in kind.__mro__:
        if base not in PreTrainedModel.__mro__:
            members = (getattr(member, "__func__", member) for member in vars(base).values())
            yield from (inspect.unwrap(member) for member in members if inspect.isfunction(member))


def _words(code: CodeType) -> Iterator[str]:
    """The names and strings in `code`, and in the functions and comprehensions within it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
        for part in constant if isinstance(constant, tuple | frozenset) else [constant]:
            if isinstance(part, str):
                yield part


def _used(function: FunctionType) -> dict[str, Any]:
    """What `function` takes from its module, and from the functions around it."""
    scope = function.__globals__
    used = {word: scope[word] for word in _words(function.__code__) if word in scope}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has no value yet.
            used[name] = cell.cell_contents
    return used


def _lookups(function: FunctionType) -> set[str]:
    """The names by which `function` reaches the registered attention functions."""
    names = {name for name, x in _used(function).items() if isinstance(x, AttentionInterface)}
    return names | {"ALL_ATTENTION_FUNCTIONS"} & set(function.__code__.co_names)


def _reachable(kind: type) -> list[FunctionType]:
    """The code of a class, its layers and their helpers. Models within it answer for themselves."""
    found, waiting = [], list(_methods(kind))
    seen: set[Any] = {kind}
    while waiting:
        found.append(function := waiting.pop())
        for value in _used(function).values():
            if inspect.isfunction(value) and value.__module__ == function.__module__:
                more = [inspect.unwrap(value)]
            elif inspect.isclass(value) and issubclass(value, nn.Module):
                more = [] if issubclass(value, PreTrainedModel) else [*_methods(value)]
            else:
                continue
            if value not in seen:
                seen.add(value)
                waiting += more
    return found


@functools.cache
def calls_attention(kind: type) -> bool:
    """Whether a layer of this class hands its attention to the function that the config names."""
    return any(
        _lookups(function)
        for method in _methods(kind)
        for function in [method, *filter(inspect.isfunction, _used(method).values())]
    )


@functools.cache
def eager_function(kind: type) -> Callable[..., Any] | None:
    """For layers that choose between their own function and `ALL_ATTENTION_FUNCTIONS[name]`."""
    for method in filter(_lookups, _methods(kind)):
        for value in filter(inspect.isfunction, _used(method).values()):
            names = list(inspect.signature(value).parameters)
            if [name[0] for name in names[1:4]] == ["q", "k", "v"]:
                return value
    return None


def _mentions(node: ast.AST, names: set[str]) -> bool:
    return any(
        getattr(part, field, None) in names
        for part in ast.walk(node)
        for field in ("id", "attr", "value")
        if isinstance(getattr(part, field, None), str)
    )


def _changes_nothing(statement: ast.AST) -> bool:
    """A message, an error, or the choice of another implementation by name."""
    if isinstance(statement, ast.If):
        return all(map(_changes_nothing, statement.body + statement.orelse))
    if isinstance(statement, ast.Raise):
        return True
    if isinstance(statement, ast.Assign):
        return isinstance(getattr(statement.value, "value", None), str)
    return isinstance(statement, ast.Expr) and _mentions(statement, {"logger", "warnings"})


def _is_eager_apart(function: FunctionType) -> bool:
    """Whether `function` does more under "eager" than to call its own attention."""
    try:
        nodes: list[Any] = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    except (OSError, SyntaxError):  # Typed at a prompt: all that is known is what it names.
        return not _lookups(function)
    lookups = _lookups(function)
    interfaces = set(lookups)
    tests: list[Any] = [
        node for node in nodes if isinstance(node, ast.Compare) and _mentions(node, {"eager"})
    ]
    for node in nodes:  # Follows the variables that hold a test's result or the attention function.
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            if node.value in tests and name.isidentifier():
                tests.remove(node.value)
                tests += [
                    n for n in nodes if getattr(n, "id", 0) == name and n.lineno > node.lineno
                ]
            elif _mentions(node.value, lookups):
                interfaces.add(name)
    harmless = {
        part
        for node in nodes
        if isinstance(node, ast.If | ast.IfExp)
        and (_mentions(node, interfaces) or _changes_nothing(node))
        for part in ast.walk(node.test)
    }
    return not harmless.issuperset(tests)


@functools.cache
def obstacle(kind: type, name: str) -> str | None:
    """Why a model of this class would not take `eager`'s steps under `name`."""
    for function in _reachable(kind):
        words = set(_words(function.__code__))
        if _SETTING not in words:
            continue
        for table_name, table in _used(function).items():
            if isinstance(table, dict) and "eager" in table and name not in table:
                return f"{function.__qualname__} takes its layers from {table_name}, by name"
        if "eager" in words and _is_eager_apart(function):
            return f"{function.__qualname__} takes other steps under 'eager' than under other names"
    return None

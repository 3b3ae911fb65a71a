"""Prints docs/api.md, from the signatures and docstrings of the installed package."""

import ast
import builtins
import functools
import importlib
from collections.abc import Iterator
from pathlib import Path

MODULES = (
    "skerry",
    "skerry.linalg",
    "skerry.scans",
    "skerry.recordings",
    "skerry.onnx",
    "skerry.torch",
    "skerry.torch.distributed",
    "skerry.transformers",
)

INTRODUCTION = """\
# API reference

`make format` writes this page from the package's docstrings; `help()` has them in full.
Each op of `skerry` has a C++ twin, which takes a `Context` first and its options in a
struct. [The headers](../include/skerry) are the C++ reference."""

Definition = ast.FunctionDef | ast.ClassDef


@functools.cache
def definitions(module: str) -> list[Definition]:
    path = Path(str(importlib.import_module(module).__file__))
    source = path if path.suffix == ".py" else path.with_name("_core.pyi")
    return [node for node in ast.parse(source.read_text()).body if isinstance(node, Definition)]


def summary(node: Definition) -> str:
    return " ".join((ast.get_docstring(node) or "").split("\n\n")[0].split())


def signature(name: str, function: ast.FunctionDef) -> str:
    if "property" in map(ast.unparse, function.decorator_list):
        return f"`{name}`"
    for argument in ast.walk(function.args):
        # Only that annotation tells two overloads apart.
        if isinstance(argument, ast.arg) and not ast.unparse(argument).endswith(": SelectedRows"):
            argument.annotation = None
    arguments = ast.unparse(function.args).removeprefix("self").removeprefix(", ")
    return f"`{name}({arguments.removeprefix('/').removeprefix(', ')})`"


def entry(title: str, node: Definition) -> str:
    return f"- {title} {summary(node)}".rstrip()


def describe_class(node: ast.ClassDef) -> Iterator[str]:
    methods = {
        method.name: method
        for method in reversed(node.body)  # A property's getter comes before its setter.
        if isinstance(method, ast.FunctionDef)
    }
    constructor = methods.get("__init__")
    yield entry(signature(node.name, constructor) if constructor else f"`{node.name}`", node)
    public = [methods[name] for name in sorted(methods) if not name.startswith("_")]
    if plain := [signature(method.name, method) for method in public if not summary(method)]:
        yield f"    - {', '.join(plain)}"
    for method in filter(summary, public):
        yield "    " + entry(signature(method.name, method), method)


def describe(module_name: str) -> Iterator[str]:
    module = importlib.import_module(module_name)
    yield f"\n## `{module_name}`\n"
    values = []
    # `sum` and its like are left out of `__all__`, so that `import *` hides no built-in.
    shadows = {name for name in vars(builtins) if name[0] != "_" and hasattr(module, name)}
    for name in sorted(shadows.union(module.__all__), key=lambda name: (name.lower(), name)):
        home = getattr(getattr(module, name), "__module__", None) or "skerry._core"
        nodes = [node for node in definitions(home) if node.name == name]
        for node in nodes:
            if isinstance(node, ast.ClassDef):
                yield from describe_class(node)
            else:
                yield entry(signature(name, node), node)
        if not nodes:
            values.append(f"`{name}`")
    if values:
        yield f"\nAlso {', '.join(values)}."


if __name__ == "__main__":
    print(INTRODUCTION)
    for name in MODULES:
        print(*describe(name), sep="\n")

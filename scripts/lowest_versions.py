"""Prints a requirement for the lowest release of each package that pyproject.toml bounds."""

import sys
from pathlib import Path

import tomllib
from packaging.requirements import Requirement
from packaging.version import Version


def lowest_versions(extras: list[str]) -> list[str]:
    """Of the package with those extras. Where they name two bounds, the higher one holds."""
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    lines = [line for extra in extras for line in project["optional-dependencies"][extra]]
    pins: dict[str, str] = {}
    bounds: dict[str, Version] = {}
    for own in map(Requirement, [*project["dependencies"], *lines]):
        least = max((Version(bound.version) for bound in own.specifier), default=None)
        if least is None:
            pins.setdefault(own.name, str(own))
        elif least >= bounds.setdefault(own.name, least):
            bounds[own.name] = least
            pins[own.name] = str(own).replace(str(own.specifier), f"=={least}")
    return [*pins.values()]


if __name__ == "__main__":
    print(*lowest_versions(sys.argv[1:]), sep="\n")

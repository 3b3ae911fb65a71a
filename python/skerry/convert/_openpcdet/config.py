"""Reads a config with OpenPCDet's own code, from whichever folder the command is run in."""

import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from skerry.convert._checkout import find_checkout, working_in


def read_config(path: Path) -> Any:
    checkout = find_checkout(path, "pcdet")
    with working_in(checkout):  # It asks git for its version.
        yaml, reader = map(importlib.import_module, ("yaml", "pcdet.config"))
    own = yaml.safe_load(path.read_bytes())
    if not isinstance(own, dict):
        raise ValueError("it is not a config of OpenPCDet")
    path = path.absolute()
    # OpenPCDet is run in tools/, and its configs name their bases from there.
    folders = [Path.cwd(), *path.parents, checkout / "tools"]
    for base in _bases(own):
        if not (folders := [folder for folder in folders if (folder / base).is_file()]):
            raise ValueError(
                f"its _BASE_CONFIG_, {base}, is not in this folder, in one above the config or in "
                f"{checkout / 'tools'}"
            )
    config = type(reader.cfg)()
    with working_in(folders[0]):
        reader.cfg_from_yaml_file(str(path), config)
    if missing := [key for key in ("CLASS_NAMES", "DATA_CONFIG", "MODEL") if key not in config]:
        raise ValueError(f"it is not the config of a model: it has no {', '.join(missing)}")
    return config


def _bases(config: dict[str, Any]) -> Iterator[str]:
    for key, value in config.items():
        if key == "_BASE_CONFIG_":
            yield value
        elif isinstance(value, dict):
            yield from _bases(value)

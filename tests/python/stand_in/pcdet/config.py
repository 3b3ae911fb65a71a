from pathlib import Path

import yaml


class Settings(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(f"no setting {name}")
        return self[name]


def _settings(value):
    if isinstance(value, list):
        return [*map(_settings, value)]
    if not isinstance(value, dict):
        return value
    base = (
        yaml.safe_load(Path(value["_BASE_CONFIG_"]).read_text()) if "_BASE_CONFIG_" in value else {}
    )
    return Settings({key: _settings(own) for key, own in (base | value).items()})


def cfg_from_yaml_file(path, config):
    config.update(_settings(yaml.safe_load(Path(path).read_text())))


cfg = Settings()

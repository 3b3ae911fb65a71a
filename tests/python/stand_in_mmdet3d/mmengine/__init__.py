"""As much of mmengine's interface as `convert` calls."""

import runpy


class Config(dict):
    __setattr__ = dict.__setitem__

    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]

    @staticmethod
    def fromfile(path):
        return _nested({key: own for key, own in runpy.run_path(path).items() if key[0] != "_"})


def _nested(value):
    if isinstance(value, dict):
        return Config({key: _nested(own) for key, own in value.items()})
    return [_nested(own) for own in value] if isinstance(value, list) else value


def init_default_scope(scope):
    assert scope == "mmdet3d"

import sys
from types import SimpleNamespace


def build(config, **more):
    modules = [own for name, own in sys.modules.items() if name.startswith("mmdet3d.")]
    kind = next(getattr(own, config.type) for own in modules if hasattr(own, config.type))
    return kind(**{key: own for key, own in config.items() if key != "type"}, **more)


MODELS = SimpleNamespace(build=build)

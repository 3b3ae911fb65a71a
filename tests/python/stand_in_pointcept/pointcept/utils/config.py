import runpy


class Config(dict):
    def __getitem__(self, key):
        value = super().__getitem__(key)
        return Config(value) if isinstance(value, dict) else value

    __getattr__ = __getitem__

    @classmethod
    def fromfile(cls, path):
        return cls(runpy.run_path(path))

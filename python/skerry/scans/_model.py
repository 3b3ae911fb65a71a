"""A network by its file, which each worker loads once."""

import dataclasses
import functools
from pathlib import Path

import skerry as sk
from skerry.scans._errors import naming
from skerry.scans._receipt import digest_of, digest_of_files


@dataclasses.dataclass(frozen=True)
class Model:
    path: Path
    device: str | None
    precision: str | None
    digest: str

    @classmethod
    def at(cls, path: Path, device: str | None, precision: str | None) -> "Model":
        with naming(path):
            return cls(path, device, precision, _digest(path, device, precision))

    def load(self) -> sk.Network:
        return _load(self)

    def load_on_cpu(self) -> sk.Network:
        """For a client, which need not have its workers' device."""
        return sk.Network.load(self.path, None, self.precision)


def _digest(path: Path, device: str | None, precision: str | None) -> str:
    return digest_of([digest_of_files([path]), device or "cpu", precision, sk.__version__])


@functools.lru_cache(maxsize=1)
def _load(model: Model) -> sk.Network:
    network = sk.Network.load(model.path, model.device, model.precision)
    if _digest(model.path, model.device, model.precision) != model.digest:
        raise ValueError(
            f"{model.path} has changed since the run began, or a worker has another Skerry"
        )
    return network

"""TorchSparse's tuner."""

__all__ = ["tune"]


def tune(*args: object, **kwargs: object) -> None:
    """Does nothing: Skerry tunes its kernels as they run."""

"""That of the release which the code was written for."""

from skerry.torchsparse._release import release

__version__ = f"{release()}.0"

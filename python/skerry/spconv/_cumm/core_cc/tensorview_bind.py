"""The type of a convolution's `act_type`."""

from typing import ClassVar

_NAMES = ("None_", "ReLU", "Sigmoid", "LeakyReLU")


class Activation:
    """No `enum.Enum`, since cumm's is pickled as an empty object and then its number."""

    None_: ClassVar["Activation"]
    ReLU: ClassVar["Activation"]
    Sigmoid: ClassVar["Activation"]
    LeakyReLU: ClassVar["Activation"]

    def __init__(self, value: int) -> None:
        self.__setstate__(value)

    def __setstate__(self, value: int) -> None:
        self.value, self.name = value, _NAMES[value]

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Activation, (self.value,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Activation) and other.value == self.value

    def __hash__(self) -> int:
        return self.value

    def __repr__(self) -> str:
        return f"Activation.{self.name}"


for _value, _name in enumerate(_NAMES):
    setattr(Activation, _name, Activation(_value))

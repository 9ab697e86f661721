"""The names of dynamic axes, for `onnx.export(dynamic_shapes=...)`."""

from __future__ import annotations

import enum

from rushlight._missing import missing_names as _missing_names


class _Hint(enum.Enum):
    AUTO = enum.auto()
    DYNAMIC = enum.auto()
    STATIC = enum.auto()

    def __call__(self, min: int | None = None, max: int | None = None) -> _Hint:
        return self


class Dim:
    """Axes with one name have one size. ONNX has no place for the bounds, so they are only kept."""

    AUTO, DYNAMIC, STATIC = _Hint.AUTO, _Hint.DYNAMIC, _Hint.STATIC

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        self.__name__, self.min, self.max = name, min, max

    def __repr__(self) -> str:
        return f"Dim({self.__name__!r})"

    def __add__(self, other: int) -> Dim:
        return Dim(f"{self.__name__} + {other}")

    def __sub__(self, other: int) -> Dim:
        return Dim(f"{self.__name__} - {other}")

    def __mul__(self, other: int) -> Dim:
        return Dim(f"{other}*{self.__name__}")

    __radd__, __rmul__ = __add__, __mul__


def dims(*names: str, min: int | None = None, max: int | None = None) -> tuple[Dim, ...]:
    return tuple(Dim(name, min=min, max=max) for name in names)


__getattr__ = _missing_names(__name__)

"""The limits of each dtype."""

from __future__ import annotations

import math
from typing import Any

from rushlight import _C
from rushlight._missing import MissingDType

# The bits of the fraction and of the exponent.
_FORMATS = {_C.float16: (10, 5), _C.bfloat16: (7, 8), _C.float32: (23, 8), _C.float64: (52, 11)}
# Libraries read these at import, though no tensor has such a dtype. The formats spend their last
# codes in different ways, so each lists eps, the largest value and the smallest normal one.
_FLOAT8_LIMITS = {
    "torch.float8_e4m3fn": (2.0**-3, 448.0, 2.0**-6),
    "torch.float8_e4m3fnuz": (2.0**-3, 240.0, 2.0**-7),
    "torch.float8_e5m2": (2.0**-2, 57344.0, 2.0**-14),
    "torch.float8_e5m2fnuz": (2.0**-2, 57344.0, 2.0**-15),
}


class _Limits:
    bits: int
    dtype: str

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(self.dtype)

    def _describe(self, *fields: str) -> str:
        values = "".join(f"{field}={getattr(self, field):g}, " for field in fields)
        return f"{type(self).__name__}({values}dtype={self.dtype})"


class finfo(_Limits):
    def __init__(self, type: _C.dtype | type[float] | None = None) -> None:
        dtype = _C.float64 if type is float else type or _C.get_default_dtype()
        if isinstance(dtype, MissingDType) and str(dtype) in _FLOAT8_LIMITS:
            self.eps, self.max, self.tiny = _FLOAT8_LIMITS[str(dtype)]
            self.bits, self.dtype = 8, str(dtype).removeprefix("torch.")
            self.min, self.smallest_normal, self.resolution = -self.max, self.tiny, 1.0
            return
        if not isinstance(dtype, _C.dtype) or dtype.to_real() not in _FORMATS:
            raise TypeError(f"finfo needs a floating or complex dtype, not {dtype}: try iinfo")
        fraction, exponent = _FORMATS[dtype.to_real()]
        largest_exponent = 2 ** (exponent - 1) - 1
        self.bits = 8 * dtype.itemsize
        self.dtype = str(dtype.to_real()).removeprefix("torch.")
        self.eps = 2.0**-fraction
        self.max = math.ldexp(2 - self.eps, largest_exponent)
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - largest_exponent)
        self.resolution = 10.0 ** -int(fraction * math.log10(2))

    def __repr__(self) -> str:
        return self._describe("resolution", "min", "max", "eps", "smallest_normal", "tiny")


class iinfo(_Limits):
    def __init__(self, type: _C.dtype | type[int]) -> None:
        dtype: Any = _C.int64 if type is int else type
        if not str(dtype).startswith(("torch.int", "torch.uint")) or isinstance(dtype, str):
            raise TypeError(f"iinfo needs an integer dtype, not {dtype}: try finfo")
        self.bits = 8 * dtype.itemsize
        self.dtype = str(dtype).removeprefix("torch.")
        self.max = 2 ** (self.bits - dtype.is_signed) - 1
        self.min = -self.max - 1 if dtype.is_signed else 0

    def __repr__(self) -> str:
        return self._describe("min", "max")

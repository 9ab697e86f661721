"""The constructors named after dtypes, as in `sparse.FloatTensor(indices, values, size)`."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight._C import Tensor

_DTYPES = {
    "BFloat16Tensor": "bfloat16",
    "ByteTensor": "uint8",
    "CharTensor": "int8",
    "DoubleTensor": "float64",
    "FloatTensor": "float32",
    "HalfTensor": "float16",
    "IntTensor": "int32",
    "LongTensor": "int64",
    "ShortTensor": "int16",
}
__all__ = list(_DTYPES)


class _SparseType(type):
    dtype: Any

    def __call__(cls, *args: Any, device: Any = None) -> Tensor:
        # The values keep their own dtype, which existing programs rely on.
        if args and isinstance(args[0], Tensor):
            return rushlight.sparse_coo_tensor(*args, device=device)
        size = args[0] if len(args) == 1 and not isinstance(args[0], int) else args or (0,)
        return rushlight.sparse_coo_tensor(size, dtype=cls.dtype, device=device)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor) and value.is_sparse and value.dtype == cls.dtype


for _name, _dtype in _DTYPES.items():
    _members = {"dtype": getattr(rushlight, _dtype), "__module__": "rushlight.sparse"}
    globals()[_name] = _SparseType(_name, (), _members)

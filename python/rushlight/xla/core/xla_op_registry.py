"""Turns a function of `xla_builder.Op`s into a function of tensors on the xla device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from rushlight import Tensor
from rushlight.xla._op_builder import XlaComputation, _xla_user_computation
from rushlight.xla.core import xla_builder


class Op:
    """Builds a computation for each set of shapes and keyword arguments, and keeps the latest."""

    def __init__(self, name: str, opfn: Callable[..., Any]) -> None:
        self._name, self._opfn = name, opfn
        self._remembered = functools.lru_cache(maxsize=256)(self._build)

    def __call__(self, *args: Tensor, **kwargs: Any) -> Any:
        shapes = tuple((shape["type"], *shape["sizes"]) for shape in xla_builder.tensor_shape(args))
        is_plain = all(type(value) in (bool, int, float, str) for value in kwargs.values())
        # 1, 1.0 and True are equal, as are the two zeros, but may build different things.
        spelling = repr(kwargs) if is_plain else ""
        computation = (self._remembered if is_plain else self._build)(shapes, spelling, **kwargs)
        results = _xla_user_computation(f"xla::_op_{self._name}", args, computation)
        return results[0] if len(results) == 1 else results

    def _build(self, shapes: tuple[Any, ...], _spelling: str, /, **kwargs: Any) -> XlaComputation:
        described = [xla_builder.mkshape(dtype, sizes) for dtype, *sizes in shapes]
        return xla_builder.create_computation(self._name, self._opfn, described, **kwargs)


def register(name: str, opfn: Callable[..., Any]) -> Op:
    return Op(name, opfn)

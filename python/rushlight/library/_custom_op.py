"""Makes an operator of an annotated function."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from rushlight import _C, Tensor
from rushlight._ops import OpOverload
from rushlight.library import _registration
from rushlight.library._inference import infer_schema
from rushlight.library._registration import Kernel
from rushlight.utils._pytree import tree_leaves

_defined: dict[str, CustomOpDef] = {}


def _tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


class CustomOpDef:
    """Calls the operator, and registers more for it."""

    def __init__(self, name: str, schema: str, fn: Kernel) -> None:
        # Running a notebook's cell again replaces what it defined.
        if name in _defined:
            _registration.remove_operator(_defined[name]._opoverload)
        self._opoverload: OpOverload = _registration.define_operator(name + schema)
        self._qualname = name
        _defined[name] = self
        functools.update_wrapper(self, fn, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._opoverload(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<CustomOpDef({self._qualname})>"

    def _checked(self, kernel: Kernel) -> Kernel:
        """Autograd and the transforms rely on the results' being new tensors."""
        if any(result.alias_info for result in self._opoverload._schema.returns):
            return kernel

        def run(*args: Any, **kwargs: Any) -> Any:
            returned = kernel(*args, **kwargs)
            seen = _tensors_in((args, kwargs))
            for result in _tensors_in(returned):
                if any(_C._is_alias_of(result, other) for other in seen):
                    raise RuntimeError(
                        f"a result of {self._qualname} shares memory with an argument or another "
                        "result: clone() it"
                    )
                seen.append(result)
            return returned

        return run

    def register_kernel(
        self, device_types: str | Sequence[str] | None, fn: Kernel | None = None, /
    ) -> Any:
        if fn is None:
            return functools.partial(self.register_kernel, device_types)
        _registration.register_kernel(self._opoverload, device_types or "cpu", self._checked(fn))
        if device_types is None:
            _registration.set_kernel(self, "SparseCPU", fn)
        return fn

    def register_fake(self, fn: Kernel, /) -> Any:
        return _registration.register_fake(self, fn)

    def register_autograd(
        self, backward: Kernel, /, *, setup_context: Kernel | None = None
    ) -> None:
        _registration.register_autograd(self, backward, setup_context=setup_context)

    def register_vmap(self, func: Kernel | None = None) -> Any:
        return _registration.register_vmap(self, func)


def custom_op(
    name: str,
    fn: Kernel | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: str | Sequence[str] | None = None,
    schema: str | None = None,
    tags: Any = None,
) -> Any:
    """Defines `torch.ops.namespace.name` from "namespace::name", with `fn` as its kernel."""

    def decorate(function: Kernel) -> CustomOpDef:
        text = schema or infer_schema(function, mutates_args=mutates_args)
        op = CustomOpDef(name, text, function)
        op.register_kernel(device_types, function)
        if not op._opoverload._schema.returns:
            op.register_fake(lambda *args, **kwargs: None)
        return op

    return decorate if fn is None else decorate(fn)

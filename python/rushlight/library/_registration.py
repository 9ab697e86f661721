"""Defines operators and registers their kernels and rules."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rushlight import _C, _ops
from rushlight._ops import OpOverload, OpOverloadPacket
from rushlight.library._loading import refused_extension_of
from rushlight.library._recorded import Rules

Kernel = Callable[..., Any]

_ANY_DEVICE = "CompositeExplicitAutograd"
_IMPLICIT = "CompositeImplicitAutograd"
_DEVICE_KEYS = {"cpu": "CPU", "meta": "Meta", "default": _ANY_DEVICE}
# Kernels for these are accepted, so that a program can define them, but no tensor reaches them.
_ABSENT_DEVICES = ("CUDA", "MPS", "XPU", "XLA", "HPU", "MTIA", "PrivateUse1")
_KEYS = {"CPU", "Meta", "SparseCPU", "Autograd", "AutogradCPU", _ANY_DEVICE, _IMPLICIT}


class _Operator:
    """What Python has registered for one operator."""

    def __init__(self, op: OpOverload) -> None:
        self.op = op
        self.kernels: dict[str, Kernel] = {}
        self.rules = Rules(op)

    def _first(self, *keys: str) -> Kernel | None:
        return next((self.kernels[key] for key in keys if key in self.kernels), None)

    def _missing(self, kernel: str, remedy: str) -> Kernel:
        def refuse(*args: Any, **kwargs: Any) -> None:
            raise NotImplementedError(f"{self.op.name()} has no {kernel}: use {remedy}")

        return refuse

    def _by_device_argument(self, cpu: Kernel, meta: Kernel) -> Kernel:
        """An operator without tensors, such as a constructor, is told its device."""
        names = [argument.name for argument in self.op._schema.arguments]
        if "device" not in names or any("Tensor" in a.type_text for a in self.op._schema.arguments):
            return cpu

        def choose(*args: Any, **kwargs: Any) -> Any:
            device = (dict(zip(names, args, strict=False)) | kwargs).get("device")
            return (meta if str(device) == "meta" else cpu)(*args, **kwargs)

        return choose

    def install(self) -> None:
        implement = self.op._handles[0].implement
        cpu = self._first("CPU", _ANY_DEVICE)
        meta = self._first("Meta", _ANY_DEVICE)
        sparse = self._first("SparseCPU", _ANY_DEVICE)
        if _IMPLICIT in self.kernels and cpu is None:
            implement("decomposition", self.kernels[_IMPLICIT])
            roles: dict[str, Kernel | None] = {"kernel": None, "meta": None, "sparse": None}
        else:
            meta = meta or self._missing("kernel for meta tensors", "register_fake")
            cpu = cpu or self._missing("kernel for the CPU", "register_kernel")
            # Autograd runs the decomposition of an operator that has no formulas.
            has_rules = self.rules.backward or self.rules.vmap
            recorded = self._first("AutogradCPU", "Autograd") or (self.rules if has_rules else None)
            roles = {
                "kernel": self._by_device_argument(cpu, meta),
                "meta": meta,
                "sparse": sparse or self._missing("kernel for sparse tensors", "SparseCPU"),
                "decomposition": recorded,
            }
        for role, function in roles.items():
            implement(role, function)


_operators: dict[OpOverload, _Operator] = {}


def _overload(op: Any) -> OpOverload:
    op = getattr(op, "_opoverload", op)
    if isinstance(op, OpOverload):
        return op
    if isinstance(op, OpOverloadPacket):
        return op.default
    if not isinstance(op, str) or op.count("::") != 1:
        raise ValueError(f'expected an operator or a name like "namespace::name", but got {op!r}')
    try:
        return _ops._lookup(op.replace("::", ".") + ("" if "." in op else ".default"))
    except AttributeError:
        raise RuntimeError(f"operator {op} does not exist: define it first") from None


def operator_for(op: Any) -> _Operator:
    overload = _overload(op)
    if overload not in _operators:
        raise NotImplementedError(
            f"{overload.name()} is written in C++, and its kernels cannot be replaced: "
            "a TorchDispatchMode can change what it does"
        )
    return _operators[overload]


def define_operator(schema: str) -> OpOverload:
    op = _ops.overload_of(_C._define_operator(schema))
    _operators[op] = _Operator(op)
    _operators[op].install()
    return op


def remove_operator(op: OpOverload) -> None:
    if _operators.pop(op, None):
        _ops.forget(op._handles[0])


def set_kernel(op: Any, key: str, kernel: Kernel | None) -> None:
    if key not in _KEYS and not key.endswith(_ABSENT_DEVICES):
        raise NotImplementedError(f"the dispatch key '{key}' is not one of {sorted(_KEYS)}")
    operator = operator_for(op)
    if kernel is None:
        operator.kernels.pop(key, None)
    else:
        operator.kernels[key] = kernel
    operator.install()


class Library:
    """Registers operators of one namespace. They last until `_destroy` is called."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if kind not in ("DEF", "IMPL", "FRAGMENT"):
            raise ValueError(f"Unsupported kind: {kind}: use DEF, IMPL or FRAGMENT")
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key
        self._defined: list[OpOverload] = []
        self._implemented: list[tuple[OpOverload, str]] = []

    def __repr__(self) -> str:
        return f"Library(kind={self.kind}, ns={self.ns}, dispatch_key={self.dispatch_key})>"

    def _qualified(self, name: str) -> str:
        return name if name.startswith(f"{self.ns}::") else f"{self.ns}::{name}"

    def define(self, schema: str, alias_analysis: str = "", *, tags: Any = ()) -> str:
        if self.kind == "IMPL":
            raise RuntimeError("a Library of the kind IMPL cannot define operators: use FRAGMENT")
        self._defined.append(define_operator(self._qualified(schema)))
        return self._defined[-1]._opname

    def impl(
        self, op_name: Any, fn: Kernel, dispatch_key: str = "", *, allow_override: bool = False
    ) -> None:
        if not callable(fn):
            raise TypeError(f"expected a function, but got a {type(fn).__name__}")
        op = _overload(self._qualified(op_name) if isinstance(op_name, str) else op_name)
        key = dispatch_key or self.dispatch_key or _IMPLICIT
        if key in operator_for(op).kernels and not allow_override:
            raise RuntimeError(f"{op.name()} already has a kernel for {key}: pass allow_override")
        set_kernel(op, key, fn)
        self._implemented.append((op, key))

    def _destroy(self) -> None:
        while self._implemented:
            op, key = self._implemented.pop()
            if op in _operators:
                set_kernel(op, key, None)
        while self._defined:
            remove_operator(self._defined.pop())


@contextmanager
def _scoped_library(*args: Any, **kwargs: Any) -> Iterator[Library]:
    library = Library(*args, **kwargs)
    try:
        yield library
    finally:
        library._destroy()


def _now_or_as_decorator(register: Callable[[Kernel], object], func: Kernel | None) -> Any:
    def decorate(function: Kernel) -> Kernel:
        register(function)
        return function

    return decorate if func is None else decorate(func)


def _for_devices(
    devices: str | Sequence[str] | None, register: Callable[[str, Kernel], None], func: Any
) -> Any:
    def register_each(kernel: Kernel) -> None:
        for name in [devices] if isinstance(devices, str) else devices or ["default"]:
            register(_DEVICE_KEYS.get(name, name.upper() if name.islower() else name), kernel)

    return _now_or_as_decorator(register_each, func)


def define(qualname: Any, schema: str, *, lib: Library | None = None, tags: Any = ()) -> None:
    """`schema` has no name: "(Tensor x) -> Tensor"."""
    if not isinstance(qualname, str) or "::" not in qualname or not schema.startswith("("):
        raise ValueError(
            'expected a name like "namespace::name" and a schema like "(Tensor x) -> Tensor", '
            f"but got {qualname!r} and {schema!r}"
        )
    (lib or Library(qualname.partition("::")[0], "FRAGMENT")).define(qualname + schema)


def impl(qualname: Any, types: Any, func: Any = None, *, lib: Library | None = None) -> Any:
    """Also takes the older arguments `(library, name, dispatch_key)`."""
    if isinstance(qualname, Library):
        return _now_or_as_decorator(lambda kernel: qualname.impl(types, kernel, func or ""), None)
    library = lib or Library(_overload(qualname).namespace, "IMPL")
    return _for_devices(types, lambda key, kernel: library.impl(qualname, kernel, key), func)


def register_kernel(
    op: Any, device_types: Any, func: Kernel | None = None, /, *, lib: Library | None = None
) -> Any:
    if hasattr(op, "_opoverload"):
        return op.register_kernel(device_types, func)
    return _for_devices(device_types, lambda key, kernel: set_kernel(op, key, kernel), func)


def register_fake(op: Any, func: Kernel | None = None, /, *, lib: Library | None = None) -> Any:
    """The function works out the results' shapes and dtypes, given tensors on the meta device."""
    if isinstance(op, str) and refused_extension_of(op.partition("::")[0]):
        # The operator can never be called, and the rest of its package should still import.
        return _now_or_as_decorator(lambda fake: None, func)
    return _now_or_as_decorator(lambda fake: set_kernel(op, "Meta", fake), func)


def _set_rules(op: Any, **rules: Kernel | None) -> None:
    operator = operator_for(op)
    schema = operator.op._schema
    if schema.is_mutable or any(result.alias_info for result in schema.returns):
        raise RuntimeError(f"only a functional operator can be given rules, which {schema} is not")
    if any(argument.kwarg_only and "Tensor" in argument.type_text for argument in schema.arguments):
        raise NotImplementedError(f"{schema} cannot have rules: it has a keyword-only tensor")
    vars(operator.rules).update(rules)
    operator.install()


def register_autograd(
    op: Any, backward: Kernel, /, *, setup_context: Kernel | None = None, lib: Library | None = None
) -> None:
    """The two functions are as those of an autograd.Function."""
    _set_rules(op, backward=backward, setup_context=setup_context)


def register_vmap(op: Any, func: Kernel | None = None, /, *, lib: Library | None = None) -> Any:
    """`func(info, in_dims, *args)` gives `(outputs, out_dims)`. Without one, vmap loops."""
    return _now_or_as_decorator(lambda rule: _set_rules(op, vmap=rule), func)

"""Makes a module's tensor a function of other tensors, which are then what is trained."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import copyreg
from collections.abc import Iterator, Sequence
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.nn.modules.container import ModuleDict, ModuleList
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter

_cache = contextvars.ContextVar[dict[Module, Tensor] | None]("parametrized", default=None)


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Inside, each parametrized tensor is computed only once."""
    outer = _cache.get()
    token = _cache.set({} if outer is None else outer)
    try:
        yield
    finally:
        _cache.reset(token)


def _register(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


def _preimage(step: Module, value: Any) -> Any:
    """A step that has no `right_inverse` is taken to be the identity."""
    with rushlight.no_grad(), contextlib.suppress(NotImplementedError):
        return step.right_inverse(value) if hasattr(step, "right_inverse") else value
    return value


def _check_alike(found: Any, model: Tensor, source: str) -> None:
    if not isinstance(found, Tensor):
        raise ValueError(f"{source} must return a tensor, got a {type(found).__name__}")
    if (found.dtype, found.shape) != (model.dtype, model.shape):
        raise ValueError(
            f"{source} turns {model.dtype} {tuple(model.shape)} into {found.dtype} "
            f"{tuple(found.shape)}: pass unsafe=True if that is intended"
        )


def _assign(target: Tensor, value: Tensor) -> None:
    """The tensor keeps its identity, which optimisers hold on to."""
    if value.dtype != target.dtype:
        raise ValueError(f"cannot store {value.dtype} in a parametrized tensor of {target.dtype}")
    if value is not target:
        with rushlight.no_grad():
            target.set_(value)


class ParametrizationList(ModuleList):
    """The steps, and what the first one takes: `original`, or `original0`, `original1`, ..."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("a ParametrizationList needs at least one module")
        super().__init__(modules)
        self.unsafe = unsafe
        model, stored = original.detach(), self._inverted(original)
        self.is_tensor = isinstance(stored, Tensor)
        self.ntensors = 1 if self.is_tensor else len(stored)
        if self.is_tensor:
            _assign(original, stored)
            _register(self, "original", original)
        else:
            for name, part in zip(self._names(), stored, strict=True):
                if isinstance(original, Parameter):
                    part = Parameter(part.detach(), original.requires_grad)
                _register(self, name, part)
        if not unsafe:
            _check_alike(self(), model, "the parametrization")

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{i}" for i in range(self.ntensors)]

    def _inverted(self, value: Any) -> Any:
        for step in reversed(list(self)):
            value = _preimage(step, value)
        parts = value if isinstance(value, Sequence) else [value]
        if not all(isinstance(part, Tensor) for part in parts):
            raise ValueError(f"right_inverse must return one or several tensors, got {value!r}")
        return value

    def right_inverse(self, value: Tensor) -> None:
        """Sets the originals so that the steps give `value`."""
        for step in self:
            if not hasattr(step, "right_inverse"):
                raise RuntimeError(f"cannot assign: {type(step).__name__} has no right_inverse")
        stored = self._inverted(value)
        parts = [stored] if isinstance(stored, Tensor) else stored
        for name, part in zip(self._names(), parts, strict=True):
            _assign(getattr(self, name), part)

    def forward(self) -> Tensor:
        values = [getattr(self, name) for name in self._names()]
        for step in self:
            values = [step(*values)]
        return values[0]


def _property_for(name: str) -> property:
    def read(module: Module) -> Tensor:
        steps, cache = module.parametrizations[name], _cache.get()
        if cache is None:
            return steps()
        return cache[steps] if steps in cache else cache.setdefault(steps, steps())

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def _refuse_pickling(module: Module) -> None:
    raise RuntimeError("a parametrized module cannot be pickled: save its state_dict()")


def _deep_copy(module: Module, memo: dict[int, Any]) -> Module:
    twin = memo[id(module)] = copyreg.__newobj__(type(module))  # type: ignore[attr-defined]
    state = type_before_parametrizations(module).__getstate__(module)
    twin.__setstate__(copy.deepcopy(state, memo))
    return twin


def _set_class(module: Module, base: Any) -> None:
    """Gives the module a new class with a property for each tensor. Copies keep the old class."""
    members: dict[str, Any] = {name: _property_for(name) for name in module.parametrizations}
    members["__getstate__"] = _refuse_pickling
    if not hasattr(base, "__deepcopy__"):
        members["__deepcopy__"] = _deep_copy
    module.__class__ = type(f"Parametrized{base.__name__}", (base,), members)


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    table = getattr(module, "parametrizations", None)
    if not isinstance(table, ModuleDict):
        return False
    return len(table) > 0 if tensor_name is None else tensor_name in table


def type_before_parametrizations(module: Module) -> Any:
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def register_parametrization(
    module: Any, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Any:
    """From now on `module.<tensor_name>` is `parametrization(original)`. Further ones compose."""
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        steps = module.parametrizations[tensor_name]
        if not unsafe:
            current = getattr(module, tensor_name)
            _check_alike(parametrization(current), current, "the parametrization")
            _check_alike(_preimage(parametrization, current), current, "right_inverse")
        steps.append(parametrization)
        steps.unsafe |= unsafe
        return module
    original = (module._buffers | module._parameters).get(tensor_name)
    if original is None:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {tensor_name!r}")
    steps = ParametrizationList([parametrization], original, unsafe)
    base = type_before_parametrizations(module)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = steps
    _set_class(module, base)
    return module


def remove_parametrizations(module: Any, tensor_name: str, leave_parametrized: bool = True) -> Any:
    """Makes the tensor plain again, with its present value or else with the original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__} has no parametrization of {tensor_name!r}")
    steps, base = module.parametrizations[tensor_name], type_before_parametrizations(module)
    if steps.is_tensor:
        tensor = steps.original
        if leave_parametrized:
            tensor.data = steps().detach()
    elif not leave_parametrized:
        raise ValueError(f"{tensor_name!r} has several originals, so it must be left parametrized")
    else:
        tensor = steps().detach()
        if isinstance(steps.original0, Parameter):
            tensor = Parameter(tensor, steps.original0.requires_grad)
    del module.parametrizations[tensor_name]
    if is_parametrized(module):
        _set_class(module, base)
    else:
        del module.parametrizations
        module.__class__ = base
    _register(module, tensor_name, tensor)
    return module


def transfer_parametrizations_and_params(
    from_module: Module, to_module: Module, tensor_name: str | None = None
) -> Module:
    """Gives `to_module` the same steps, on the very same originals."""
    if not is_parametrized(from_module):
        return to_module
    for name in [tensor_name] if tensor_name else list(from_module.parametrizations):
        steps = from_module.parametrizations[name]
        if not hasattr(to_module, name):
            setattr(to_module, name, Parameter(steps().detach()))
        for step in steps:
            register_parametrization(to_module, name, step)
        for original in steps._names():
            setattr(to_module.parametrizations[name], original, getattr(steps, original))
    return to_module

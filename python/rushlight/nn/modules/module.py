"""Module: the base of all layers. Its three protocols are in _members, _hooks and _state."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from types import MethodType
from typing import Any, Self

import rushlight
from rushlight import Tensor
from rushlight._missing import add_missing_methods
from rushlight.nn.modules._hooks import (
    CALL_TABLES,
    CallHooks,
    Hooked,
    register_module_forward_hook,
    register_module_forward_pre_hook,
    register_module_full_backward_hook,
    register_module_full_backward_pre_hook,
)
from rushlight.nn.modules._members import (
    TABLES,
    MirroredTable,
    mirrored_names,
    register_module_buffer_registration_hook,
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)
from rushlight.nn.modules._state import _EXTRA_STATE_KEY_SUFFIX, Stateful, _IncompatibleKeys
from rushlight.nn.parameter import Parameter, is_lazy

__all__ = [
    "_EXTRA_STATE_KEY_SUFFIX",
    "Module",
    "_IncompatibleKeys",
    "register_module_buffer_registration_hook",
    "register_module_forward_hook",
    "register_module_forward_pre_hook",
    "register_module_full_backward_hook",
    "register_module_full_backward_pre_hook",
    "register_module_module_registration_hook",
    "register_module_parameter_registration_hook",
]

_OTHER_TABLES = (
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_forward_pre_hooks_with_kwargs",
    "_state_dict_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)


def _addindent(text: str, spaces: int) -> str:
    """Indents every line but the first."""
    return text.replace("\n", "\n" + " " * spaces)


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _converted(parameter: Parameter, convert: Callable[[Tensor], Tensor]) -> Parameter:
    """Converts in place where it can, so that an optimiser's references stay good."""
    gradient = parameter.grad
    with rushlight.no_grad():
        data = convert(parameter)
        gradient = None if gradient is None else convert(gradient)
    if data is not parameter:
        if is_lazy(parameter) or (data.is_meta, data.layout) == (
            parameter.is_meta,
            parameter.layout,
        ):
            parameter.data = data
        else:
            parameter = Parameter(data, parameter.requires_grad)
    if gradient is not None:
        parameter.grad = gradient
    return parameter


def clear_gradients(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for parameter in parameters:
        if set_to_none:
            parameter.grad = None
        elif (gradient := parameter.grad) is not None:
            if gradient.requires_grad:
                gradient = parameter.grad = gradient.detach()
            gradient.zero_()


class Module(Hooked, Stateful):
    """A layer or a network: define `forward`, and assign parameters and modules as attributes."""

    call_super_init = False
    training: bool

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            extra = ", ".join([*map(repr, args), *kwargs])
            raise TypeError(f"{type(self).__name__}.__init__() got unexpected arguments: {extra}")
        attributes = vars(self)
        for name in list(mirrored_names(attributes)):
            del attributes[name]
        attributes.update(self._fresh_state())
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    def _fresh_state(self) -> dict[str, Any]:
        return {
            "training": True,
            "_non_persistent_buffers_set": set(),
            "_is_full_backward_hook": None,
            **{table: MirroredTable(self) for table in TABLES},
            **{table: CallHooks() for table in CALL_TABLES},
            **{table: OrderedDict() for table in _OTHER_TABLES},
        }

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        name = type(self).__name__
        raise NotImplementedError(f'Module [{name}] is missing the required "forward" function')

    forward: Callable[..., Any] = _missing_forward

    def __getstate__(self) -> dict[str, Any]:
        left_out = set(mirrored_names(vars(self)))
        # A shallow copy must not run the `forward` that `compile` has bound to its original.
        plain = vars(self).get("forward")
        while isinstance(plain, rushlight._C.CompiledFunction):
            plain = plain._torchdynamo_orig_callable
            if plain == MethodType(type(self).forward, self):
                left_out.add("forward")
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fresh, mirrors = self._fresh_state(), set(mirrored_names(state))
        vars(self).update(fresh | vars(self))
        for name, value in state.items():
            # Pickles hold plain tables. A shallow copy shares its original's, and so reads its
            # members through `__getattr__`.
            is_shared = isinstance(value, MirroredTable | CallHooks)
            if name in TABLES and not is_shared:
                self._disown(vars(self)[name])
                vars(self)[name] = table = MirroredTable(self)
                table.update(value)
            elif name in CALL_TABLES:
                setattr(self, name, value if value or is_shared else fresh[name])
            elif name not in mirrors:
                vars(self)[name] = value

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compiles `forward` in place, so that the state dict keeps its names."""
        self.forward = rushlight.compile(self.forward, *args, **kwargs)

    def get_submodule(self, target: str) -> Module:
        module = self
        for name in target.split(".") if target else ():
            child = getattr(module, name)
            if not isinstance(child, Module):
                raise AttributeError(f"{name!r} in {target!r} is not a Module")
            module = child
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        if not target or not isinstance(module, Module):
            raise ValueError(f"set_submodule: needs a name and a Module, got {target!r}, {module}")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        path, _, name = target.rpartition(".")
        found = getattr(self.get_submodule(path), name)
        if not isinstance(found, Parameter):
            raise AttributeError(f"{target!r} is not a Parameter")
        return found

    def get_buffer(self, target: str) -> Tensor:
        path, _, name = target.rpartition(".")
        buffers = self.get_submodule(path)._buffers
        if name not in buffers:
            raise AttributeError(f"{target!r} is not a buffer")
        return buffers[name]

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _dotted(prefix, name), remove_duplicate)

    def _named_members(
        self,
        get_members_fn: Callable[[Module], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen = {}  # Holding each member keeps its id from being reused.
        owners: Iterable[tuple[str, Module]] = [(prefix, self)]
        if recurse:
            owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        for path, module in owners:
            for name, member in get_members_fn(module):
                if member is not None and not (remove_duplicate and id(member) in seen):
                    seen[id(member)] = member
                    yield _dotted(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_members(
            lambda m: m._parameters.items(), prefix, recurse, remove_duplicate
        )

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_members(lambda m: m._buffers.items(), prefix, recurse, remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return self._named_members(lambda m: m._modules.items(), recurse=False)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on every module, children before their parent."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be a bool, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self.parameters(), set_to_none)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for child in self.children() if recurse else ():
            child._apply(fn)
        for name, parameter in self._parameters.items():
            if parameter is not None:
                self._store("_parameters", name, _converted(parameter, fn))
        for name, buffer in self._buffers.items():
            if is_lazy(buffer):
                buffer.data = fn(buffer)
            elif buffer is not None:
                self._store("_buffers", name, fn(buffer))
        return self

    def to(self, *args: Any, memory_format: Any = None, **kwargs: Any) -> Self:
        """Takes Tensor.to's arguments. A dtype applies to floating and complex tensors only."""
        given = [*args, *kwargs.values()]
        dtypes = [getattr(x, "dtype", x) for x in given if isinstance(x, Tensor | rushlight.dtype)]
        probe = rushlight.empty(0, device="cpu").to(*args, **kwargs)
        dtype: Any = dtypes[0] if dtypes else None
        if dtype is not None and not _is_inexact(probe):
            raise TypeError(f"Module.to: the dtype must be floating or complex, got {dtype}")
        moves = any(type(x) is int or isinstance(x, Tensor | rushlight.device | str) for x in given)

        def convert(tensor: Tensor) -> Tensor:
            device = probe.device if moves else tensor.device
            tensor = tensor.to(device, dtype if dtype and _is_inexact(tensor) else tensor.dtype)
            if memory_format is not None and tensor.dim() in (4, 5):
                return tensor.to(memory_format=memory_format)
            return tensor

        return self._apply(convert)

    def _cast_floats(self, dtype: Any) -> Self:
        return self._apply(lambda x: x.to(dtype) if x.is_floating_point() else x)

    def float(self) -> Self:
        return self._cast_floats(rushlight.float32)

    def double(self) -> Self:
        return self._cast_floats(rushlight.float64)

    def half(self) -> Self:
        return self._cast_floats(rushlight.float16)

    def bfloat16(self) -> Self:
        return self._cast_floats(rushlight.bfloat16)

    def type(self, dst_type: Any) -> Self:
        return self._apply(lambda x: x.type(dst_type))

    def cpu(self) -> Self:
        return self._apply(lambda x: x.cpu())

    def cuda(self, device: Any = None) -> Self:
        return self._apply(lambda x: x.to("cuda"))

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        """Moves to a device without copying: the tensors there are uninitialised."""
        return self._apply(lambda x: rushlight.empty_like(x, device=device), recurse=recurse)

    def share_memory(self) -> Self:
        return self._apply(lambda x: x.share_memory_())

    def _get_name(self) -> str:
        return self.__class__.__name__

    def extra_repr(self) -> str:
        """What `repr` shows between the brackets, before the children."""
        return ""

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        extra, children = self.extra_repr(), self._child_lines()
        if not children and "\n" not in extra:
            return f"{self._get_name()}({extra})"
        body = "\n".join([extra, *children] if extra else children)
        return _addindent(f"{self._get_name()}(\n{body}", 2) + "\n)"


add_missing_methods(Module, "nn.Module")

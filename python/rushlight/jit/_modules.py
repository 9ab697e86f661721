"""The Python faces of compiled functions and modules, whose state lives in C++."""

from __future__ import annotations

import atexit
import functools
import io
import warnings
from collections.abc import Iterator, Mapping, MutableMapping
from types import MethodType
from typing import Any

from rushlight import _C
from rushlight._C import ScriptFunction
from rushlight.nn import Module

_TABLE_OF = {"parameter": "_parameters", "buffer": "_buffers"}

atexit.register(_C._finish_tasks)


class _Tensors(MutableMapping[str, Any]):
    """A compiled module's parameters or buffers, which its methods may assign to as well."""

    def __init__(self, module: _C.ScriptModule, role: str) -> None:
        self._module, self._role = module, role

    def __iter__(self) -> Iterator[str]:
        return (name for name, _, role in self._module._attributes() if role == self._role)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Any:
        if self._module._role(name) != self._role:
            raise KeyError(name)
        return self._module.getattr(name)

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self:
            raise RuntimeError(f"a compiled module cannot get a new {self._role}, such as {name!r}")
        self._module.setattr(name, value)

    def __delitem__(self, name: str) -> None:
        raise RuntimeError(f"a compiled module cannot lose its {self._role} {name!r}")


class ScriptModule(Module):
    """The base of scripted, traced and loaded modules.

    An instance of a program's own subclass has its `script_method`s compiled as it is made.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("rushlight.") or issubclass(cls, RecursiveScriptModule):
            return
        initialise = cls.__init__

        @functools.wraps(initialise)
        def initialise_and_compile(self: Any, *args: Any, **kwargs: Any) -> None:
            from rushlight.jit._script.entry import compile_in_place

            initialise(self, *args, **kwargs)
            if type(self) is cls:
                compile_in_place(self)

        cls.__init__ = initialise_and_compile  # type: ignore[method-assign]


class RecursiveScriptModule(ScriptModule):
    """An nn.Module whose methods are graphs. `_c` is the C++ object that holds everything."""

    _c: _C.ScriptModule
    # Those of the class that was scripted. Python runs them, on the compiled attributes.
    _properties: Mapping[str, property] = {}
    _is_inner = False

    def __init__(self, compiled: _C.ScriptModule, wrappers: dict[Any, Any] | None = None) -> None:
        super().__init__()
        wrappers = {} if wrappers is None else wrappers
        wrappers[compiled] = self
        state = self.__dict__
        state["_c"] = compiled
        state |= {table: _Tensors(compiled, role) for role, table in _TABLE_OF.items()}
        for name, _, role in compiled._attributes():
            if role == "module" and (child := compiled.getattr(name)) is not None:
                known = wrappers.get(child)
                self._modules[name] = (
                    RecursiveScriptModule(child, wrappers) if known is None else known
                )
                vars(self._modules[name])["_is_inner"] = True
        # It lives in `compiled`, unless that is frozen and so has no mode.
        del state["training"]

    @property
    def forward(self) -> Any:
        if "forward" not in vars(self):
            self.__dict__["forward"] = self._method("forward")
        return vars(self)["forward"]

    def _method(self, name: str) -> Any:
        if not self._c._has_method(name):
            raise AttributeError(f"the compiled module {self.original_name} has no {name!r}")
        return self._c._get_method(name)

    def __getattr__(self, name: str) -> Any:
        compiled = vars(self).get("_c")
        if compiled is None or name in self._modules:
            return super().__getattr__(name)
        if name in self._properties:
            return self._properties[name].__get__(self)
        return compiled.getattr(name) if compiled.hasattr(name) else self._method(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._properties:
            return self._properties[name].__set__(self, value)
        if "_c" not in vars(self) or not self._c.hasattr(name):
            if isinstance(value, Module):
                raise RuntimeError(
                    f"a compiled module cannot get a new submodule, such as {name!r}"
                )
            return super().__setattr__(name, value)
        if self._c.hasattr("_constants") and name in self._c.getattr("_constants"):
            raise AttributeError(f"{name!r} was compiled in as a constant, and cannot be set")
        if self._c._role(name) != "module":
            return self._c.setattr(name, value)
        if not isinstance(value, RecursiveScriptModule):
            raise RuntimeError(f"the submodule {name!r} can be replaced only by a compiled one")
        self._c._add(name, value._c._type(), "module", value)
        self._modules[name] = value
        self._c._link_calls()

    def _warn_if_inner(self) -> None:
        if self._is_inner:
            warnings.warn(
                f"a hook on this {self.original_name} does not run when a compiled module calls "
                "it: register the hook before compiling",
                stacklevel=3,
            )

    def register_forward_pre_hook(self, *args: Any, **kwargs: Any) -> Any:
        self._warn_if_inner()
        return super().register_forward_pre_hook(*args, **kwargs)

    def register_forward_hook(self, *args: Any, **kwargs: Any) -> Any:
        self._warn_if_inner()
        return super().register_forward_hook(*args, **kwargs)

    def __dir__(self) -> list[str]:
        attributes = (name for name, _, _ in self._c._attributes())
        return sorted({*super().__dir__(), *attributes, *self._c._method_names()})

    @property
    def original_name(self) -> str:
        return self._c._type().name().rpartition(".")[2]

    def extra_repr(self) -> str:
        return f"original_name={self.original_name}"

    graph = property(lambda self: self.forward.graph)
    inlined_graph = property(lambda self: self.forward.inlined_graph)
    code = property(lambda self: self.forward.code)

    def graph_for(self, *args: Any, **kwargs: Any) -> _C.Graph:
        return self.forward.__func__.graph_for(self._c, *args, **kwargs)

    def get_debug_state(self) -> Any:
        return self.forward.get_debug_state()

    def save(self, f: Any, _extra_files: dict[str, Any] | None = None) -> None:
        from rushlight.jit._files import save

        save(self, f, _extra_files)

    def save_to_buffer(self, _extra_files: dict[str, Any] | None = None) -> bytes:
        buffer = io.BytesIO()
        self.save(buffer, _extra_files)
        return buffer.getvalue()

    def __copy__(self) -> RecursiveScriptModule:
        return self._dressed(RecursiveScriptModule(self._c._copy(False)))

    def __deepcopy__(self, memo: dict[int, Any]) -> RecursiveScriptModule:
        return self._dressed(RecursiveScriptModule(self._c._copy(True)))

    def _dressed(self, copy: RecursiveScriptModule) -> RecursiveScriptModule:
        """Gives a copy what lives only in Python: properties, constants and ignored methods."""
        for old, new in zip(self.modules(), copy.modules(), strict=True):
            state = vars(new)
            state["_non_persistent_buffers_set"] = set(old._non_persistent_buffers_set)
            for name, value in vars(old).items():
                if not isinstance(value, MethodType):
                    state.setdefault(name, value)
                elif value.__self__ is old:
                    state[name] = MethodType(value.__func__, new)
        return copy

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise RuntimeError("a compiled module cannot be pickled: use jit.save, or its state_dict")

    # A compiled Sequential or ModuleList keeps its ways.
    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __len__(self) -> int:
        return len(self._modules)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, key: int | str) -> Any:
        return self._modules[key] if isinstance(key, str) else list(self)[key]


def as_module(function: ScriptFunction) -> RecursiveScriptModule:
    """A module whose `forward` is the function."""
    compiled, graph, source = _C.ScriptModule("PlaceholderModule"), _C.Graph(), function._source()
    compiled._add("training", _C.JitType.parse("bool"), "plain", True)
    graph.addInput("self", compiled._type())
    inputs = [graph.addInput(given.debugName(), given.type()) for given in source.inputs()]
    graph.registerOutput(*graph.insertGraph(source, inputs))
    compiled._add_method(ScriptFunction("forward", graph, function.defaults))
    return RecursiveScriptModule(compiled)


class _FunctionMethods:
    """Each of these is set on ScriptFunction. A method of a module is one, bound to its `_c`."""

    @property
    def inlined_graph(self: Any) -> _C.Graph:
        graph = self._source().copy()
        _C._jit_pass_inline(graph)
        return graph

    @property
    def code(self: Any) -> str:
        from rushlight.jit._script.listing import code_of

        return code_of(self.name, self._source(), self.defaults)

    @property
    def qualified_name(self: Any) -> str:
        return f"__torch__.{self.name}"

    def graph_for(self: Any, *args: Any, **kwargs: Any) -> _C.Graph:
        """The optimised graph that runs for these arguments. It calls the function to make it."""
        self(*args, **kwargs)
        return dict(self._plans()).get(self._spec_of(*args, **kwargs)) or self._fallback()

    def get_debug_state(self: Any) -> Any:
        from rushlight.jit._debug import state_of

        return state_of(self)

    def __copy__(self: Any, memo: object = None) -> Any:
        return self

    __deepcopy__ = __copy__
    save = RecursiveScriptModule.save
    save_to_buffer = RecursiveScriptModule.save_to_buffer


for _name, _member in vars(_FunctionMethods).items():
    if callable(_member) or isinstance(_member, property):
        setattr(ScriptFunction, _name, _member)

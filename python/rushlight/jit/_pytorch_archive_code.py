"""The classes and functions of one of PyTorch's archives, compiled from its source text.

The text is only parsed. Each name in it resolves here, to something of the compiler's.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import math
import re
from collections.abc import Callable, Collection
from typing import Any

from rushlight import _C
from rushlight.jit._pytorch_archive_operators import call_saved_operator
from rushlight.jit._script import (
    attributes,
    calls,
    declarations,
    expressions,
    intrinsics,
    known,
    modules,
    routines,
    types,
)
from rushlight.jit._script.compiler import Compiler
from rushlight.jit._script.routines import Compiled
from rushlight.jit._script.source import Definition, ScriptError, Source, Steps, UnsupportedError
from rushlight.jit._script.terms import UNSET, Handler, Namespace, Unreachable
from rushlight.jit._script.types import TENSOR, Type

_NO_FUNCTION = ast.parse("lambda: 0", mode="eval").body
# Named tuples that each hold the one before twice grow exponentially.
_MOST_TYPES_IN_TUPLE = 1000
_IMPLICIT = {
    "int": "aten::IntImplicit",
    "float": "aten::FloatImplicit",
    "number": "aten::ScalarImplicit",
}


class _Names(Namespace):
    def __init__(self, resolve: Callable[[str], Any]) -> None:
        self._resolve = resolve

    def attribute(self, compiler: Any, name: str) -> Any:
        return self._resolve(name)


def _operators(namespace: str) -> _Names:
    return _Names(lambda name: Handler(call_saved_operator, f"{namespace}::{name}"))


def _typed_arguments(c: Compiler, node: ast.Call, count: int) -> Type:
    if len(node.args) != count or node.keywords:
        raise ScriptError(f"expected {count} arguments")
    return declarations.required_type(c.frame.definition, node.args[0])


def _annotate(c: Compiler, node: ast.Call) -> Any:
    """It also stands for a tensor's implicit conversion to a number."""
    type = _typed_arguments(c, node, 2)
    if type.kind not in _IMPLICIT or "tolist" in ast.dump(node.args[1]):
        return expressions.annotate(c, node)
    term = expressions.evaluate(c, node.args[1])
    return c.operator(_IMPLICIT[type.kind], term) if c.type_of(term) == TENSOR else term


def _cast(c: Compiler, node: ast.Call) -> Any:
    type = _typed_arguments(c, node, 2)
    return c.cast(c.dynamic(expressions.evaluate(c, node.args[1])), type)


def _uninitialized(c: Compiler, node: ast.Call) -> Any:
    type = _typed_arguments(c, node, 1)
    return c.term(c.value(UNSET, type), type)


_NAMES: dict[str, Any] = {
    **{name: vars(builtins)[name] for name in "bool complex float getattr int isinstance".split()},
    **{name: vars(builtins)[name] for name in "dict len list print range sorted str tuple".split()},
    **declarations.IMPLIED,
    "annotate": calls.Form(_annotate),
    "fork": Handler(intrinsics.fork),
    "inf": math.inf,
    "infj": complex(0, math.inf),
    "nan": math.nan,
    "nanj": complex(0, math.nan),
    "ops": _Names(_operators),
    "torch": _operators("aten"),
    "unchecked_cast": calls.Form(_cast),
    "uninitialized": calls.Form(_uninitialized),
}


def _body_as(kind: Any, node: ast.ClassDef) -> list[Any]:
    return [statement for statement in node.body if isinstance(statement, kind)]


class SavedEnum(Namespace):
    """Its members are read as their values."""

    def __init__(self, program: Program, source: Source, node: ast.ClassDef) -> None:
        self._values = {
            ast.unparse(member.targets[0]): program.literal(source, member.value)
            for member in _body_as(ast.Assign, node)
        }
        self.type = Type(type(next(iter(self._values.values()), 0)).__name__)
        if self.type not in (types.INT, types.FLOAT, types.STR):
            raise ScriptError("an enum's values must be numbers or strings").locate(source, node)

    def attribute(self, compiler: Any, name: str) -> Any:
        if name not in self._values:
            raise ScriptError(f"the enum has no member '{name}'")
        return self._values[name]


class SavedClass(Namespace):
    """A module's class, a scripted class or an interface. As a term, it is the class itself."""

    def __init__(self, program: Program, name: str, source: Source, node: ast.ClassDef) -> None:
        self.type = program.named[name] = Type("Object", name=name, origin=_Instances(self))
        self.base = ast.unparse(node.bases[0]) if node.bases else ""
        self.program, self._source, self._node = program, source, node
        self.definitions = {
            method.name: program.definition(source, method)
            for method in _body_as(ast.FunctionDef, node)
        }
        self.constants: dict[str, tuple[Type, Any]] = {}
        # Such as "__parameters__" and "__forward_hooks__".
        self.lists: dict[str, dict[str, None]] = {}

    @functools.cached_property
    def attributes(self) -> dict[str, Type]:
        found = {}
        read = functools.partial(self.program.type_in, self._source)
        for statement in self._node.body:
            match statement:
                case ast.AnnAssign(ast.Name(name), annotation, None):
                    found[name] = read(annotation)
                case ast.AnnAssign(ast.Name(name), annotation, value) if value:
                    self.constants[name] = (
                        read(annotation),
                        self.program.literal(self._source, value),
                    )
                case ast.Assign([ast.Subscript(_, ast.Constant(str(name)))], annotation):
                    found[name] = read(annotation)
                case ast.Assign([ast.Name(name)], ast.List(items)):
                    self.lists[name] = {str(getattr(item, "value", "")): None for item in items}
                case ast.FunctionDef() | ast.Pass() | ast.Assign([ast.Name("__annotations__")]):
                    pass
                case _:
                    raise ScriptError("this has no place in a class").locate(
                        self._source, statement
                    )
        return found

    @functools.cached_property
    def items_per_instance(self) -> int:
        """Each gets its own copy of the class's types and graphs."""
        declared = [*self.attributes.values(), *(type for type, _ in self.constants.values())]
        return 4 * sum(1 for _ in ast.walk(self._node)) + sum(type.size for type in declared)

    def role_of(self, name: str) -> str:
        origin = self.attributes[name].origin
        if isinstance(origin, _Instances) and origin.saved.base.startswith("Module"):
            return "module"
        roles = (r for r in ("parameter", "buffer") if name in self.lists.get(f"__{r}s__", ()))
        return next(roles, "plain")

    def method(self, name: str) -> Compiled:
        definition = self.definitions[name]
        if self.base.endswith("Interface"):
            return Compiled(routines.signature_of(definition, self.type), None)
        return self.program.compiled(definition)

    def attribute(self, compiler: Any, name: str) -> Any:
        if name != "__new__":
            raise ScriptError(f"the class {self.type} has no attribute '{name}'")
        return Handler(lambda c, cls: c.emit("prim::CreateObject", [], self.type))


class _Instances:
    """What the values of a saved class have for attributes."""

    python_class = object

    def __init__(self, saved: SavedClass) -> None:
        self.saved = saved

    def attribute(self, c: Compiler, receiver: Any, name: str) -> Any:
        if name in self.saved.attributes:
            return c.emit("prim::GetAttr", [receiver.value], self.saved.attributes[name], name=name)
        if name not in self.saved.definitions:
            raise attributes.missing(c, receiver, name)
        return Handler(self._call, receiver, name)

    def _call(self, c: Compiler, receiver: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        # An instance that a script makes has attributes, but no methods to look up.
        is_method = bool(self.saved.base)
        return self.saved.method(name).call(c, (receiver, *args), kwargs, is_method)

    def type_to_assign(self, c: Compiler, name: str, term: Any, declared: Type | None) -> Type:
        if name not in self.saved.attributes:
            raise ScriptError(f"{self.saved.type} has no attribute '{name}'")
        return self.saved.attributes[name]


class Program:
    def __init__(self, records: Collection[str], read: Callable[[str], bytes]) -> None:
        self._records, self._read = records, read
        self._files: dict[str, tuple[Source, dict[str, Any]]] = {}
        self._members: dict[str, Any] = {}
        self._compiled: dict[Definition, Compiled | ScriptError] = {}
        self.named: dict[str, Type] = {}
        self.constants: Any = ()
        self.steps = Steps()
        self.instances: list[tuple[Any, SavedClass]] = []

    def lookup(self, name: str) -> Any:
        if name == "__torch__":
            return self._member(name)
        return _Names(self._constant) if name == "CONSTANTS" else _NAMES[name]

    def _constant(self, name: str) -> Any:
        if not re.fullmatch(r"c[0-9]{1,9}", name) or int(name[1:]) >= len(self.constants):
            raise ScriptError(f"the archive has no constant {name}")
        value = self.constants[int(name[1:])]
        if isinstance(value, _C.ScriptModule):
            raise UnsupportedError("the archive has an object among its constants")
        return value

    def _file(self, qualifier: str) -> tuple[Source, dict[str, Any]] | None:
        record = f"code/{qualifier.replace('.', '/')}.py"
        if record not in self._files and record in self._records:
            text = self._read(record).decode(errors="replace")
            self.steps.earn(len(text))
            source = Source(record, text, self.steps)
            tree = source.parse()
            if re.search(r"\\[23][0-7][0-7]", text):
                _decode_strings(tree)
            for node in tree.body:
                if not isinstance(node, ast.ClassDef | ast.FunctionDef):
                    raise ScriptError("expected a class or a function").locate(source, node)
            self._files[record] = source, {node.name: node for node in tree.body}  # type: ignore[attr-defined]
        return self._files.get(record)

    def _member(self, path: str) -> Any:
        """A class, a named tuple's type, a function, or else the namespace of that name."""
        if path not in self._members:
            qualifier, _, name = path.rpartition(".")
            if qualifier.startswith("__torch__.torch.classes."):
                raise UnsupportedError(f"the archive needs PyTorch's C++ class {path[10:]}")
            source, nodes = self._file(qualifier) or (None, {})
            if source is None or name not in nodes:
                return _Names(lambda inner: self._member(f"{path}.{inner}"))
            self._members[path] = self._declare(path, source, nodes[name])
        return self._members[path]

    def _declare(self, path: str, source: Source, node: Any) -> Any:
        if isinstance(node, ast.FunctionDef):
            return Handler(self._call, self.definition(source, node))
        base = ast.unparse(node.bases[0]) if node.bases else ""
        if base == "Enum":
            return SavedEnum(self, source, node)
        if base != "NamedTuple":
            return SavedClass(self, path, source, node)
        fields = _body_as(ast.AnnAssign, node)
        parts = tuple(self.type_in(source, field.annotation) for field in fields)
        if sum(part.size for part in parts) > _MOST_TYPES_IN_TUPLE:
            cause = f"a named tuple holds more than {_MOST_TYPES_IN_TUPLE} types"
            raise ScriptError(cause).locate(source, node)
        self.named[path] = Type("Tuple", parts, path, tuple(ast.unparse(f.target) for f in fields))
        return self.named[path]

    def class_named(self, path: str) -> Any:
        found = self._member(path)
        if not isinstance(found, SavedClass | SavedEnum):
            raise ScriptError(f"jit.load: the archive is damaged: it has no source for {path}")
        return found

    def definition(self, source: Source, syntax: Any) -> Definition:
        return Definition(source, syntax, self.lookup, "file")

    def type_in(self, source: Source, annotation: ast.expr) -> Type:
        try:
            return declarations.read(annotation, self.lookup)
        except ScriptError as error:
            raise error.locate(source, annotation) from None
        except RecursionError:
            raise ScriptError("this type nests too deeply").locate(source, annotation) from None

    def literal(self, source: Source, node: ast.expr) -> Any:
        c = Compiler(self.definition(source, _NO_FUNCTION), self.named)
        try:
            return known.python_value(expressions.evaluate(c, node))
        except Unreachable:
            raise ScriptError("computing this constant raises").locate(source, node) from None

    def _call(self, c: Compiler, definition: Definition, /, *args: Any, **kwargs: Any) -> Any:
        return self.compiled(definition).call(c, args, kwargs)

    def compiled(self, definition: Definition) -> Compiled:
        if definition not in self._compiled:
            self._compiled[definition] = ScriptError(f"{definition.name} calls itself")
            try:
                signature = routines.signature_of(definition)
                made = routines.compile_routine(definition, signature, named=self.named)
                self._compiled[definition] = made
            except ScriptError as error:
                self._compiled[definition] = error
        if isinstance(found := self._compiled[definition], ScriptError):
            raise found.copy()
        return found

    def add_methods(self, root: Any) -> None:
        """A method that needs what Rushlight lacks is left out, unless it is the main one."""
        for instance, saved in self.instances:
            for name in saved.definitions:
                is_entry = instance == root and name == "forward"
                with contextlib.suppress(*[] if is_entry else [UnsupportedError]):
                    routine = (self._with_hooks(saved) if is_entry else saved.method(name)).routine
                    graph = routine._source().copy()
                    instance._add_method(_C.ScriptFunction(name, graph, routine.defaults))
        root._link_calls()

    def _with_hooks(self, saved: SavedClass) -> Compiled:
        """The text calls the hooks of inner modules, but not those of the outermost."""
        names = [[*saved.lists.get(f"__forward_{kind}__", ())] for kind in ("pre_hooks", "hooks")]
        if not any(names):
            return saved.method("forward")
        definition = saved.definitions["forward"]

        def body(c: Compiler, args: list[Any], kwargs: dict[str, Any]) -> Any:
            def forward(given: tuple[Any, ...]) -> Any:
                return calls.inline(c, definition, (args[0], *given), kwargs)

            hooks = ([attributes.get(c, args[0], name) for name in kind] for kind in names)
            return modules.with_hooks(c, forward, tuple(args[1:]), *hooks)

        signature = routines.signature_of(definition)
        signature.result = None
        return routines.compile_routine(definition, signature, body, self.named)


def _decode_strings(tree: ast.AST) -> None:
    """PyTorch writes each byte of UTF-8 as an octal escape."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            with contextlib.suppress(UnicodeError):
                node.value = node.value.encode("latin1").decode()

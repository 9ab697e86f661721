"""What the restricted unpickler lets a file do.

The unpickler, in C++, builds numbers, strings and plain containers. For anything else it calls a
policy, which refuses by raising.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections import Counter, OrderedDict
from collections.abc import Iterator
from pickle import UnpicklingError
from typing import Any, NoReturn

import rushlight
from rushlight import _utils, storage
from rushlight._C import _io
from rushlight._missing import is_missing
from rushlight._quantized_tensors import SCHEMES
from rushlight.serialization import costs, names, settings
from rushlight.serialization.storages import StorageLoader

_PLAIN_REBUILDERS = (
    _utils._rebuild_tensor,
    _utils._rebuild_tensor_v2,
    _utils._rebuild_tensor_v3,
    _utils._rebuild_sparse_tensor,
    _utils._rebuild_qtensor,
    _utils._rebuild_meta_tensor_no_storage,
    _utils._rebuild_wrapper_subclass,
    _utils._rebuild_device_tensor_from_cpu_tensor,
    _utils._rebuild_device_tensor_from_numpy,
    _utils._rebuild_parameter,
)
# Their last argument holds the tensor's attributes.
_STATEFUL_REBUILDERS = _utils._rebuild_parameter_with_state, _utils._rebuild_from_type_v2
_CONTAINERS = (set, frozenset, OrderedDict, Counter, rushlight.Size)
_PLAIN_DATA = (list, tuple, dict, set, frozenset, bytes)
# Checking and setting one takes as long as copying many items.
_ITEMS_PER_ATTRIBUTE = 8


def _encode(text: str, encoding: str) -> bytes:
    """How protocol 2 spells bytes. Another codec's name could import a module."""
    if type(encoding) is not str or encoding != "latin1":
        _refuse("encodes text as something other than Latin-1")
    return text.encode("latin1")


def _name_of(thing: Any) -> str:
    return names.name_in_file(thing.__module__, thing.__qualname__)


@functools.cache
def _callables() -> dict[str, Any]:
    functions = *_PLAIN_REBUILDERS, *_STATEFUL_REBUILDERS, names._get_layout
    classes = *_CONTAINERS, bytes, bytearray, complex, rushlight.device, rushlight.nn.Parameter
    return {_name_of(thing): thing for thing in (*functions, *classes)} | {
        "_codecs.encode": _encode
    }


@functools.cache
def _constants() -> dict[str, Any]:
    """What a file may name but not call."""
    kinds = rushlight.dtype, rushlight.layout, rushlight.memory_format
    classes = rushlight.Tensor, storage.TypedStorage, storage.UntypedStorage
    known: dict[str, Any] = {
        _name_of(kind): kind for kind in (*classes, *storage.CLASS_OF.values())
    }
    known |= {f"torch.cuda.{kind.__name__}": kind for kind in storage.CLASS_OF.values()}
    known |= {str(scheme): scheme for scheme in SCHEMES}
    return known | {str(value): value for value in vars(rushlight).values() if type(value) in kinds}


def _trusted() -> dict[str, Any]:
    trusted = {}
    for entry in settings.get_safe_globals():
        thing, name = entry if isinstance(entry, tuple) else (entry, _name_of(entry))
        module, _, last = name.rpartition(".")
        trusted[names.name_in_file(module, last)] = thing
    return trusted


def allowed_globals() -> dict[str, Any]:
    return _constants() | _callables() | _trusted()


def _refuse(deed: str, remedy: str = "") -> NoReturn:
    raise UnpicklingError(
        f"Weights only load failed: the file {deed}, which weights_only=True does not allow. "
        f"{remedy}Only if you trust the file, pass weights_only=False: it can then run any code."
    )


def _is_among(thing: object, things: Any) -> bool:
    return id(thing) in map(id, things)


def _is_plain_data(argument: Any, container: type) -> bool:
    """A number would be a size to allocate, and a tensor can repeat one element without end."""
    if container is OrderedDict and type(argument) in (list, tuple, set, frozenset):
        return all(type(pair) in _PLAIN_DATA for pair in argument)
    return type(argument) in _PLAIN_DATA


@functools.cache
def _built_in_attributes(kind: type) -> set[str]:
    members = (member for base in kind.__mro__ for member in vars(base).items())
    return {name for name, value in members if inspect.isdatadescriptor(value)}


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """What Python raises over values of the wrong kind is the file's fault."""
    try:
        yield
    except (
        AttributeError,
        LookupError,
        OverflowError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise UnpicklingError(f"load: cannot rebuild what the file describes: {error}") from error


class WeightsOnly:
    """Allows tensors, plain data, and what the user has declared safe."""

    def __init__(
        self, storages: StorageLoader, encoding: str = "utf-8", errors: str = "strict"
    ) -> None:
        self.persistent, self.allowance = storages, storages.allowance
        self._encoding, self._errors = encoding, errors
        self._globals = allowed_globals()
        self._trusted = set(map(id, _trusted().values()))
        self._callable = set(map(id, _callables().values()))

    def old_string(self, raw: bytes) -> str | bytes:
        return raw if self._encoding == "bytes" else raw.decode(self._encoding, self._errors)

    def find(self, module: str, name: str) -> Any:
        full_name = names.name_in_file(module, name)
        if full_name in self._globals:
            return self._globals[full_name]
        home = {"torch": rushlight, "torch._utils": _utils}.get(module)
        if home and (not hasattr(home, name) or is_missing(getattr(home, name))):
            raise UnpicklingError(
                f"load: the file needs {full_name}, which Rushlight does not have"
            )
        remedy = f"To allow it, call torch.serialization.add_safe_globals([{full_name}]). "
        _refuse(f"names the unsupported global {full_name}", remedy)

    def call(self, function: Any, arguments: Any) -> Any:
        if type(arguments) is not tuple:
            _refuse(f"passes a {type(arguments).__name__} as a list of arguments")
        if id(function) in self._trusted:
            return function(*arguments)
        if id(function) not in self._callable:
            _refuse(f"calls {getattr(function, '__name__', type(function).__name__)}")
        self._check_call(function, arguments)
        return function(*arguments)

    def _check_call(self, function: Any, arguments: tuple[Any, ...]) -> None:
        if function in _STATEFUL_REBUILDERS:
            self._check_attributes(rushlight.nn.Parameter, arguments[-1])
            arguments = arguments[:-1]
        if function is _utils._rebuild_from_type_v2:
            function, kind, arguments = arguments
            if not isinstance(kind, type):
                _refuse(f"gives a {type(kind).__name__} as the class of a tensor")
            if not _is_among(function, _PLAIN_REBUILDERS) or type(arguments) is not tuple:
                _refuse("rebuilds a tensor with a call that does not make one")
        self.allowance.spend_on(arguments)
        if function not in (*_CONTAINERS, bytes, bytearray):
            elements = costs.elements_in_call(function, arguments)
            self.allowance.spend(min(elements, 2**62))
        elif not all(_is_plain_data(argument, function) for argument in arguments):
            _refuse(f"makes a {function.__name__} from something other than plain data")

    def create(self, kind: Any, arguments: Any, keywords: Any) -> Any:
        if kind is complex:
            return self.call(kind, arguments)
        if id(kind) not in self._trusted or type(arguments) is not tuple:
            _refuse(f"creates an instance of {getattr(kind, '__name__', type(kind).__name__)}")
        return kind.__new__(kind, *arguments, **keywords)

    def _check_changeable(self, target: object, *always: type) -> None:
        # A class that is declared safe may be instantiated, but not itself changed.
        is_allowed = type(target) in always or id(type(target)) in self._trusted
        if not is_allowed or isinstance(target, type):
            kind = _name_of(type(target))
            remedy = f"To allow it, call torch.serialization.add_safe_globals([{kind}]). "
            _refuse(f"changes an object of type {kind}", remedy)

    def _check_attributes(self, kind: type, state: Any) -> None:
        """One that hid a method would be called by the next function to receive the object."""
        for attributes in state if isinstance(state, tuple) else (state,):
            entries = [*dict.items(attributes)] if isinstance(attributes, dict) else []
            self.allowance.spend(_ITEMS_PER_ATTRIBUTE * (len(entries) + 1))
            for name, value in entries:
                if type(name) is not str:
                    _refuse(f"names an attribute by a {type(name).__name__}")
                if name in _built_in_attributes(kind):
                    _refuse(f"sets the built-in attribute {name}")
                if callable(value) and id(value) not in self._trusted:
                    _refuse(f"sets the attribute {name} to something that can be called")

    def append(self, target: Any, items: tuple[Any, ...]) -> None:
        self._check_changeable(target)
        add = target.add if isinstance(target, set) else target.append
        for item in items:
            add(item)

    def set_items(self, target: Any, items: tuple[Any, ...]) -> None:
        self._check_changeable(target, OrderedDict, Counter)
        for key, value in zip(items[::2], items[1::2], strict=True):
            target[key] = value

    def set_state(self, target: Any, state: Any) -> None:
        if type(target) is rushlight.nn.Parameter and type(state) is tuple and len(state) == 5:
            # Before version 0.4: data, grad, hooks, requires_grad and volatile.
            target.data = state[0]
            target.requires_grad_(state[3])
            return
        self._check_changeable(target, OrderedDict)
        if type(target) is OrderedDict:
            self._check_attributes(OrderedDict, state)
        if hasattr(type(target), "__setstate__"):
            target.__setstate__(state)
            return
        attributes, slots = state if type(state) is tuple else (state, None)
        if attributes:
            vars(target).update(dict.items(attributes))
        _utils._set_attributes(target, slots)


class Survey:
    """Runs nothing, and notes the globals and the persistent ids that a pickle holds."""

    def __init__(self) -> None:
        self.allowance = _io.Allowance()
        self.globals: set[str] = set()
        self.persistent_ids: list[Any] = []

    def old_string(self, raw: bytes) -> str:
        return raw.decode("latin1")

    def find(self, module: str, name: str) -> Any:
        full_name = names.name_in_file(module, name)
        self.globals.add(full_name)
        return _constants().get(full_name, full_name)

    def persistent(self, identity: Any) -> object:
        self.persistent_ids.append(identity)
        return object()

    def _ignore(self, *arguments: object) -> object:
        return object()

    call = create = append = set_items = set_state = _ignore

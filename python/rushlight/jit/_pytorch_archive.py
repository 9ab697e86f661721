"""Reads the archives that PyTorch's jit.save writes.

One holds a pickle of the objects, a pickle of constants, their storages, and source text for each
class and function. The pickles go through the restricted unpickler, and the text is compiled.
"""

from __future__ import annotations

import pickle
from typing import Any

from rushlight import _C
from rushlight._C import _io
from rushlight.jit._pytorch_archive_code import Program, SavedClass, SavedEnum
from rushlight.jit._script import types
from rushlight.serialization import policy
from rushlight.serialization.storages import Reference, StorageLoader

# Before 3, the text meant other things by `div` and `full`; PyTorch 2.13 writes 10 at most.
VERSIONS = range(3, 11)


class _Records:
    """The files under the archive's one folder."""

    def __init__(self, source: _io.Source, folder: bytes) -> None:
        self._reader, self._folder = _io.ZipReader(source), folder
        inside = (name[len(folder) :] for name in self._reader.names() if name.startswith(folder))
        self.names = {name.decode(errors="replace") for name in inside}

    def _full_name(self, name: str) -> bytes:
        if name not in self.names:
            raise RuntimeError(f"jit.load: the archive is damaged: it has no record {name}")
        return self._folder + name.encode(errors="replace")

    def read(self, name: str) -> bytes:
        return self._reader.read(self._full_name(name))

    def read_storage(self, folder: str, reference: Reference) -> Any:
        name = f"{folder}/{reference.key}"
        if (size := self._reader.size_of(self._full_name(name))) != reference.nbytes:
            raise RuntimeError(
                f"jit.load: the archive is damaged: {name} has {size} bytes, not {reference.nbytes}"
            )
        return self._reader.read_storage(self._full_name(name))


def _first(value: Any, *tag: Any) -> Any:
    """What stands for the functions by which a pickle says the type of a list or a dict."""
    return value


class _Policy(policy.WeightsOnly):
    """Allows tensors, plain data, and the classes that the archive's own text declares."""

    def __init__(self, program: Program, storages: StorageLoader) -> None:
        super().__init__(storages)
        # What a user trusts in checkpoints has no place in a graph.
        self._globals = {k: x for k, x in self._globals.items() if id(x) not in self._trusted}
        self._trusted = set()
        self._program = program
        self._unfinished: dict[Any, SavedClass] = {}

    def find(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "__torch__":
            return self._program.class_named(f"{module}.{name}")
        if module == "torch.jit._pickle":
            return _first
        if f"{module}.{name}" not in self._globals:
            raise pickle.UnpicklingError(f"it names {module}.{name}, which no saved model needs")
        return super().find(module, name)

    def call(self, function: Any, arguments: Any) -> Any:
        if isinstance(function, SavedEnum):  # Its value stands where the arguments should.
            return arguments
        if function is _first and type(arguments) is tuple:
            return _first(*arguments)
        return super().call(function, arguments)

    def create(self, kind: Any, arguments: Any, keywords: Any) -> Any:
        if not isinstance(kind, SavedClass):
            return super().create(kind, arguments, keywords)
        made = _C.ScriptModule(kind.type.name)
        self._unfinished[made] = kind
        return made

    def set_state(self, target: Any, state: Any) -> None:
        if not isinstance(target, _C.ScriptModule) or target not in self._unfinished:
            raise pickle.UnpicklingError(f"it sets the state of a {type(target).__name__}")
        saved = self._unfinished[target]
        if "__setstate__" in saved.definitions:
            raise NotImplementedError(
                f"jit.load: {saved.type} is restored by running its __setstate__, and Rushlight "
                "runs nothing while it loads"
            )
        self.allowance.spend(saved.items_per_instance)
        for name, declared in saved.attributes.items():
            value = state[name]
            self.check(value)
            role = saved.role_of(name)
            stored = value._type() if role == "module" else types.to_graph(declared)
            target._add(name, stored, role, value)
        for name, (declared, value) in saved.constants.items():
            self.allowance.spend_on(value)
            target._add(name, types.to_graph(declared), "plain", value)
        if saved.constants:
            names = types.to_graph(types.list_of(types.STR))
            target._add("_constants", names, "plain", [*saved.constants])
        del self._unfinished[target]
        self._program.instances.append((target, saved))

    def check(self, value: Any) -> None:
        # A graph's value has no shared parts, so each is copied as often as it appears.
        self.allowance.spend_on(value)
        pending, seen = [value], set()
        while pending:
            part = pending.pop()
            if isinstance(part, _C.ScriptModule) and part in self._unfinished:
                raise pickle.UnpicklingError("an object holds itself, or one that is not whole")
            if isinstance(part, list | tuple | dict) and id(part) not in seen:
                seen.add(id(part))
                pending += [*part, *part.values()] if isinstance(part, dict) else part


def _unpickle(records: _Records, name: str, program: Program, map_location: Any) -> Any:
    is_big_endian = "byteorder" in records.names and records.read("byteorder") == b"big"
    storages = StorageLoader(lambda r: records.read_storage(name, r), map_location, is_big_endian)
    allowed = _Policy(program, storages)
    try:
        pickled = records.read(f"{name}.pkl")
        if name == "constants":
            program.steps.earn(len(pickled))
        value = _io.unpickle(pickled, allowed)
        allowed.check(value)
    except (
        AttributeError,
        LookupError,
        OverflowError,
        TypeError,
        ValueError,
        pickle.PickleError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise RuntimeError(f"jit.load: cannot read {name}.pkl: {cause}") from None
    return value


def load(source: _io.Source, folder: bytes, map_location: Any, extra_files: Any) -> Any:
    """Gives a `_C.ScriptModule`, and fills in `extra_files`."""
    records = _Records(source, folder)
    try:
        root = _module_in(records, map_location)
    except RecursionError:
        raise RuntimeError("jit.load: the archive's text or values nest too deeply") from None
    for name in extra_files or ():
        is_there = f"extra/{name}" in records.names
        extra_files[name] = records.read(f"extra/{name}") if is_there else b""
    return root


def _module_in(records: _Records, map_location: Any) -> Any:
    version = records.read(
        ".data/version" if ".data/version" in records.names else "version"
    ).strip()
    if not (version.isdigit() and len(version) < 4 and int(version) in VERSIONS):
        raise RuntimeError(
            f"jit.load: the archive has version {version[:20].decode(errors='replace')}, and "
            f"Rushlight reads PyTorch's versions {VERSIONS[0]} to {VERSIONS[-1]}"
        )
    program = Program(records.names, records.read)
    program.constants = _unpickle(records, "constants", program, map_location)
    root = _unpickle(records, "data", program, map_location)
    if not isinstance(root, _C.ScriptModule) or type(program.constants) is not tuple:
        raise RuntimeError("jit.load: the archive is damaged: its pickles do not hold a module")
    program.add_methods(root)
    return root

"""torch.load."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import stat
from collections.abc import Iterator
from mmap import MAP_SHARED
from typing import Any

import rushlight
from rushlight._C import _io
from rushlight.serialization import formats, names, policy, settings
from rushlight.serialization.storages import StorageLoader

Checkpoint = formats.Archive | formats.Legacy


def load(
    f: Any,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Reads what Rushlight or PyTorch saved, from a path or a binary file object.

    map_location  A device, a dict from saved locations to devices, or a function of a storage and
                  its saved location. By default everything comes to the CPU.
    weights_only  Unless it is False, the file can hold only tensors, plain data and what
                  `add_safe_globals` allows, and no code of its choosing runs.
    mmap          Maps the file, so that tensors are read as they are used. Checksums go unchecked.
    """
    is_restricted = _is_restricted(weights_only, pickle_module)
    if not (
        callable(map_location)
        or isinstance(map_location, (type(None), str, dict, rushlight.device))
    ):
        raise TypeError(f"load: map_location cannot be a {type(map_location).__name__}")
    pickle_load_args.setdefault("encoding", "utf-8")
    with _opened(f, bool(mmap)) as checkpoint:
        storages = StorageLoader(checkpoint.read_storage, map_location, checkpoint.is_big_endian)
        if is_restricted:
            allowed = policy.WeightsOnly(storages, **pickle_load_args)
            with policy.plain_errors():
                return _io.unpickle(checkpoint.pickle, allowed)
        return _unpickle_freely(
            checkpoint.pickle, storages, pickle_module or pickle, pickle_load_args
        )


def get_unsafe_globals_in_checkpoint(f: Any) -> list[str]:
    """The names that would have to be declared safe for `load` to accept the file."""
    with _opened(f, False) as checkpoint, policy.plain_errors():
        _io.unpickle(checkpoint.pickle, survey := policy.Survey())
    return sorted(survey.globals - policy.allowed_globals().keys())


def _is_restricted(weights_only: bool | None, pickle_module: Any) -> bool:
    always, by_default_not = (
        os.environ.get(name, "").lower() in ("1", "y", "yes", "true")
        for name in ("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
    )
    if weights_only is None:
        weights_only = pickle_module is None and not by_default_not
    if (always or weights_only) and pickle_module is not None:
        raise RuntimeError("load: a pickle_module cannot be used with weights_only=True")
    return always or bool(weights_only)


@contextlib.contextmanager
def _opened(f: Any, is_mapped: bool) -> Iterator[Checkpoint]:
    if not formats.is_path(f):
        formats.check_file_object(f, "read", "load")
        if is_mapped:
            raise ValueError("load: mmap=True needs a path, not a file object")
        source = formats.source_of(f)
        checkpoint = _recognised(source)
        yield checkpoint
        if formats.can_seek(f):
            f.seek(0, os.SEEK_END)
            f.seek(f.tell() - source.size + checkpoint.end)
        return
    is_shared = is_mapped and settings.get_default_mmap_options() == MAP_SHARED
    with open(f, "r+b" if is_shared else "rb") as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            with _opened(file, is_mapped) as checkpoint:
                yield checkpoint
            return
        checkpoint = _recognised(_io.Source.from_descriptor(file.fileno()))
    if is_mapped:
        if not isinstance(checkpoint, formats.Archive):
            raise RuntimeError("load: mmap=True needs a file in the zip format: save it again")
        checkpoint.reader.map_records(shared=is_shared)
    yield checkpoint


def _recognised(source: _io.Source) -> Checkpoint:
    return formats.Archive(source) if source.is_zip() else formats.Legacy(source)


def _unpickle_freely(
    pickled: bytes, storages: StorageLoader, pickle_module: Any, options: dict[str, Any]
) -> Any:
    unpickler = _unpickler_class(pickle_module.Unpickler)(io.BytesIO(pickled), **options)
    unpickler.persistent_load = storages
    return unpickler.load()


def _unpickler_class(base: Any) -> Any:
    class Unpickler(base):
        def find_class(self, module: str, name: str) -> Any:
            if module == "torch.cuda" and name.endswith("Storage"):
                module = "torch"
            return super().find_class(names.module_here(module, name), name)

    return Unpickler

"""torch.save."""

from __future__ import annotations

import io
import os
import pickle
from typing import Any

import rushlight
from rushlight._C import _io
from rushlight.serialization import formats, names
from rushlight.serialization.storages import Reference
from rushlight.storage import CLASS_OF, TypedStorage, UntypedStorage, untyped

DEFAULT_PROTOCOL = 2
_STORAGE_TYPES = {TypedStorage, UntypedStorage, *CLASS_OF.values()}


def save(
    obj: object,
    f: Any,
    pickle_module: Any = pickle,
    pickle_protocol: int = DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
    _disable_byteorder_record: bool = False,
) -> None:
    """Writes `obj` to a path or a binary file object, in a form that PyTorch opens too.

    Tensors that share memory still do when loaded, so a view takes its whole storage along. A path
    keeps its old contents until the new ones are complete.
    """
    if formats.is_path(f):
        f = os.fsencode(f)
    else:
        formats.check_file_object(f, "write", "save")
    if pickle_protocol in (0, 1):
        raise ValueError(f"save: pickle_protocol must be from 2 to 5, but is {pickle_protocol}")
    is_zip = _use_new_zipfile_serialization
    pickled, storages = _pickle(obj, pickle_module, pickle_protocol, is_zip)
    if is_zip:
        formats.Archive.write(f, pickled, storages, not _disable_byteorder_record)
    else:
        formats.Legacy.write(f, pickled, storages, pickle_protocol)


def _pickle(
    obj: object, pickle_module: Any, protocol: int, is_zip: bool
) -> tuple[bytes, formats.Storages]:
    storages: formats.Storages = {}
    references: dict[int, Reference] = {}

    def refer_to(storage: Any) -> tuple[Any, ...]:
        kind = CLASS_OF[storage.dtype] if isinstance(storage, TypedStorage) else UntypedStorage
        reference = references.get(storage._cdata)
        # Empty storages have nothing to share.
        if reference is None or not storage.nbytes():
            reference = references[storage._cdata] = Reference(
                kind, str(len(storages)), "cpu", len(storage)
            )
            whole = untyped(storage)
            storages[reference] = (
                whole if whole.nbytes() == reference.nbytes else whole[: reference.nbytes]
            )
        elif reference.kind is not kind:
            raise RuntimeError(
                f"save: cannot save tensors that view the same memory as {reference.dtype} and as "
                "another dtype: clone() one of them"
            )
        return ("storage", *(reference[:-1] if is_zip else reference))

    class Pickler(pickle_module.Pickler):
        def persistent_id(self, value: object) -> Any:
            return refer_to(value) if type(value) in _STORAGE_TYPES else None

        def reducer_override(self, value: object) -> Any:
            if type(value) is rushlight.layout:
                return names._get_layout, (str(value),)
            inherited = getattr(super(), "reducer_override", None)
            return inherited(value) if inherited else NotImplemented

    buffer = io.BytesIO()
    Pickler(buffer, protocol=protocol).dump(obj)
    pickled, found = _io.rename_modules(buffer.getvalue(), names.module_in_file), storages.copy()
    # The class above is part of a reference cycle, which must not keep the memory alive.
    storages.clear()
    return pickled, found

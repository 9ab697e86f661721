"""Teaches multiprocessing's pickler to send a storage as the descriptor of its shared memory.

Every kind of tensor pickles as calls on its storages, so this serves all of them.
"""

from __future__ import annotations

import os
import pickle
import weakref
from multiprocessing import context, reduction
from multiprocessing.reduction import ForkingPickler
from typing import Any

from rushlight._C import Tensor, UntypedStorage
from rushlight.storage import CLASS_OF, TypedStorage, untyped

__all__ = ["ForkingPickler", "init_reductions", "reduce_storage", "reduce_tensor"]

# Pickle knows an object again by its identity, but a storage has many Python objects. The first
# stands for the others, so that a message carries each descriptor once.
_representatives: weakref.WeakValueDictionary[int, UntypedStorage] = weakref.WeakValueDictionary()
# A new process inherits descriptors only after its arguments are pickled: they must stay open.
_inherited: weakref.WeakKeyDictionary[Any, list[UntypedStorage]] = weakref.WeakKeyDictionary()


def _receive_storage(handle: Any, nbytes: int) -> UntypedStorage:
    try:
        descriptor = handle.detach()
    except (FileNotFoundError, ConnectionError, EOFError) as error:
        error.add_note("A process that sends a tensor must live until the tensor is received.")
        raise
    try:
        return UntypedStorage._open_shared(descriptor, nbytes)  # type: ignore[attr-defined]
    finally:
        os.close(descriptor)


def _typed(storage: UntypedStorage, dtype: Any) -> TypedStorage:
    return TypedStorage(wrap_storage=storage, dtype=dtype)


def reduce_storage(storage: UntypedStorage | TypedStorage) -> tuple[Any, ...]:
    if isinstance(storage, TypedStorage):
        return _typed, (storage.untyped(), storage.dtype)
    if not storage.nbytes():
        return UntypedStorage, ()
    representative = _representatives.setdefault(storage._cdata, storage)
    if representative is not storage:
        return untyped, (representative,)
    storage.share_memory_()
    if child := context.get_spawning_popen():
        _inherited.setdefault(child, []).append(storage)
    return _receive_storage, (reduction.DupFd(storage._shared_descriptor()), storage.nbytes())


def reduce_tensor(tensor: Tensor) -> Any:
    if tensor.requires_grad and not tensor.is_leaf:
        raise RuntimeError(
            "cannot send a tensor that has a grad_fn, as autograd does not cross processes: "
            "detach() it first"
        )
    return tensor.__reduce_ex__(pickle.HIGHEST_PROTOCOL)


def init_reductions() -> None:
    ForkingPickler.register(Tensor, reduce_tensor)
    for kind in UntypedStorage, TypedStorage, *CLASS_OF.values():
        ForkingPickler.register(kind, reduce_storage)


init_reductions()

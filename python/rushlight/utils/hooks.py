"""The handle that registering a hook returns."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from typing import Any


class RemovableHandle:
    """Names one entry of a table of hooks, and of the tables in `extra_dict` that describe it."""

    next_id = 0

    def __init__(self, hooks_dict: Any, *, extra_dict: Any = None) -> None:
        self.id = RemovableHandle.next_id
        RemovableHandle.next_id += 1
        extras = [extra_dict] if isinstance(extra_dict, dict) else extra_dict or []
        self._tables = [weakref.ref(table) for table in (hooks_dict, *extras)]

    def remove(self) -> None:
        for reference in self._tables:
            if (table := reference()) is not None:
                table.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __getstate__(self) -> tuple[Any, int, list[Any]]:
        first, *extras = [
            OrderedDict[int, Any]() if ref() is None else ref() for ref in self._tables
        ]
        return first, self.id, extras

    def __setstate__(self, state: tuple[Any, int, list[Any]]) -> None:
        first, self.id, extras = state
        self._tables = [weakref.ref(table) for table in (first, *extras)]
        RemovableHandle.next_id = max(RemovableHandle.next_id, self.id + 1)


def add_hook(
    table: OrderedDict[int, Any], hook: Any, prepend: bool = False, *marks: dict[int, bool]
) -> RemovableHandle:
    """Puts a hook in its table, and its id in each of `marks`."""
    handle = RemovableHandle(table, extra_dict=marks)
    table[handle.id] = hook
    if prepend:
        table.move_to_end(handle.id, last=False)
    for mark in marks:
        mark[handle.id] = True
    return handle

"""The types that scripted functions are annotated with."""

# ruff: noqa: F401, UP035
from typing import Any, Dict, List, Optional, Tuple


class _NumberOrList:
    """`BroadcastingList2[int]` is one int, or a list of two."""

    def __class_getitem__(cls, element: Any) -> Any:
        return element | list[element]


BroadcastingList1 = BroadcastingList2 = BroadcastingList3 = _NumberOrList

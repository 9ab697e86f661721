"""The types that scripted functions are annotated with."""

# ruff: noqa: F401, UP035
from types import GenericAlias
from typing import Any, Dict, List, Optional, Tuple, Union


class _NumberOrList:
    """`BroadcastingList2[int]` is a list of two ints, for which one int may stand."""

    broadcasts_to: int

    def __class_getitem__(cls, element: Any) -> Any:
        return GenericAlias(cls, (element,))


class BroadcastingList1(_NumberOrList):
    broadcasts_to = 1


class BroadcastingList2(_NumberOrList):
    broadcasts_to = 2


class BroadcastingList3(_NumberOrList):
    broadcasts_to = 3

"""Training on ranks that have different numbers of batches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight import distributed as dist

__all__ = ["Join", "JoinHook", "Joinable"]


class JoinHook:
    def main_hook(self) -> None:
        """Makes one step's collective calls, on a rank that has no more data."""

    def post_hook(self, is_last_joiner: bool) -> None:
        """Runs once, when no rank has any."""


class Joinable:
    """Calls Join.notify_join_context before the collectives of each step."""

    _join: Join | None = None

    def join_hook(self, **kwargs: Any) -> JoinHook:
        raise NotImplementedError(f"{type(self).__name__} does not define join_hook")

    @property
    def join_process_group(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define join_process_group")


class Join:
    """A rank that leaves this context goes on answering the others' calls until all have left."""

    def __init__(
        self,
        joinables: Sequence[Joinable],
        enable: bool = True,
        throw_on_early_termination: bool = False,
        **kwargs: Any,
    ) -> None:
        if len({id(joinable.join_process_group) for joinable in joinables}) != 1:
            raise ValueError("Join needs at least one joinable, and all on one process group")
        self._joinables, self._group = list(joinables), joinables[0].join_process_group
        self._is_enabled, self._throws = enable, throw_on_early_termination
        self._hooks = [joinable.join_hook(**kwargs) for joinable in joinables]

    def __enter__(self) -> None:
        for joinable in self._joinables:
            joinable._join = self if self._is_enabled else None

    def __exit__(self, kind: type | None, *details: object) -> None:
        for joinable in self._joinables:
            joinable._join = None
        if kind is not None or not self._is_enabled:
            return
        is_last = True
        while self._count_working(False).result()[0]:
            is_last = False
            for hook in self._hooks:
                hook.main_hook()
        for hook in self._hooks:
            hook.post_hook(is_last)

    def _count_working(self, is_working: bool) -> dist.Work:
        count: Tensor = rushlight.tensor([int(is_working)], device="cpu")
        work = dist.all_reduce(count, group=self._group, async_op=True)
        if self._throws and 0 < work.result()[0] < dist.get_world_size(self._group):
            raise RuntimeError("at least one rank has run out of inputs, so all ranks stop")
        return work

    @staticmethod
    def notify_join_context(joinable: Joinable) -> dist.Work | None:
        """For the first joinable, the count of the ranks that still have data."""
        join = joinable._join
        return join._count_working(True) if join and join._joinables[0] is joinable else None

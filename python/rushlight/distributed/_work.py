"""The handle on a call that goes on in the background."""

from __future__ import annotations

import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from rushlight import Tensor
from rushlight.distributed._stores import seconds_in
from rushlight.futures import Future

__all__ = ["Work"]


class Work:
    """The tensors must be left alone until it is done. `finish` runs once, when that is seen."""

    def __init__(
        self, calls: list[Any], results: list[Tensor], finish: Callable[[], None] | None = None
    ) -> None:
        self._calls, self._results, self._finish = calls, results, finish
        self._lock = threading.Lock()
        self._future: Future[list[Tensor]] | None = None
        for call in calls:
            call.run_in_background()

    def wait(self, timeout: timedelta | None = None) -> bool:
        for call in self._calls:
            call.wait(None if timeout is None else seconds_in(timeout))
        with self._lock:
            finish, self._finish = self._finish, None
            if finish:
                finish()
        return True

    synchronize = wait

    def exception(self) -> Exception | None:
        if not all(call.is_done() for call in self._calls):
            return None
        try:
            self.wait()
        except RuntimeError as error:
            return error
        return None

    def is_completed(self) -> bool:
        is_done = all(call.is_done() for call in self._calls)
        self.exception()
        return is_done

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Tensor]:
        self.wait()
        return self._results

    def source_rank(self) -> int:
        """The sender's rank in the group, for a receive that is done."""
        return self._calls[0].peer()

    _source_rank = source_rank

    def get_future(self) -> Future[list[Tensor]]:
        def complete(future: Future[list[Tensor]]) -> None:
            try:
                results = self.result()
            except Exception as error:
                return future.set_exception(error)
            future.set_result(results)

        if self._future is None:
            self._future = Future()
            threading.Thread(target=complete, args=[self._future], daemon=True).start()
        return self._future

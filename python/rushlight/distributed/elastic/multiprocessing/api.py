"""How a launcher that is told to stop unwinds."""

import signal


class SignalException(Exception):  # noqa: N818
    def __init__(self, msg: str, sigval: signal.Signals) -> None:
        super().__init__(msg)
        self.sigval = sigval

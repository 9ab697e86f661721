"""Anomaly mode: an error or a NaN in backward names the forward line that led to it.

It records a stack for each operator, so it is for debugging only.
"""

import os

from rushlight import _C

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def describe_caller() -> str:
    import traceback

    frames = [
        frame for frame in traceback.extract_stack() if not frame.filename.startswith(_PACKAGE)
    ]
    return "".join(traceback.format_list(frames))


class set_detect_anomaly:
    """Takes effect when it is made, so that it also works as a plain call."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = _C.is_anomaly_enabled(), _C.is_anomaly_check_nan_enabled()
        _C.set_anomaly_enabled(mode, check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _C.set_anomaly_enabled(*self._before)


class detect_anomaly:
    def __init__(self, check_nan: bool = True) -> None:
        self.check_nan = check_nan

    def __enter__(self) -> None:
        self._setting = set_detect_anomaly(True, self.check_nan)

    def __exit__(self, *exception: object) -> None:
        self._setting.__exit__()

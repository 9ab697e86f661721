"""`with no_dispatch():` skips dispatch modes and subclasses."""

from rushlight import _C

no_dispatch = _C._DisableTorchDispatch

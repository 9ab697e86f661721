"""The exceptions of torch.distributed."""

__all__ = ["DistBackendError", "DistError", "DistNetworkError", "DistStoreError", "QueueEmptyError"]


class DistError(RuntimeError):
    pass


class DistBackendError(DistError):
    """MPI could not start."""


class DistNetworkError(DistError):
    """A store could not be served or reached."""


class DistStoreError(DistError):
    """A store's key did not come in time, or holds the wrong kind of value."""


class QueueEmptyError(DistStoreError):
    pass

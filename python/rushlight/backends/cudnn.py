"""cuDNN's switches. Scripts set them on any machine; on a CPU they govern nothing."""

enabled = True
benchmark = False
deterministic = False
allow_tf32 = True


def is_available() -> bool:
    return False


def version() -> int | None:
    return None

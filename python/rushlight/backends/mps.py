"""Apple's GPU back end, which is absent."""


def is_available() -> bool:
    return False


is_built = is_available

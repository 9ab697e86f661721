"""The named tuples that operators with several results give, such as `max` and `sort`."""

from rushlight import _C


def __getattr__(name: str) -> type:
    found = _C._return_type(name)
    if found is None:
        raise AttributeError(f"no operator named '{name}' returns a named tuple")
    return found

"""The type of `__version__`."""

from __future__ import annotations


def _release(version: object) -> tuple[int, ...]:
    """The leading numbers of "2.1.0a0+cpu" or (2, 1), without trailing zeros."""
    text = ".".join(map(str, version)) if isinstance(version, tuple) else str(version)
    digits = text[: len(text) - len(text.lstrip("0123456789."))]
    numbers = [int(part) for part in digits.split(".") if part]
    while numbers and numbers[-1] == 0:
        numbers.pop()
    return tuple(numbers)


class TorchVersion(str):
    """Orders by number, so that 2.13 comes after 2.2. Its local part puts it after its release."""

    __slots__ = ()

    def _keys(self, other: object) -> tuple[tuple[object, ...], tuple[object, ...]]:
        ours, theirs = ((_release(v), str(v).partition("+")[2]) for v in (self, other))
        return ours, theirs

    def __lt__(self, other: object) -> bool:
        ours, theirs = self._keys(other)
        return ours < theirs

    def __gt__(self, other: object) -> bool:
        ours, theirs = self._keys(other)
        return ours > theirs

    def __le__(self, other: object) -> bool:
        return not self > other

    def __ge__(self, other: object) -> bool:
        return not self < other


__version__ = TorchVersion("2.13.0+rushlight.0.1.0")

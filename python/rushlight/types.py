"""Names for type annotations."""

from rushlight._C import Size, device

Number = int | float | bool
Device = device | str | int | None
_size = Size | list[int] | tuple[int, ...]

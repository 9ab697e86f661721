"""Names for type annotations."""

from rushlight._C import Size, device, dtype

Number = int | float | bool
Device = device | str | int | None
_size = Size | list[int] | tuple[int, ...]
_device = device
_dtype = dtype

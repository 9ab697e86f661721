"""Building a module without paying for its initialisation."""

from __future__ import annotations

from typing import Any

from rushlight.nn.modules.module import Module


def skip_init(module_cls: Any, *args: Any, device: Any = "cpu", **kwargs: Any) -> Any:
    """A module whose tensors are uninitialised memory. Its constructor must take `device`."""
    if not (isinstance(module_cls, type) and issubclass(module_cls, Module)):
        raise RuntimeError(f"skip_init needs a subclass of Module, got {module_cls!r}")
    return module_cls(*args, device="meta", **kwargs).to_empty(device=device)

"""Wrappers that spread a module over processes, or over devices, of which there is only one."""

import importlib
from collections.abc import Sequence
from typing import Any

from rushlight.nn.modules import Module


class DataParallel(Module):
    """With no accelerator it calls the module, and gives its keys the prefix `module.`."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[object] | None = None,
        output_device: object = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module = module
        self.device_ids: list[int] = []

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)


def __getattr__(name: str) -> Any:
    if name not in ("DistributedDataParallel", "distributed"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = importlib.import_module(f"{__name__}.distributed")
    return getattr(home, name, home)

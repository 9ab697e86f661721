"""DataParallel, which spreads a batch over the devices, of which there is only one."""

from collections.abc import Sequence
from typing import Any

from rushlight.nn.modules import Module

__all__ = ["DataParallel"]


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

"""What `compile` makes of a module."""

from typing import Any

from rushlight._C import CompiledFunction
from rushlight.nn import Module


class OptimizedModule(Module):
    """Holds the module as `_orig_mod`, the prefix that checkpoints of compiled models carry."""

    def __init__(self, module: Module, records: bool = True) -> None:
        super().__init__()
        self._records = records
        self._orig_mod = module
        self.training = module.training

    def __getattr__(self, name: str) -> Any:
        module = super().__getattr__("_orig_mod")
        return module if name == "_orig_mod" else getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or name == "_orig_mod" or not vars(self).get("_modules"):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)
        if name == "_orig_mod":
            vars(self)["forward"] = CompiledFunction(value) if self._records else value.__call__

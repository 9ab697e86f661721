"""What `compile` makes of a module."""

from typing import Any

from rushlight._C import CompiledFunction
from rushlight.nn import Module
from rushlight.nn.modules._hooks import HOOKS_EXIST


class OptimizedModule(Module):
    """Holds the module as `_orig_mod`, the prefix that checkpoints of compiled models carry."""

    def __init__(self, module: Module, records: bool = True) -> None:
        super().__init__()
        self._records = records
        self._orig_mod = module

    @property
    def training(self) -> bool:
        """The module's own. A frozen module has no mode."""
        return getattr(self._orig_mod, "training", False)

    @property
    def __call__(self) -> Any:
        """Without hooks it skips both modules' call protocols, which a small model would feel."""
        return super().__call__ if HOOKS_EXIST else self._without_hooks

    def __getattr__(self, name: str) -> Any:
        module = super().__getattr__("_orig_mod")
        return module if name == "_orig_mod" else getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "training":
            if hasattr(self._orig_mod, name):
                self._orig_mod.training = value
        elif name in vars(self) or name == "_orig_mod" or not vars(self).get("_modules"):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)
        if name == "_orig_mod":
            self._wrap(value)
        elif name == "forward":
            self.__dict__["_without_hooks"] = value

    def __delattr__(self, name: str) -> None:
        if name in vars(self):
            super().__delattr__(name)
        else:
            delattr(self._orig_mod, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self._orig_mod)})

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __bool__(self) -> bool:
        return bool(self._orig_mod)

    def _wrap(self, module: Module) -> None:
        forward = direct = CompiledFunction(module) if self._records else module.__call__
        if self._records and type(module).__call__ is Module.__call__:
            direct = CompiledFunction(module, "forward")
        self.__dict__.update(forward=forward, _without_hooks=direct)

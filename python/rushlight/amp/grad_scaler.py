"""Loss scaling, which keeps small float16 gradients from rounding to zero."""

from __future__ import annotations

import enum
import math
import warnings
from typing import Any

import rushlight
from rushlight import Tensor

_OPTIONS = ("growth_factor", "backoff_factor", "growth_interval")


class OptState(enum.Enum):
    READY = 0
    UNSCALED = 1
    STEPPED = 2


class GradScaler:
    """Skips a step whose gradients overflow and lowers the scale; raises it after a calm spell."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and device == "cuda":
            warnings.warn("CUDA is not available: GradScaler is disabled", stacklevel=2)
            enabled = False
        if enabled and not 0 < backoff_factor < 1 < growth_factor:
            factors = f"{backoff_factor=} and {growth_factor=}"
            raise AssertionError(f"GradScaler needs 0 < backoff < 1 < growth, got {factors}")
        self._device, self._enabled = device, enabled
        self._scale = rushlight.full((), init_scale, dtype=rushlight.float32, device="cpu")
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval, self._growth_tracker = growth_interval, 0
        # By the optimiser's id, since the last update.
        self._stages: dict[int, OptState] = {}
        self._overflowed: set[int] = set()

    def scale(self, outputs: Any) -> Any:
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            return outputs * self._scale
        if not hasattr(outputs, "__iter__") or isinstance(outputs, str):
            raise ValueError(f"scale takes tensors, got a {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    def unscale_(self, optimizer: Any) -> None:
        """Divides the gradients by the scale, as clipping needs. `step` does it otherwise."""
        if not self._enabled:
            return
        if id(optimizer) in self._stages:
            raise RuntimeError("unscale_() or step() has been called since the last update()")
        params = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        grads = [parameter.grad for parameter in params if parameter.grad is not None]
        if any(grad.dtype == rushlight.float16 for grad in grads):
            raise ValueError("cannot unscale float16 gradients: keep the parameters in float32")
        inverse = 1 / self.get_scale() if self.get_scale() else math.inf
        with rushlight.no_grad():
            for grad in grads:
                values = (grad._values() if grad.is_sparse else grad).mul_(inverse)
                if not values.isfinite().all():
                    self._overflowed.add(id(optimizer))
        self._stages[id(optimizer)] = OptState.UNSCALED

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("an enabled GradScaler cannot step with a closure")
        if self._stages.get(id(optimizer)) is not OptState.UNSCALED:
            self.unscale_(optimizer)
        self._stages[id(optimizer)] = OptState.STEPPED
        return None if id(optimizer) in self._overflowed else optimizer.step(*args, **kwargs)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale = rushlight.full_like(self._scale, float(new_scale))
        elif not self._stages:
            raise AssertionError("update() needs a call of step() or unscale_() before it")
        elif self._overflowed:
            self._scale, self._growth_tracker = self._scale * self._backoff_factor, 0
        else:
            self._growth_tracker += 1
            if self._growth_tracker >= self._growth_interval:
                grown = self._scale * self._growth_factor
                self._scale, self._growth_tracker = grown if grown.isfinite() else self._scale, 0
        self._stages, self._overflowed = {}, set()

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return float(self._scale) if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        if not self._enabled:
            return {}
        options = {name: getattr(self, f"_{name}") for name in _OPTIONS}
        return {"scale": self.get_scale(), **options, "_growth_tracker": self._growth_tracker}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("the state dict is empty, as that of a disabled GradScaler is")
        self._scale = rushlight.full_like(self._scale, state_dict["scale"])
        self._growth_tracker = state_dict["_growth_tracker"]
        vars(self).update({f"_{name}": state_dict[name] for name in _OPTIONS})

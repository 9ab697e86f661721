"""An optimiser that skips a step whose gradients overflow, without waiting for the device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight._missing import missing_names as _missing_names

__all__ = ["SGD"]


@rushlight.no_grad()
def _xla_sgd_optimizer_step_(
    step: Tensor,
    param: Tensor,
    buf: Tensor,
    found_inf: Tensor,
    d_p: Tensor,
    weight_decay: float,
    momentum: float,
    lr: float,
    dampening: float,
    nesterov: bool,
    maximize: bool = False,
) -> None:
    """Where `found_inf` is not zero, leaves the count, the parameter and the buffer as they are."""
    skips = found_inf.reshape(()) != 0
    direction = -d_p if maximize else d_p
    if weight_decay:
        direction = direction.add(param, alpha=weight_decay)
    if momentum:
        blended = (buf * momentum).add(direction, alpha=1 - dampening)
        velocity = direction.where(step.reshape(()) == 0, blended)
        buf.copy_(buf.where(skips, velocity))
        direction = direction.add(velocity, alpha=momentum) if nesterov else velocity
    param.copy_(param.where(skips, param.add(direction, alpha=-lr)))
    step.add_(~skips)


class SGD(rushlight.optim.SGD):
    def step(
        self, closure: Callable[[], Any] | None = None, found_inf: Tensor | None = None
    ) -> Any:
        if found_inf is None:
            return super().step(closure)
        if found_inf.numel() != 1:
            raise ValueError(f"found_inf is one number, but it has shape {tuple(found_inf.shape)}")
        with rushlight.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            names = "weight_decay", "momentum", "lr", "dampening", "nesterov", "maximize"
            options = [group[name] for name in names]
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                state = self.state[parameter]
                has_moved = state.get("momentum_buffer") is not None
                if "step" not in state:
                    state["step"] = rushlight.full((), float(has_moved), device=parameter.device)
                if not has_moved and group["momentum"]:
                    state["momentum_buffer"] = rushlight.zeros_like(parameter)
                count, buffer = state["step"], state.get("momentum_buffer", parameter)
                # A checkpoint brings counts back on the CPU.
                count = state["step"] = count.to(parameter.device)
                _xla_sgd_optimizer_step_(
                    count, parameter, buffer, found_inf, parameter.grad, *options
                )
        return loss


__getattr__ = _missing_names(__name__)

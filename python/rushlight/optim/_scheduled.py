"""Elementwise methods whose step size or momentum follows a rule of its own."""

from __future__ import annotations

import rushlight
from rushlight import Tensor
from rushlight.optim._adaptive import State, _average_square, _Elementwise
from rushlight.optim.optimizer import Group, ParamsT, options_in


def _scalar(value: float) -> Tensor:
    return rushlight.full((), value, dtype=rushlight.float32, device="cpu")


class NAdam(_Elementwise):
    """Adam with Nesterov's look-ahead, and a momentum that warms up."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, **options_in(locals()))

    def _first_state(self, group: Group, parameter: Tensor) -> State:
        return {"mu_product": _scalar(1)}

    def _direction(self, group: Group, grad: Tensor, state: State, step: float) -> Tensor:
        beta1, beta2 = group["betas"]
        now, then = (
            beta1 * (1 - 0.96 ** (t * group["momentum_decay"]) / 2) for t in (step, step + 1)
        )
        product = float(state["mu_product"].mul_(now))
        ahead = state["exp_avg"].lerp_(grad, 1 - beta1) * (then / (1 - product * then))
        square = _average_square(state["exp_avg_sq"], grad, beta2) / (1 - beta2**step)
        return ahead.add_(grad, alpha=(1 - now) / (1 - product)).div_(
            square.sqrt_().add_(group["eps"])
        )


class ASGD(_Elementwise):
    """SGD with a decaying rate. `state["ax"]` averages the iterates from step `t0` on."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, **options_in(locals()))

    def _state_names(self, group: Group) -> list[str]:
        return ["ax"]

    def _first_state(self, group: Group, parameter: Tensor) -> State:
        return {"eta": _scalar(float(group["lr"])), "mu": _scalar(1)}

    def _move(
        self, group: Group, parameter: Tensor, grad: Tensor, state: State, step: float
    ) -> None:
        lr, rate = float(group["lr"]), float(state["eta"])
        parameter.mul_(1 - group["lambd"] * rate).sub_(grad, alpha=rate)
        state["ax"].lerp_(parameter, float(state["mu"]))
        state["eta"].fill_(lr / (1 + group["lambd"] * lr * step) ** group["alpha"])
        state["mu"].fill_(1 / max(1, step - group["t0"]))


class Rprop(_Elementwise):
    """Steps by the gradient's sign. Each step size grows while that sign holds."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, **options_in(locals()))
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Rprop: etas must be in (0, 1) and above 1, got {etas}")

    def _state_names(self, group: Group) -> list[str]:
        return ["prev"]

    def _first_state(self, group: Group, parameter: Tensor) -> State:
        size = float(group["lr"]) * (1 + 1j if parameter.is_complex() else 1)
        return {"step_size": rushlight.full_like(parameter, size)}

    def _move(
        self, group: Group, parameter: Tensor, grad: Tensor, state: State, step: float
    ) -> None:
        agreement, (shrink, grow) = grad * state["prev"], group["etas"]
        flipped, factor = agreement < 0, rushlight.ones_like(grad).masked_fill_(agreement > 0, grow)
        sizes = state["step_size"].mul_(factor.masked_fill_(flipped, shrink))
        signs = state["prev"].copy_(grad).masked_fill_(flipped, 0).sign()
        parameter.addcmul_(signs, sizes.clamp_(*group["step_sizes"]), value=-1)

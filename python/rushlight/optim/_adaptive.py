"""The other adaptive methods, each a rule for one parameter written in general operators."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.optim.optimizer import BuiltinOptimizer, Group, ParamsT

State = dict[str, Any]


class _Elementwise(BuiltinOptimizer):
    """Counts the step and applies `maximize` and weight decay, then subtracts lr * `_direction`."""

    def _state_names(self, group: Group) -> list[str]:
        return ["exp_avg", "exp_avg_sq"]

    def _direction(self, group: Group, grad: Tensor, state: State, step: float) -> Tensor:
        raise NotImplementedError

    def _first_state(self, group: Group, parameter: Tensor) -> State:
        """The entries that do not begin as zeros."""
        return {}

    def _move(
        self, group: Group, parameter: Tensor, grad: Tensor, state: State, step: float
    ) -> None:
        parameter.sub_(self._direction(group, grad, state, step), alpha=float(group["lr"]))

    def _update(self, group: Group, params: list[Tensor], grads: list[Tensor]) -> None:
        lr, decay = float(group["lr"]), group.get("weight_decay")
        states = self._states(params, *self._state_names(group))
        for parameter, grad, state in zip(params, grads, states, strict=True):
            step = float(state["step"].add_(1))
            if step == 1:
                state.update(self._first_state(group, parameter))
            grad = -grad if group["maximize"] else grad
            if decay and group.get("decoupled_weight_decay"):
                parameter.mul_(1 - lr * decay)
            elif decay:
                grad = grad.add(parameter, alpha=decay)
            if parameter.is_complex():  # The real and imaginary parts are separate coordinates.
                parameter, grad = rushlight.view_as_real(parameter), rushlight.view_as_real(grad)
                state = {
                    name: rushlight.view_as_real(x) if x.is_complex() else x
                    for name, x in state.items()
                }
            self._move(group, parameter, grad, state, step)


def _average_square(average: Tensor, sample: Tensor, keep: float) -> Tensor:
    return average.mul_(keep).addcmul_(sample, sample, value=1 - keep)


class RMSprop(_Elementwise):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
            capturable=capturable,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
        )

    def _state_names(self, group: Group) -> list[str]:
        optional = {"momentum_buffer": group["momentum"], "grad_avg": group["centered"]}
        return ["square_avg", *filter(optional.get, optional)]

    def _direction(self, group: Group, grad: Tensor, state: State, step: float) -> Tensor:
        variance = _average_square(state["square_avg"], grad, group["alpha"])
        if group["centered"]:
            variance = variance - state["grad_avg"].lerp_(grad, 1 - group["alpha"]).square()
        scaled = grad / variance.sqrt().add_(group["eps"])
        momentum = group["momentum"]
        return state["momentum_buffer"].mul_(momentum).add_(scaled) if momentum else scaled


class Adagrad(_Elementwise):
    _takes_sparse = True

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            fused=fused,
        )

    def _state_names(self, group: Group) -> list[str]:
        return ["sum"]

    def _direction(self, group: Group, grad: Tensor, state: State, step: float) -> Tensor:
        if step == 1:
            state["sum"].fill_(group["initial_accumulator_value"])
        slowdown = 1 + (step - 1) * group["lr_decay"]
        if not grad.is_sparse:
            spread = state["sum"].addcmul_(grad, grad).sqrt().add_(group["eps"])
            return grad / spread.mul_(slowdown)
        grad = grad.coalesce()
        sums = state["sum"].add_(grad.square()).sparse_mask(grad).values()
        scaled = grad.values() / sums.sqrt_().add_(group["eps"]).mul_(slowdown)
        return rushlight.sparse_coo_tensor(grad.indices(), scaled, grad.shape, is_coalesced=True)


class Adadelta(_Elementwise):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            rho=rho,
            eps=eps,
            weight_decay=weight_decay,
            foreach=foreach,
            capturable=capturable,
            maximize=maximize,
            differentiable=differentiable,
        )

    def _state_names(self, group: Group) -> list[str]:
        return ["square_avg", "acc_delta"]

    def _direction(self, group: Group, grad: Tensor, state: State, step: float) -> Tensor:
        rho, eps = group["rho"], group["eps"]
        square = _average_square(state["square_avg"], grad, rho)
        delta = (state["acc_delta"] + eps).div_(square + eps).sqrt_().mul_(grad)
        _average_square(state["acc_delta"], delta, rho)
        return delta


class Adamax(_Elementwise):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _state_names(self, group: Group) -> list[str]:
        return ["exp_avg", "exp_inf"]

    def _direction(self, group: Group, grad: Tensor, state: State, step: float) -> Tensor:
        beta1, beta2 = group["betas"]
        peak = state["exp_inf"].mul_(beta2).clamp_(min=grad.abs() + group["eps"])
        return state["exp_avg"].lerp_(grad, 1 - beta1) / (peak * (1 - beta1**step))


class RAdam(_Elementwise):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
        )

    def _direction(self, group: Group, grad: Tensor, state: State, step: float) -> Tensor:
        beta1, beta2 = group["betas"]
        mean = state["exp_avg"].lerp_(grad, 1 - beta1) / (1 - beta1**step)
        square, filled = _average_square(state["exp_avg_sq"], grad, beta2), 1 - beta2**step
        limit = 2 / (1 - beta2) - 1
        length = limit - 2 * step * beta2**step / filled
        if length <= 5:  # Too few samples to trust the variance.
            return mean
        rectifier = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        return mean * math.sqrt(rectifier * filled) / square.sqrt().add_(group["eps"])

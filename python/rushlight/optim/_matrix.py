"""Methods that treat a weight as a matrix rather than as separate numbers."""

from __future__ import annotations

import math

import rushlight
from rushlight import Tensor
from rushlight.optim.optimizer import BuiltinOptimizer, Group, ParamsT, options_in


def _rms(tensor: Tensor) -> float:
    return float(tensor.norm()) / math.sqrt(max(tensor.numel(), 1))


def _refuse_complex(optimizer: BuiltinOptimizer, params: list[Tensor]) -> None:
    if any(parameter.is_complex() for parameter in params):
        raise RuntimeError(f"{type(optimizer).__name__} takes no complex parameters")


class Adafactor(BuiltinOptimizer):
    """Keeps a matrix's second moment as one factor for its rows and one for its columns."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, **options_in(locals()))
        if beta2_decay > 0 or d < 1:
            raise ValueError(f"Adafactor needs beta2_decay <= 0 and d >= 1: {beta2_decay=}, {d=}")

    def _update(self, group: Group, params: list[Tensor], grads: list[Tensor]) -> None:
        _refuse_complex(self, params)
        lr, (floor, least_scale) = float(group["lr"]), group["eps"]
        for parameter, grad, state in zip(params, grads, self._states(params), strict=True):
            step = float(state["step"].add_(1))
            eps = rushlight.finfo(grad.dtype).eps if floor is None else floor
            square = grad.square()
            samples = {"variance": square}
            if grad.dim() > 1:
                samples = {"row_var": square.mean(-1, True), "col_var": square.mean(-2, True)}
            for name, sample in samples.items():
                state.setdefault(name, sample).lerp_(sample, step ** group["beta2_decay"])
            if grad.dim() > 1:
                rows = state["row_var"]
                variance = rows / rows.mean(-2, True).clamp_(min=eps) * state["col_var"]
            else:
                variance = state["variance"].clone()
            direction = variance.clamp_(min=eps * eps).rsqrt_().mul_(grad)
            rate = max(least_scale, _rms(parameter)) * min(lr, step**-0.5)
            rate /= max(1, _rms(direction) / group["d"])
            parameter.mul_(1 - lr * group["weight_decay"])
            parameter.add_(direction, alpha=rate if group["maximize"] else -rate)


def _orthogonalized(matrix: Tensor, group: Group) -> Tensor:
    """Drives the singular values towards one with an odd quintic (Newton-Schulz), in bfloat16."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalized(matrix.T, group).T
    linear, cubic, quintic = group["ns_coefficients"]
    x = matrix.bfloat16()
    x = x / x.norm().clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


class Muon(BuiltinOptimizer):
    """Momentum, orthogonalised. For the matrices of hidden layers."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        super().__init__(params, **options_in(locals()))
        if adjust_lr_fn not in (None, "original", "match_rms_adamw"):
            raise ValueError(f"adjust_lr_fn is 'original' or 'match_rms_adamw': {adjust_lr_fn!r}")
        for parameter in self._all_parameters():
            if parameter.dim() != 2:
                raise ValueError(f"Muon takes only matrices, got shape {tuple(parameter.shape)}")

    def _update(self, group: Group, params: list[Tensor], grads: list[Tensor]) -> None:
        _refuse_complex(self, params)
        lr, momentum = float(group["lr"]), group["momentum"]
        for parameter, grad in zip(params, grads, strict=True):
            if not (state := self.state[parameter]):
                state["momentum_buffer"] = rushlight.zeros_like(grad)
            average = state["momentum_buffer"].lerp_(grad, 1 - momentum)
            direction = grad.lerp(average, momentum) if group["nesterov"] else average
            rows, columns = parameter.shape
            if group["adjust_lr_fn"] == "match_rms_adamw":
                scale = 0.2 * math.sqrt(max(rows, columns))
            else:
                scale = math.sqrt(max(1, rows / columns))
            parameter.mul_(1 - lr * group["weight_decay"])
            parameter.sub_(_orthogonalized(direction, group), alpha=lr * scale)

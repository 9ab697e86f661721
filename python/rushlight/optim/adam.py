"""Adam (Kingma and Ba, 2015), as one fused pass over each parameter."""

from __future__ import annotations

from rushlight import Tensor
from rushlight._C import _VariableFunctions as ops
from rushlight.optim.optimizer import BuiltinOptimizer, Group, ParamsT

_MOMENTS = ("exp_avg", "exp_avg_sq")


class Adam(BuiltinOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )

    def _update(self, group: Group, params: list[Tensor], grads: list[Tensor]) -> None:
        peaks = ("max_exp_avg_sq",) if group["amsgrad"] else ()
        states = self._states(params, *_MOMENTS, *peaks)
        beta1, beta2 = group["betas"]
        ops._adam_step_(
            params,
            grads,
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [state["max_exp_avg_sq"] for state in states] if peaks else [],
            [state["step"] for state in states],
            lr=float(group["lr"]),
            beta1=float(beta1),
            beta2=float(beta2),
            eps=group["eps"],
            weight_decay=group["weight_decay"],
            decoupled_weight_decay=bool(group["decoupled_weight_decay"]),
            maximize=bool(group["maximize"]),
        )

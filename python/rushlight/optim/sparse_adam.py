"""Adam for sparse gradients: only the entries that a gradient holds move, or age."""

from __future__ import annotations

import math

from rushlight import Tensor
from rushlight.optim.optimizer import BuiltinOptimizer, Group, ParamsT


class SparseAdam(BuiltinOptimizer):
    _takes_sparse = True

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, maximize=maximize)

    def _step_counter(self, count: float = 0) -> int:
        return int(count)

    def _update(self, group: Group, params: list[Tensor], grads: list[Tensor]) -> None:
        if not all(grad.is_sparse for grad in grads):
            raise RuntimeError("SparseAdam takes only sparse gradients; Adam takes dense ones")
        beta1, beta2 = group["betas"]
        states = self._states(params, "exp_avg", "exp_avg_sq")
        for parameter, grad, state in zip(params, grads, states, strict=True):
            state["step"] += 1
            grad = grad.coalesce()
            at, values = (
                tuple(grad.indices()),
                -grad.values() if group["maximize"] else grad.values(),
            )
            mean = state["exp_avg"][at] = state["exp_avg"][at].lerp(values, 1 - beta1)
            square = state["exp_avg_sq"][at] = state["exp_avg_sq"][at].lerp(values**2, 1 - beta2)
            unbias = math.sqrt(1 - beta2 ** state["step"]) / (1 - beta1 ** state["step"])
            parameter[at] -= mean / (square.sqrt() + group["eps"]) * (group["lr"] * unbias)

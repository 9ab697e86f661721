"""Stochastic gradient descent, with momentum."""

from __future__ import annotations

import rushlight
from rushlight import Tensor
from rushlight._C import _VariableFunctions as ops
from rushlight.optim.optimizer import BuiltinOptimizer, Group, ParamsT


class SGD(BuiltinOptimizer):
    _takes_sparse = True

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
            foreach=foreach,
            differentiable=differentiable,
            fused=fused,
        )
        if nesterov and (momentum <= 0 or dampening):
            raise ValueError(f"nesterov needs momentum and no dampening: {momentum=}, {dampening=}")

    def _update(self, group: Group, params: list[Tensor], grads: list[Tensor]) -> None:
        if any([grad.is_sparse for grad in grads]):
            for parameter, grad in zip(params, grads, strict=True):
                self._update_unfused(group, parameter, grad)
            return
        if not group["momentum"]:
            return _fused_step(group, params, grads, [], False)
        buffers = [self.state[parameter].get("momentum_buffer") for parameter in params]
        if not any([buffer is None for buffer in buffers]):
            return _fused_step(group, params, grads, buffers, False)
        for parameter, grad, buffer in zip(params, grads, buffers, strict=True):
            if is_first := buffer is None:
                buffer = self.state[parameter]["momentum_buffer"] = rushlight.zeros_like(parameter)
            _fused_step(group, [parameter], [grad], [buffer], is_first)

    def _update_unfused(self, group: Group, parameter: Tensor, grad: Tensor) -> None:
        """The same step in general operators, so that a sparse gradient touches only its rows."""
        direction, momentum = -grad if group["maximize"] else grad, group["momentum"]
        if group["weight_decay"]:
            direction = parameter * group["weight_decay"] + direction
        if momentum:
            state = self.state[parameter]
            if (velocity := state.get("momentum_buffer")) is None:
                velocity = direction.clone()
            else:
                velocity = velocity * momentum + direction * (1 - group["dampening"])
            state["momentum_buffer"] = velocity.coalesce() if velocity.is_sparse else velocity
            direction = velocity * momentum + direction if group["nesterov"] else velocity
        parameter.add_(direction, alpha=-float(group["lr"]))


def _fused_step(
    group: Group, params: list[Tensor], grads: list[Tensor], buffers: list[Tensor], is_first: bool
) -> None:
    ops._sgd_step_(
        params,
        grads,
        buffers,
        lr=float(group["lr"]),
        momentum=group["momentum"],
        dampening=group["dampening"],
        weight_decay=group["weight_decay"],
        nesterov=bool(group["nesterov"]),
        maximize=bool(group["maximize"]),
        is_first_step=is_first,
    )

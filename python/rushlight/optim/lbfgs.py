"""Limited-memory BFGS, with an optional line search for the strong Wolfe conditions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import rushlight
from rushlight import Tensor
from rushlight.optim.optimizer import Optimizer, ParamsT

_DECREASE, _CURVATURE = 1e-4, 0.9  # The two Wolfe constants.
_LEAST_CURVATURE = 1e-10


class _Trial(NamedTuple):
    """The objective at distance `t` along the search direction."""

    t: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: _Trial, b: _Trial, low: float, high: float) -> float:
    """Where, in [low, high], the cubic with both trials' values and slopes is least."""
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t)
        root = math.copysign(math.sqrt(bend * bend - a.slope * b.slope), b.t - a.t)
        t = b.t - (b.t - a.t) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        t = math.nan
    return (low + high) / 2 if math.isnan(t) else min(max(t, low), high)


def _search_line(
    trial_at: Callable[[float], _Trial], start: _Trial, t: float, budget: int, resolution: float
) -> _Trial:
    """Extrapolates until `best` and `far` enclose a good point, then closes in on it."""
    best, far, was_near_edge = start, None, False
    for _ in range(budget):
        trial = trial_at(t)
        decreases = trial.loss <= start.loss + _DECREASE * t * start.slope
        previous = best
        if not decreases or (trial.loss >= best.loss and best is not start):
            far = trial
        elif abs(trial.slope) <= -_CURVATURE * start.slope:
            return trial
        else:
            if trial.slope * (far.t - best.t if far else 1) >= 0:
                far = best
            best = trial
        if far is None:
            t = _cubic_minimum(previous, trial, t + 0.01 * (t - previous.t), 10 * t)
            continue
        low, high = sorted((best.t, far.t))
        if high - low < resolution:
            break
        t, margin = _cubic_minimum(best, far, low, high), 0.1 * (high - low)
        is_near_edge = min(t - low, high - t) < margin
        if is_near_edge and (was_near_edge or t in (low, high)):
            t, is_near_edge = min(max(t, low + margin), high - margin), False
        was_near_edge = is_near_edge
    return best


def _real(tensor: Tensor) -> Tensor:
    return rushlight.view_as_real(tensor) if tensor.is_complex() else tensor


class LBFGS(Optimizer):
    """Each `step(closure)` makes up to `max_iter` updates, and calls the closure for each."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        if not lr >= 0:
            raise ValueError(f"LBFGS: lr must not be negative, got {lr}")
        defaults = dict(
            lr=lr,
            max_iter=max_iter,
            max_eval=max_iter * 5 // 4 if max_eval is None else max_eval,
            tolerance_grad=tolerance_grad,
            tolerance_change=tolerance_change,
            history_size=history_size,
            line_search_fn=line_search_fn,
        )
        super().__init__(params, defaults)
        if len(self.param_groups) != 1:
            raise ValueError(f"LBFGS takes one parameter group, got {len(self.param_groups)}")

    @property
    def _params(self) -> list[Tensor]:
        return self.param_groups[0]["params"]

    def _evaluate(self, closure: Callable[[], Any]) -> tuple[Any, Tensor]:
        with rushlight.enable_grad():
            loss = closure()
        self.state[self._params[0]]["func_evals"] += 1
        grads = [rushlight.zeros_like(p) if p.grad is None else p.grad for p in self._params]
        return loss, rushlight.cat([_real(grad.to_dense()).reshape(-1) for grad in grads])

    def _move(self, direction: Tensor, t: float) -> None:
        parts = list(map(_real, self._params))
        for part, change in zip(parts, direction.split([x.numel() for x in parts]), strict=True):
            part.add_(change.view(part.shape), alpha=t)

    def _direction(self, state: dict[str, Any], grad: Tensor) -> Tensor:
        """Records the last step, then applies the inverse Hessian by the two-loop recursion."""
        history = state["old_dirs"], state["old_stps"], state["ro"]
        if "d" in state:
            change, step = grad - state["prev_flat_grad"], state["d"] * state["t"]
            if (curvature := change.dot(step)) > _LEAST_CURVATURE:
                for entries, entry in zip(history, (change, step, 1 / curvature), strict=True):
                    entries.append(entry)
                    del entries[: -self.param_groups[0]["history_size"]]
                state["H_diag"] = curvature / change.dot(change)
        direction, pairs, weights = -grad, list(zip(*history, strict=True)), []
        for change, step, scale in reversed(pairs):
            weights.append(float(step.dot(direction)) * float(scale))
            direction.sub_(change, alpha=weights[-1])
        direction *= state["H_diag"]
        for change, step, scale in pairs:
            direction.add_(step, alpha=weights.pop() - float(change.dot(direction)) * float(scale))
        return direction

    def _search(
        self, closure: Any, direction: Tensor, start: _Trial, t: float, budget: int
    ) -> _Trial:
        origin = [parameter.clone() for parameter in self._params]

        def trial_at(t: float) -> _Trial:
            self._move(direction, t)
            try:
                loss, grad = self._evaluate(closure)
            finally:
                for parameter, value in zip(self._params, origin, strict=True):
                    parameter.copy_(value)
            return _Trial(t, float(loss), float(grad.dot(direction)), grad)

        return _search_line(trial_at, start, t, budget, 1e-9 / float(direction.abs().max()))

    @rushlight.no_grad()
    def step(self, closure: Any) -> Any:
        """Returns the loss from before the first update."""
        group, state = self.param_groups[0], self.state[self._params[0]]
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(
                f"the only line search is 'strong_wolfe', got {group['line_search_fn']!r}"
            )
        fresh = dict(func_evals=0, n_iter=0, old_dirs=[], old_stps=[], ro=[], H_diag=1)
        state.update(fresh | state)
        last_evaluation, least_change = (
            state["func_evals"] + group["max_eval"],
            group["tolerance_change"],
        )
        first_loss, grad = self._evaluate(closure)
        loss = float(first_loss)
        for remaining in reversed(range(group["max_iter"])):
            if grad.abs().max() <= group["tolerance_grad"]:
                break
            direction, t = self._direction(state, grad), float(group["lr"])
            if state["n_iter"] == 0:  # Nothing is known of the curvature yet.
                t *= min(1.0, 1 / float(grad.abs().sum()))
            state.update(n_iter=state["n_iter"] + 1, d=direction, t=t)
            state.update(prev_flat_grad=grad, prev_loss=loss)
            start = _Trial(0.0, loss, float(grad.dot(direction)), grad)
            if start.slope > -least_change:
                break
            if group["line_search_fn"]:
                budget = max(last_evaluation - state["func_evals"], 0) + 1
                state["t"], loss, _, grad = self._search(closure, direction, start, t, budget)
            self._move(direction, state["t"])
            if remaining and not group["line_search_fn"]:
                value, grad = self._evaluate(closure)
                loss = float(value)
            has_stalled = abs(loss - start.loss) < least_change
            is_still = direction.abs().max() * state["t"] <= least_change
            if has_stalled or is_still or state["func_evals"] >= last_evaluation:
                break
        return first_loss

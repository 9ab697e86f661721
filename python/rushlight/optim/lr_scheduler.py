"""Learning-rate schedules. Their attributes have PyTorch's names, so state dicts carry over.

Most of them scale the rate that they find, so several can act on one optimiser.
"""

from __future__ import annotations

import bisect
import math
import types
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rushlight import Tensor
from rushlight.optim.optimizer import Optimizer

PerGroup = float | Sequence[float]


def _per_group(optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count:
        raise ValueError(f"expected {count} values of {name}, one per group, got {len(values)}")
    return values


def _check(is_valid: bool, rule: str, value: object) -> None:
    if not is_valid:
        raise ValueError(f"{rule}, got {value}")


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


class LRScheduler:
    """Subclasses define `get_lr`: each group's rate at step `last_epoch`."""

    _is_initial = False
    _get_lr_called_within_step = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for group in optimizer.param_groups:
            if last_epoch == -1:
                group.setdefault("initial_lr", float(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError("to resume a schedule, each parameter group needs its 'initial_lr'")
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
        self.optimizer = optimizer

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate
        self._last_lr = self._rates()

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr")

    def get_last_lr(self) -> list[float]:
        return self._last_lr

    def step(self, epoch: Any = None) -> None:
        """Moves on by one step, or jumps to `epoch`."""
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        closed_form = None if epoch is None else getattr(self, "_get_closed_form_lr", None)
        self._get_lr_called_within_step = True
        self._set_rates((closed_form or self.get_lr)())
        self._get_lr_called_within_step = False

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


_LRScheduler = LRScheduler


def _state_of(function: Any) -> dict[str, Any] | None:
    """A callable object's attributes are saved; a function is the program's to supply again."""
    is_plain = function is None or isinstance(function, types.FunctionType)
    return None if is_plain else dict(vars(function))


class LambdaLR(LRScheduler):
    """The initial rate times `lr_lambda(step)`."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Any, last_epoch: int = -1) -> None:
        self.lr_lambdas = _per_group(optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def _scaled(self, rates: list[float]) -> list[float]:
        return [x * scale(self.last_epoch) for x, scale in zip(rates, self.lr_lambdas, strict=True)]

    def get_lr(self) -> list[float]:
        return self._scaled(self.base_lrs)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"lr_lambdas": list(map(_state_of, self.lr_lambdas))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for function, state in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            if state is not None:
                vars(function).update(state)
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})


class MultiplicativeLR(LambdaLR):
    """The previous rate times `lr_lambda(step)`."""

    def get_lr(self) -> list[float]:
        return self._rates() if self._is_initial else self._scaled(self._rates())


class _Scaling(LRScheduler):
    """The initial rate times `_factor(step)`, reached from the current rate by `_ratio(step)`."""

    def _factor(self, step: int) -> float:
        raise NotImplementedError

    def _ratio(self, step: int) -> float:
        previous = self._factor(step - 1) if step else 1
        return self._factor(step) / previous if previous else 1

    def get_lr(self) -> list[float]:
        resuming = self._is_initial and self.last_epoch > 0
        ratio = 1 if resuming else self._ratio(self.last_epoch)
        return [rate * ratio for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [rate * self._factor(self.last_epoch) for rate in self.base_lrs]


class StepLR(_Scaling):
    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return self.gamma ** (step // self.step_size)

    def _ratio(self, step: int) -> float:
        return self.gamma if step and step % self.step_size == 0 else 1


class ExponentialLR(StepLR):
    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


class MultiStepLR(_Scaling):
    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return self.gamma ** sum(count for at, count in self.milestones.items() if at <= step)

    def _ratio(self, step: int) -> float:
        return self.gamma ** self.milestones[step]


class ConstantLR(_Scaling):
    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        _check(0 <= factor <= 1, "factor must be in [0, 1]", factor)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return self.factor if step < self.total_iters else 1


class LinearLR(_Scaling):
    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        _check(0 < start_factor <= 1, "start_factor must be in (0, 1]", start_factor)
        _check(0 <= end_factor <= 1, "end_factor must be in [0, 1]", end_factor)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        progress = min(step / self.total_iters, 1) if self.total_iters else 0
        return self.start_factor + (self.end_factor - self.start_factor) * progress


class PolynomialLR(_Scaling):
    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return max(1 - step / self.total_iters, 0) ** self.power


class CosineAnnealingLR(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, floor = self.last_epoch, self.eta_min
        if self._is_initial:
            return self._rates()
        before, now = _cosine(1, 0, (step - 1) / self.T_max), _cosine(1, 0, step / self.T_max)
        if before == 0:  # No ratio leads up from the very bottom.
            return [
                x + (top - floor) * now for x, top in zip(self._rates(), self.base_lrs, strict=True)
            ]
        return [floor + (rate - floor) * now / before for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [_cosine(top, self.eta_min, self.last_epoch / self.T_max) for top in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosines of length T_0, T_0 * T_mult, and so on. `step` takes fractional epochs too."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        for name, value in ("T_0", T_0), ("T_mult", T_mult):
            _check(isinstance(value, int) and value > 0, f"{name} must be a positive int", value)
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [_cosine(top, self.eta_min, self.T_cur / self.T_i) for top in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        if epoch is None:
            self.T_cur, self.last_epoch = self.T_cur + 1, self.last_epoch + 1
        else:
            _check(epoch >= 0, "the epoch must not be negative", epoch)
            self.T_cur, self.T_i, self.last_epoch = epoch, self.T_0, math.floor(epoch)
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._set_rates(self.get_lr())


class _CyclesMomentum(LRScheduler):
    """A schedule that lowers the momentum, or Adam's first beta, as it raises the rate."""

    def _set_bounds(self, optimizer: Optimizer, **bounds: PerGroup) -> None:
        for name, value in bounds.items():
            for group, bound in zip(
                optimizer.param_groups, _per_group(optimizer, name, value), strict=True
            ):
                group[name] = bound

    def _choose_momentum(self, optimizer: Optimizer, cycle: bool) -> None:
        self.cycle_momentum, self.use_beta1 = cycle, "betas" in optimizer.defaults
        has_momentum = self.use_beta1 or "momentum" in optimizer.defaults
        _check(
            has_momentum or not cycle, "cycle_momentum needs a momentum", type(optimizer).__name__
        )

    def _set_momentum(self, group: dict[str, Any], value: float) -> None:
        if self.use_beta1:
            group["betas"] = value, *group["betas"][1:]
        else:
            group["momentum"] = value


class CyclicLR(_CyclesMomentum):
    """Triangular waves from `base_lr` to `max_lr`, whose height may shrink."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        modes = "triangular", "triangular2", "exp_range"
        _check(mode in modes or scale_fn is not None, f"mode must be one of {modes}", mode)
        self._choose_momentum(optimizer, cycle_momentum)
        self.total_size = step_size_up + (
            step_size_up if step_size_down is None else step_size_down
        )
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self._scale_fn_custom = mode, gamma, scale_fn
        self.scale_mode = (
            scale_mode if scale_fn else "iterations" if mode == "exp_range" else "cycle"
        )
        self.max_lrs = _per_group(optimizer, "max_lr", max_lr)
        self.base_momentums = _per_group(optimizer, "base_momentum", base_momentum)
        self.max_momentums = _per_group(optimizer, "max_momentum", max_momentum)
        if last_epoch == -1:
            self._set_bounds(optimizer, initial_lr=base_lr)
        super().__init__(optimizer, last_epoch)

    def scale_fn(self, x: float) -> float:
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        if self.mode == "exp_range":
            return self.gamma**x
        return 0.5 ** (x - 1) if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[float]:
        cycles, phase = divmod(self.last_epoch / self.total_size, 1)
        peak = self.step_ratio
        height = phase / peak if phase <= peak else (1 - phase) / (1 - peak)
        height *= self.scale_fn(cycles + 1 if self.scale_mode == "cycle" else self.last_epoch)
        momentums = zip(
            self.optimizer.param_groups, self.base_momentums, self.max_momentums, strict=True
        )
        for group, low, high in momentums if self.cycle_momentum else ():
            self._set_momentum(group, high - (high - low) * height)
        return [
            low + (high - low) * height
            for low, high in zip(self.base_lrs, self.max_lrs, strict=True)
        ]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_scale_fn_custom": _state_of(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if (state := state_dict["_scale_fn_custom"]) is not None:
            vars(self._scale_fn_custom).update(state)
        super().load_state_dict(state_dict | {"_scale_fn_custom": self._scale_fn_custom})


class OneCycleLR(_CyclesMomentum):
    """One rise to `max_lr`, then a fall to far below the starting rate (Smith and Topin, 2017)."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        _check(total > 0, "total_steps, or epochs * steps_per_epoch, must be positive", total)
        _check(0 <= pct_start <= 1, "pct_start must be in [0, 1]", pct_start)
        _check(anneal_strategy in ("cos", "linear"), "anneal by 'cos' or 'linear'", anneal_strategy)
        self._choose_momentum(optimizer, cycle_momentum)
        self.total_steps, self._anneal_func_type = total, anneal_strategy
        rise, high, low = pct_start * total - 1, "max_momentum", "base_momentum"
        phases = [
            (rise, "initial_lr", "max_lr", high, low),
            (total - 1, "max_lr", "min_lr", low, high),
        ]
        if three_phase:
            phases[1:] = [
                (2 * rise, "max_lr", "initial_lr", low, high),
                (total - 1, "initial_lr", "min_lr", high, high),
            ]
        fields = "end_step", "start_lr", "end_lr", "start_momentum", "end_momentum"
        self._schedule_phases: list[Any] = [dict(zip(fields, x, strict=True)) for x in phases]
        if last_epoch == -1:
            starts = [top / div_factor for top in _per_group(optimizer, "max_lr", max_lr)]
            ends = [start / final_div_factor for start in starts]
            self._set_bounds(optimizer, initial_lr=starts, max_lr=max_lr, min_lr=ends)
            if cycle_momentum:
                self._set_bounds(optimizer, max_momentum=max_momentum, base_momentum=base_momentum)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, start = self.last_epoch, 0
        _check(step <= self.total_steps, f"the cycle has only {self.total_steps} steps", step)
        for phase in self._schedule_phases:
            if step <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            start = phase["end_step"]
        progress = (step - start) / (phase["end_step"] - start or 1)

        def anneal(group: dict[str, Any], option: str) -> float:
            first, last = group[phase[f"start_{option}"]], group[phase[f"end_{option}"]]
            if self._anneal_func_type == "cos":
                return _cosine(first, last, progress)
            return first + (last - first) * progress

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            self._set_momentum(group, anneal(group, "momentum"))
        return [anneal(group, "lr") for group in self.optimizer.param_groups]


class ChainedScheduler(LRScheduler):
    """Steps all its schedulers each time."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        _check(len(schedulers) > 0, "at least one scheduler is needed", schedulers)
        self._attach(optimizer or schedulers[0].optimizer)
        for scheduler in schedulers:
            fits = scheduler.optimizer is self.optimizer and not isinstance(
                scheduler, ReduceLROnPlateau
            )
            _check(fits, "schedulers must share the optimizer and need no metric", scheduler)
        self._schedulers, self._last_lr = schedulers, self._rates()

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [x.state_dict() for x in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})


def _rewind(scheduler: LRScheduler) -> None:
    """Undoes the step that constructing a scheduler takes."""
    for inner in getattr(scheduler, "_schedulers", ()):
        _rewind(inner)
    if not isinstance(scheduler, ChainedScheduler):
        scheduler.last_epoch -= 1


def _begin(scheduler: LRScheduler) -> None:
    if isinstance(scheduler, ChainedScheduler):
        count = 1 if isinstance(scheduler, SequentialLR) else None
        for inner in scheduler._schedulers[:count]:
            _begin(inner)
    else:
        scheduler.last_epoch = -1
        scheduler._initial_step()


class SequentialLR(ChainedScheduler):
    """Hands over from one scheduler to the next at each milestone."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: list[LRScheduler],
        milestones: list[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(schedulers, optimizer)
        count = len(schedulers) - 1
        _check(len(milestones) == count, f"expected {count} milestones", milestones)
        self._milestones, self.last_epoch = milestones, last_epoch + 1
        _rewind(self)
        self._hand_to(schedulers[0])

    def _hand_to(self, scheduler: LRScheduler) -> None:
        self._set_rates(group["initial_lr"] for group in self.optimizer.param_groups)
        _begin(scheduler)
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        scheduler = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones:
            return self._hand_to(scheduler)
        scheduler.step()
        self._last_lr = self._rates()


class ReduceLROnPlateau(LRScheduler):
    """Scales the rate by `factor` once a metric has not improved for `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: PerGroup = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        _check(factor < 1, "factor must be below 1", factor)
        _check(mode in ("min", "max"), "mode must be 'min' or 'max'", mode)
        _check(threshold_mode in ("rel", "abs"), "threshold_mode is 'rel' or 'abs'", threshold_mode)
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.eps = threshold, threshold_mode, eps
        self.min_lrs = _per_group(optimizer, "min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self._last_lr = self._rates()

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def _is_better(self, value: float, best: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        return value < bar if self.mode == "min" else value > bar

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._is_better(value := float(metrics), self.best):
            self.best, self.num_bad_epochs = value, 0
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            floors = self.min_lrs if self.default_min_lr is None else self.default_min_lr
            for at, floor in enumerate(_per_group(self.optimizer, "min_lr", floors)):
                lower = max(rates[at] * self.factor, floor)
                rates[at] = lower if rates[at] - lower > self.eps else rates[at]
        self._set_rates(rates)

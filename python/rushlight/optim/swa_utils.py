"""Averages of a model's weights over training: equal (SWA) or exponential (EMA)."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable
from typing import Any

import rushlight
from rushlight import Tensor, nn
from rushlight.nn.modules.batchnorm import _BatchNorm
from rushlight.optim.lr_scheduler import LRScheduler, PerGroup, _check, _per_group
from rushlight.optim.optimizer import Optimizer

# Both take (averaged, current, how many are in the average). The second works in place, on lists.
Average = Callable[[Tensor, Tensor, Any], Tensor]
MultiAverage = Callable[[list[Tensor], list[Tensor], Any], None]


def get_swa_avg_fn() -> Average:
    return lambda averaged, current, count: averaged + (current - averaged) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    _check(0 <= decay <= 1, "decay must be in [0, 1]", decay)
    return lambda averaged, current, count: decay * averaged + (1 - decay) * current


def _on_lists(average: Average) -> MultiAverage:
    @rushlight.no_grad()
    def update(averages: list[Tensor], currents: list[Tensor], count: Any) -> None:
        for averaged, current in zip(averages, currents, strict=True):
            averaged.copy_(average(averaged, current, count))

    return update


def get_swa_multi_avg_fn() -> MultiAverage:
    return _on_lists(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    return _on_lists(get_ema_avg_fn(decay))


class AveragedModel(nn.Module):
    """A copy of a model. Its buffers follow the model's, or are averaged with `use_buffers`."""

    def __init__(
        self,
        model: nn.Module,
        device: Any = None,
        avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn and multi_avg_fn:
            raise AssertionError("give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", rushlight.tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @rushlight.no_grad()
    def update_parameters(self, model: nn.Module) -> None:
        ours, theirs = ([*x.parameters(), *x.buffers()] for x in (self.module, model))
        split = len(ours) if self.use_buffers else len(list(model.parameters()))
        if self.n_averaged == 0:
            split = 0
        else:
            update = self.multi_avg_fn or _on_lists(self.avg_fn or get_swa_avg_fn())
            update(ours[:split], theirs[:split], self.n_averaged)
        for target, source in zip(ours[split:], theirs[split:], strict=True):
            target.copy_(source)
        self.n_averaged.add_(1)


@rushlight.no_grad()
def update_bn(loader: Iterable[Any], model: nn.Module, device: Any = None) -> None:
    """Measures every batch norm's statistics afresh, in one pass over the data."""
    momenta = {norm: norm.momentum for norm in model.modules() if isinstance(norm, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    try:
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        model.train()
        for batch in loader:
            inputs = batch[0] if isinstance(batch, list | tuple) else batch
            model(inputs if device is None else inputs.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Anneals each rate to `swa_lr`, and holds it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: PerGroup,
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        _check(anneal_strategy in ("cos", "linear"), "expected 'cos' or 'linear'", anneal_strategy)
        is_count = isinstance(anneal_epochs, int) and anneal_epochs >= 0
        _check(is_count, "anneal_epochs must be a whole number", anneal_epochs)
        rates = _per_group(optimizer, "swa_lr", swa_lr)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["swa_lr"] = rate
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _gap(self, step: int) -> float:
        """The part of the way to `swa_lr` that is left after so many steps."""
        done = min(max(step / self.anneal_epochs, 0), 1) if self.anneal_epochs else float(step >= 0)
        return (1 + math.cos(math.pi * done)) / 2 if self._anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[float]:
        now, before = self._gap(self._step_count - 1), self._gap(self._step_count - 2)
        return [
            group["swa_lr"] + (group["lr"] - group["swa_lr"]) * (now / before if now else 0)
            for group in self.optimizer.param_groups
        ]

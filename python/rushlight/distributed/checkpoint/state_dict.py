"""The state of a model and its optimisers under the parameters' names, however it is wrapped."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rushlight import distributed as dist
from rushlight.distributed.checkpoint._tree import state_of
from rushlight.distributed.optim import ZeroRedundancyOptimizer
from rushlight.nn import Module
from rushlight.nn.parallel import DistributedDataParallel
from rushlight.optim import Optimizer

__all__ = [
    "StateDictOptions",
    "get_model_state_dict",
    "get_optimizer_state_dict",
    "get_state_dict",
    "set_model_state_dict",
    "set_optimizer_state_dict",
    "set_state_dict",
]

State = dict[str, Any]
Optimizers = Optimizer | Iterable[Optimizer]


@dataclass
class StateDictOptions:
    full_state_dict: bool = False
    cpu_offload: bool = False
    ignore_frozen_params: bool = False
    strict: bool = True
    broadcast_from_rank0: bool = False


def _plain_names(model: Module, keys: Iterable[str]) -> dict[str, str]:
    """Each key without the steps that DistributedDataParallel and compile add."""

    def plain(key: str) -> str:
        kept, owner = [], model
        for step in key.split("."):
            is_wrapped = isinstance(owner, DistributedDataParallel) and step == "module"
            if not is_wrapped and step != "_orig_mod":
                kept.append(step)
            owner = getattr(owner, "_modules", {}).get(step)
        return ".".join(kept)

    return {key: plain(key) for key in keys}


def _listed(optimizers: Optimizers) -> list[Optimizer]:
    return [optimizers] if isinstance(optimizers, Optimizer) else list(optimizers)


def _parameter_names(model: Module, optimizer: Optimizer) -> list[str]:
    keys = {id(parameter): key for key, parameter in model.named_parameters()}
    if not all(id(parameter) in keys for parameter in optimizer._all_parameters()):
        raise ValueError("the optimizer has a parameter that is not the model's")
    names = _plain_names(model, keys.values())
    return [names[keys[id(parameter)]] for parameter in optimizer._all_parameters()]


def _from_rank_0(state: State, options: StateDictOptions | None) -> State:
    shared = [state]
    if options and options.broadcast_from_rank0:
        dist.broadcast_object_list(shared, src=0)
    return shared[0]


def get_model_state_dict(model: Module, *, options: StateDictOptions | None = None) -> State:
    state = model.state_dict()
    if options and options.ignore_frozen_params:
        for key, parameter in model.named_parameters(remove_duplicate=False):
            if not parameter.requires_grad:
                state.pop(key, None)
    return {name: state[key] for key, name in _plain_names(model, state).items()}


def set_model_state_dict(
    model: Module, model_state_dict: State, *, options: StateDictOptions | None = None
) -> Any:
    keys = {name: key for key, name in _plain_names(model, model.state_dict()).items()}
    given = _from_rank_0(model_state_dict, options)
    state = {keys.get(name, name): value for name, value in given.items()}
    return model.load_state_dict(state, strict=options is None or options.strict)


def get_optimizer_state_dict(
    model: Module, optimizers: Optimizers, *, options: StateDictOptions | None = None
) -> State:
    """A parameter that has no state yet gets an empty dict, which `load` fills."""
    merged: State = {"state": {}, "param_groups": []}
    for optimizer in _listed(optimizers):
        names, own = _parameter_names(model, optimizer), state_of(optimizer)
        states = [own["state"]]
        if not isinstance(optimizer, ZeroRedundancyOptimizer):
            states.insert(0, {number: {} for number in range(len(names))})
        elif options and options.full_state_dict:
            states = [None] * optimizer.world_size
            dist.all_gather_object(states, own["state"], optimizer.process_group)
        merged["state"] |= {names[n]: dict(state) for each in states for n, state in each.items()}
        merged["param_groups"] += [
            group | {"params": [names[number] for number in group["params"]]}
            for group in own["param_groups"]
        ]
    return merged


def set_optimizer_state_dict(
    model: Module,
    optimizers: Optimizers,
    optim_state_dict: State,
    *,
    options: StateDictOptions | None = None,
) -> None:
    saved = _from_rank_0(optim_state_dict, options)
    group_of = {name: group for group in saved["param_groups"] for name in group["params"]}
    for optimizer in _listed(optimizers):
        names = _parameter_names(model, optimizer)
        if absent := [name for name in names if name not in group_of]:
            raise KeyError(f"the optimizer's saved state has no parameter {absent[0]!r}")
        groups, start = [], 0
        for group in optimizer.param_groups:
            numbers = list(range(start, start + len(group["params"])))
            groups.append((group_of[names[start]] if numbers else group) | {"params": numbers})
            start += len(numbers)
        state = {
            n: saved["state"][name] for n, name in enumerate(names) if saved["state"].get(name)
        }
        optimizer.load_state_dict({"state": state, "param_groups": groups})


def get_state_dict(
    model: Module, optimizers: Optimizers, *, options: StateDictOptions | None = None
) -> tuple[State, State]:
    return (
        get_model_state_dict(model, options=options),
        get_optimizer_state_dict(model, optimizers, options=options),
    )


def set_state_dict(
    model: Module,
    optimizers: Optimizers,
    *,
    model_state_dict: State,
    optim_state_dict: State,
    options: StateDictOptions | None = None,
) -> Any:
    set_optimizer_state_dict(model, optimizers, optim_state_dict, options=options)
    return set_model_state_dict(model, model_state_dict, options=options)

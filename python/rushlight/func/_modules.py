"""Modules as functions of their parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import rushlight
from rushlight._C import Tensor
from rushlight.nn.modules.module import Module


def _merged(state: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    parts = [state] if isinstance(state, Mapping) else state
    if not isinstance(parts, list | tuple) or not all(isinstance(part, Mapping) for part in parts):
        raise ValueError("functional_call: expected a dict of tensors, or a list or tuple of dicts")
    names = [name for part in parts for name in part]
    if len(set(names)) < len(names):
        repeated = sorted({name for name in names if names.count(name) > 1})
        raise ValueError(f"functional_call: {repeated} appear in more than one dict")
    return {name: tensor for part in parts for name, tensor in part.items()}


def _own_tensors(module: Module) -> dict[str, Tensor]:
    return dict(
        [
            *module.named_parameters(remove_duplicate=False),
            *module.named_buffers(remove_duplicate=False),
        ]
    )


def _with_ties(state: dict[str, Tensor], own: dict[str, Tensor]) -> dict[str, Tensor]:
    """A value for one name of a shared tensor serves for all its names."""
    given: dict[Tensor, str] = {}
    for name in filter(own.__contains__, state):
        first = given.setdefault(own[name], name)
        if state[first] is not state[name]:
            raise ValueError(
                f"functional_call: '{first}' and '{name}' are tied but have different values"
            )
    return state | {name: state[given[tensor]] for name, tensor in own.items() if tensor in given}


def _table_for(module: Module, path: str) -> tuple[dict[str, Any], str]:
    parent, _, name = path.rpartition(".")
    owner = module.get_submodule(parent)
    tables: tuple[Any, ...] = owner._parameters, owner._buffers
    return next((table for table in tables if name in table), vars(owner)), name


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = (),
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Calls the module with other tensors in place of its own, which it gets back afterwards."""
    state, own = _merged(parameter_and_buffer_dicts), _own_tensors(module)
    if tie_weights:
        state = _with_ties(state, own)
    if strict and state.keys() != own.keys():
        raise RuntimeError(
            f"functional_call: missing keys {sorted(own.keys() - state.keys())}, "
            f"unexpected keys {sorted(state.keys() - own.keys())}"
        )
    places = [_table_for(module, path) for path in state]
    originals = [(name in table, table.get(name)) for table, name in places]
    try:
        for (table, name), tensor in zip(places, state.values(), strict=True):
            table[name] = tensor
        return module(*(args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    finally:
        for (table, name), (existed, original) in zip(places, originals, strict=True):
            if existed:
                table[name] = original
            else:
                table.pop(name, None)


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like models, stacked for vmap. The results are leaves."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError(
            "stack_module_state: expected models of one class, all training or all not"
        )

    def stacked(named: list[dict[str, Any]]) -> dict[str, Tensor]:
        return {
            name: rushlight.stack([each[name] for each in named])
            .detach()
            .requires_grad_(first.requires_grad)
            for name, first in named[0].items()
        }

    parameters = [dict(model.named_parameters()) for model in models]
    return stacked(parameters), stacked([dict(model.named_buffers()) for model in models])


def replace_all_batch_norm_modules_(root: Module) -> Module:
    """Stops batch norms from keeping running statistics, which vmap cannot update."""
    for module in root.modules():
        if isinstance(module, rushlight.nn.modules.batchnorm._BatchNorm):
            for name in ("running_mean", "running_var", "num_batches_tracked"):
                setattr(module, name, None)
            module.track_running_stats = False
    return root

"""Optimizer: parameter groups, per-parameter state, hooks, and PyTorch's state dict format."""

from __future__ import annotations

import copy
import functools
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight._C import _observers
from rushlight.nn.modules.module import clear_gradients
from rushlight.utils.hooks import RemovableHandle, add_hook

ParamsT = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
Group = dict[str, Any]
StateDict = dict[str, Any]
Hook = Callable[..., Any]

required: Any = type("Required", (), {"__repr__": lambda self: "<required parameter>"})()

_global_optimizer_pre_hooks: OrderedDict[int, Hook] = OrderedDict()
_global_optimizer_post_hooks: OrderedDict[int, Hook] = OrderedDict()


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    return add_hook(_global_optimizer_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    return add_hook(_global_optimizer_post_hooks, hook)


def _with_hooks(step: Hook) -> Hook:
    @functools.wraps(step)
    def hooked(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        tables = self._hooks
        has_hooks = tables or _global_optimizer_pre_hooks or _global_optimizer_post_hooks
        is_plain = not has_hooks and not _observers.is_watched()
        if is_plain or type(self).step is not hooked:  # A subclass's step has run them.
            return step(self, *args, **kwargs)
        with _observers.Range(f"Optimizer.step#{type(self).__name__}.step"):
            return (
                between_hooks(self, (self, *args), kwargs)
                if has_hooks
                else step(self, *args, **kwargs)
            )

    def between_hooks(self: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for hook in [*_global_optimizer_pre_hooks.values(), *self._hooks_at("step_pre")]:
            if (edited := hook(self, args, kwargs)) is not None:
                args, kwargs = edited
        result = step(*args, **kwargs)
        for hook in [*self._hooks_at("step_post"), *_global_optimizer_post_hooks.values()]:
            hook(self, args, kwargs)
        return result

    return hooked


def _restored(value: Any, parameter: Tensor, key: object = None) -> Any:
    """A copy of saved state, with its parameter's device and dtype. Step counts keep their own."""
    if isinstance(value, Tensor):
        if key == "step":
            return value.detach().clone()
        dtype = parameter.dtype if parameter.is_floating_point() else value.dtype
        return value.detach().to(parameter.device, dtype, copy=True)
    if isinstance(value, dict):
        return {name: _restored(item, parameter, name) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_restored(item, parameter) for item in value)
    return value


class Optimizer:
    """Subclasses define `step`, and pass the default of each option as `defaults`."""

    _hooks: dict[str, OrderedDict[int, Hook]] = {}  # Shared, and so never written to.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "step" in vars(cls):
            cls.step = _with_hooks(cls.step)  # type: ignore[method-assign]

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of tensors or dicts, got one Tensor")
        self.defaults = defaults
        self.state: defaultdict[Any, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        given: list[Any] = list(params)
        if not given:
            raise ValueError("optimizer got an empty parameter list")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Adds parameters, or (name, parameter) pairs, with options of their own."""
        if not isinstance(param_group, dict):
            raise TypeError(f"a parameter group is a dict, got {type(param_group).__name__}")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("parameters need a fixed order, which a set lacks; use a list")
        given = [given] if isinstance(given, Tensor) else list(given)
        names = [item[0] for item in given if isinstance(item, tuple)]
        params = [item[1] if isinstance(item, tuple) else item for item in given]
        named = {"param_names" in group for group in self.param_groups if group["params"]}
        if given and len(named | {isinstance(item, tuple) for item in given}) > 1:
            raise ValueError("an optimizer's parameters must all have names, or none")
        for parameter in params:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"can only optimize tensors, got {type(parameter).__name__}")
            if not parameter.is_leaf and not parameter.retains_grad:
                raise ValueError("can't optimize a non-leaf Tensor")
        ids = set(map(id, params))
        if len(ids) < len(params):
            warnings.warn("a parameter group holds the same parameter twice", stacklevel=3)
        if any(id(parameter) in ids for parameter in self._all_parameters()):
            raise ValueError("some parameters appear in more than one parameter group")
        param_group.update(params=params, **({"param_names": names} if names else {}))
        for name, default in self.defaults.items():
            if param_group.setdefault(name, default) is required:
                raise ValueError(f"the option {name!r} has no default, and this group lacks it")
        self.param_groups.append(param_group)

    def _all_parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not _observers.is_watched():
            return self._clear_gradients(set_to_none)
        with _observers.Range(f"Optimizer.zero_grad#{type(self).__name__}.zero_grad"):
            self._clear_gradients(set_to_none)

    def _clear_gradients(self, set_to_none: bool) -> None:
        for group in self.param_groups:
            clear_gradients(group["params"], set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def state_dict(self) -> StateDict:
        """The state and the groups, with each parameter replaced by its number."""
        for hook in self._hooks_at("state_dict_pre"):
            hook(self)
        numbers: dict[int, int] = {}
        for number, parameter in enumerate(self._all_parameters()):
            numbers.setdefault(id(parameter), number)
        state = {
            numbers[id(key)] if isinstance(key, Tensor) else key: value
            for key, value in self.state.items()
        }
        groups = [
            {name: value for name, value in group.items() if name != "params"}
            | {"params": [numbers[id(parameter)] for parameter in group["params"]]}
            for group in self.param_groups
        ]
        return self._edited_by("state_dict_post", {"state": state, "param_groups": groups})

    def load_state_dict(self, state_dict: StateDict) -> None:
        state_dict = self._edited_by("load_state_dict_pre", dict(state_dict))
        groups = copy.deepcopy(state_dict["param_groups"])
        saved, ours = ([len(group["params"]) for group in x] for x in (groups, self.param_groups))
        if saved != ours:
            raise ValueError(f"the saved groups hold {saved} parameters, this optimizer's {ours}")
        parameters: dict[int, Tensor] = {}
        for group, current in zip(groups, self.param_groups, strict=True):
            parameters.update(zip(group["params"], current["params"], strict=True))
            group["params"] = current["params"]
            if "param_names" in current:
                group.setdefault("param_names", current["param_names"])
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in state_dict["state"].items():
            if key in parameters:
                state[parameters[key]] = _restored(value, parameters[key])
            else:
                state[key] = value
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in self._hooks_at("load_state_dict_post"):
            hook(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("defaults", "state", "param_groups")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines += [""] if number else []
            lines.append(f"Parameter Group {number}")
            lines += [f"    {name}: {group[name]}" for name in sorted(group) if name != "params"]
        return "\n".join([*lines, ")"])

    def _hooks_at(self, moment: str) -> list[Hook]:
        return list(self._hooks.get(moment, {}).values())

    def _edited_by(self, moment: str, state_dict: StateDict) -> StateDict:
        for hook in self._hooks_at(moment):
            edited = hook(self, state_dict)
            state_dict = state_dict if edited is None else edited
        return state_dict

    def _add_hook(self, moment: str, hook: Hook, prepend: bool = False) -> RemovableHandle:
        self._hooks = {moment: OrderedDict(), **self._hooks}
        return add_hook(self._hooks[moment], hook, prepend)

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        return self._add_hook("step_pre", hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        return self._add_hook("step_post", hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return self._add_hook("state_dict_pre", hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return self._add_hook("state_dict_post", hook, prepend)

    def register_load_state_dict_pre_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        return self._add_hook("load_state_dict_pre", hook, prepend)

    def register_load_state_dict_post_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        return self._add_hook("load_state_dict_post", hook, prepend)


def options_in(arguments: dict[str, Any]) -> dict[str, Any]:
    """The options among the `locals()` of a constructor that has just begun."""
    return {name: x for name, x in arguments.items() if name not in ("self", "params", "__class__")}


class BuiltinOptimizer(Optimizer):
    """Checks the common options, and steps by calling `_update` on each group with autograd off.

    `foreach`, `fused` and `capturable` choose among PyTorch's implementations. There is one here,
    so they are only kept, for the state dict's sake.
    """

    _takes_sparse = False

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        name = type(self).__name__
        for option in ("lr", "eps", "weight_decay", "momentum", "alpha", "rho", "lr_decay"):
            given = defaults.get(option, 0)
            values = given if isinstance(given, tuple | list) else [given]
            if not all(value is None or value >= 0 for value in values):
                raise ValueError(f"{name}: {option} must not be negative, got {defaults[option]}")
        if not all(0 <= beta < 1 for beta in defaults.get("betas", ())):
            raise ValueError(f"{name}: betas must be in [0, 1), got {defaults['betas']}")
        if defaults.get("differentiable"):
            raise NotImplementedError(f"{name}(differentiable=True)")
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Older checkpoints lack the newer options, and count steps in plain numbers."""
        super().__setstate__(state)
        for group in self.param_groups:
            group.update(self.defaults | group)
        for entry in self.state.values():
            if isinstance(entry, dict) and "step" in entry:
                entry["step"] = self._step_counter(float(entry["step"]))

    def _step_counter(self, count: float = 0) -> Any:
        return rushlight.full((), count, dtype=rushlight.float32, device="cpu")

    def _states(self, params: list[Tensor], *names: str) -> list[dict[str, Any]]:
        """Each parameter's state; a new one has a step count, and zeros under `names`."""
        states = list(map(self.state.__getitem__, params))
        if not all(states):
            for parameter, state in zip(params, states, strict=True):
                if not state:
                    state["step"] = self._step_counter()
                    state.update({name: rushlight.zeros_like(parameter) for name in names})
        return states

    def _update(self, group: Group, params: list[Tensor], grads: list[Tensor]) -> None:
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters that have gradients. `closure` recomputes the loss first."""
        loss = None
        if closure is not None:
            with rushlight.enable_grad():
                loss = closure()
        was_enabled = rushlight.is_grad_enabled()
        rushlight._C._set_grad_enabled(False)
        try:
            for group in self.param_groups:
                params = [parameter for parameter in group["params"] if parameter.grad is not None]
                grads = [parameter.grad for parameter in params]
                if not self._takes_sparse and any([grad.is_sparse for grad in grads]):
                    name = type(self).__name__
                    raise RuntimeError(
                        f"{name} takes no sparse gradients; SparseAdam, Adagrad and SGD do"
                    )
                if params:
                    self._update(group, params, grads)
        finally:
            rushlight._C._set_grad_enabled(was_enabled)
        return loss

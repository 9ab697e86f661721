"""Saving a Module's tensors to a state dict, and loading them from one."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import rushlight
from rushlight import Tensor
from rushlight.nn.modules._members import Members
from rushlight.nn.parameter import Parameter, is_lazy
from rushlight.utils.hooks import RemovableHandle, add_hook

Hook = Callable[..., Any]
_EXTRA_STATE_KEY_SUFFIX = "_extra_state"


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        missing, unexpected = self
        return f"_IncompatibleKeys(missing_keys={missing}, unexpected_keys={unexpected})"


class _LoadHook:
    """A hook that runs before loading. The module is passed in, so the two form no cycle."""

    def __init__(self, hook: Hook, with_module: bool) -> None:
        self.hook, self.with_module = hook, with_module


class Stateful(Members):
    """The state-dict protocol of Module."""

    _version = 1
    _state_dict_pre_hooks: OrderedDict[int, Hook]
    _state_dict_hooks: OrderedDict[int, Hook]
    _load_state_dict_pre_hooks: OrderedDict[int, Any]
    _load_state_dict_post_hooks: OrderedDict[int, Hook]

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep any object in the state dict."""
        raise RuntimeError(f"{type(self).__name__} does not define get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        raise RuntimeError(f"{type(self).__name__} does not define set_extra_state")

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        return add_hook(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def _register_load_state_dict_pre_hook(
        self, hook: Hook, with_module: bool = False
    ) -> RemovableHandle:
        return add_hook(self._load_state_dict_pre_hooks, _LoadHook(hook, with_module))

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        return add_hook(self._load_state_dict_post_hooks, hook)

    def _own_state(self) -> dict[str, Tensor]:
        transient = self._non_persistent_buffers_set
        members = (*self._parameters.items(), *self._buffers.items())
        return {name: x for name, x in members if x is not None and name not in transient}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._own_state().items():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if type(self).get_extra_state is not Stateful.get_extra_state:
            destination[prefix + _EXTRA_STATE_KEY_SUFFIX] = self.get_extra_state()

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Every parameter and persistent buffer by its dotted name, sharing their memory."""
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = {"version": self._version}
        getattr(destination, "_metadata", {})[prefix[:-1]] = metadata
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                inner = f"{prefix}{name}."
                child.state_dict(destination=destination, prefix=inner, keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            if (replacement := hook(self, destination, prefix, metadata)) is not None:
                destination = replacement
        return destination

    def _load_tensor(self, name: str, target: Tensor, source: Any, assign: bool) -> str | None:
        """Loads one tensor, or says why it cannot."""
        if not isinstance(source, Tensor):
            return f"wrong type for {{}}: the checkpoint holds a {type(source).__name__}"
        if is_lazy(source) and is_lazy(target):
            return None
        if is_lazy(target):
            target.materialize(source.shape)
        if target.dim() == 0 and source.shape == (1,):
            source = source[0]
        if source.shape != target.shape:
            shapes = f"{source.shape} in the checkpoint and {target.shape} in the model"
            return f"size mismatch for {{}}: its shape is {shapes}."
        if not assign:
            with rushlight.no_grad():
                target.copy_(source)
        elif not isinstance(target, Parameter):
            setattr(self, name, source)
        elif isinstance(source, Parameter):
            setattr(self, name, source.requires_grad_(target.requires_grad))
        else:
            setattr(self, name, Parameter(source, target.requires_grad))
        return None

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Loads this module's own tensors, and appends whatever is wrong to the three lists."""
        problems = missing_keys, unexpected_keys, error_msgs
        for entry in self._load_state_dict_pre_hooks.values():
            owner = (self,) if getattr(entry, "with_module", False) else ()
            hook = getattr(entry, "hook", entry)
            hook(*owner, state_dict, prefix, local_metadata, strict, *problems)
        own: dict[str, Any] = self._own_state()
        if type(self).set_extra_state is not Stateful.set_extra_state:
            own[_EXTRA_STATE_KEY_SUFFIX] = None
        assign = local_metadata.get("assign_to_params_buffers", False)
        for name, target in own.items():
            key = prefix + name
            if key not in state_dict:
                missing_keys += [key] if strict else []
            elif target is None:
                self.set_extra_state(state_dict[key])
            elif problem := self._load_tensor(name, target, state_dict[key], assign):
                error_msgs.append(problem.format(key))
        for key in state_dict if strict else ():
            head, dot, _ = key.removeprefix(prefix).partition(".")
            if key.startswith(prefix) and head not in (self._modules if dot else own):
                unexpected_keys.append(key)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copies tensors in by name, or with `assign` adopts them."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict, got {type(state_dict).__name__}")
        keys = _IncompatibleKeys([], [])
        errors: list[str] = []
        metadata = getattr(state_dict, "_metadata", None) or {}

        def load(module: Stateful, state: dict[str, Any], prefix: str) -> None:
            local = dict(metadata.get(prefix[:-1], {}))
            if assign:
                local["assign_to_params_buffers"] = True
            module._load_from_state_dict(state, prefix, local, True, keys[0], keys[1], errors)
            # One pass sorts the keys by child, so a long list of layers loads in linear time.
            shares: dict[str, dict[str, Any]] = {}
            for key, value in state.items():
                head, dot, _ = key.removeprefix(prefix).partition(".")
                if dot and key.startswith(prefix):
                    shares.setdefault(head, {})[key] = value
            for name, child in module._modules.items():
                if child is not None:
                    load(child, shares.get(name, {}), f"{prefix}{name}.")
            for hook in module._load_state_dict_post_hooks.values():
                hook(module, keys)

        load(self, OrderedDict(state_dict), "")
        for kind, found in ("Missing", keys.missing_keys), ("Unexpected", keys.unexpected_keys):
            if strict and found:
                quoted = ", ".join(f'"{key}"' for key in found)
                errors.insert(0, f"{kind} key(s) in state_dict: {quoted}. ")
        if errors:
            heading = f"Error(s) in loading state_dict for {type(self).__name__}:"
            raise RuntimeError("\n\t".join([heading, *errors]))
        return keys

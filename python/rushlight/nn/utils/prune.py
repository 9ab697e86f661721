"""Pruning: a tensor becomes `<name>_orig` times the buffer `<name>_mask`, before each call."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import rushlight
from rushlight import Tensor


class BasePruningMethod:
    """Subclasses define `compute_mask`, and say in `PRUNING_TYPE` what it is to be shown.

    That is the remaining elements ("unstructured"), the remaining slices along `dim`
    ("structured"), or everything ("global").
    """

    PRUNING_TYPE: str
    _tensor_name: str

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define compute_mask")

    def apply_mask(self, module: Any) -> Tensor:
        original, mask = (getattr(module, self._tensor_name + end) for end in ("_orig", "_mask"))
        return original * mask.to(original.dtype)

    def __call__(self, module: Any, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    def prune(
        self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None
    ) -> Tensor:
        mask = rushlight.ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(_scores(t, importance_scores), mask)

    @classmethod
    def apply(
        cls, module: Any, name: str, *args: Any, importance_scores: Any = None, **kwargs: Any
    ) -> BasePruningMethod:
        method: BasePruningMethod = cls(*args, **kwargs)
        tensor, key = getattr(module, name), _hook_key(module, name)
        method._tensor_name, scores = name, _scores(tensor, importance_scores)
        if key is None:
            mask = method.compute_mask(scores, rushlight.ones_like(tensor))
            module.register_parameter(f"{name}_orig", tensor)
            delattr(module, name)
            module.register_forward_pre_hook(method)
        else:
            earlier = module._forward_pre_hooks[key]
            history = earlier if isinstance(earlier, PruningContainer) else [earlier]
            method = PruningContainer(*history, method)
            mask = method.compute_mask(scores, getattr(module, f"{name}_mask"))
            module._forward_pre_hooks[key] = method
        module.register_buffer(f"{name}_mask", mask)
        method(module, ())
        return method

    def remove(self, module: Any) -> None:
        name = self._tensor_name
        original = getattr(module, f"{name}_orig")
        original.data = self.apply_mask(module).detach()
        for end in ("", "_orig", "_mask"):
            delattr(module, name + end)
        module.register_parameter(name, original)


def _hook_key(module: Any, name: str) -> int | None:
    for key, hook in module._forward_pre_hooks.items():
        if isinstance(hook, BasePruningMethod) and hook._tensor_name == name:
            return key
    return None


def _scores(tensor: Tensor, given: Tensor | None) -> Tensor:
    if given is not None and given.shape != tensor.shape:
        raise AssertionError(f"expected shape {tuple(tensor.shape)}, got {tuple(given.shape)}")
    return tensor if given is None else given


class PruningContainer(BasePruningMethod):
    """Several rounds on one tensor. Each sees only what the earlier ones left."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[Any, ...] = ()
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"expected a pruning method, got a {type(method).__name__}")
        if vars(self).setdefault("_tensor_name", method._tensor_name) != method._tensor_name:
            raise ValueError(f"this prunes {self._tensor_name!r}, not {method._tensor_name!r}")
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: int) -> Any:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        method, mask = self[-1], default_mask.to(t.dtype, copy=True)
        remaining: Any = mask == 1 if method.PRUNING_TYPE == "unstructured" else ...
        if method.PRUNING_TYPE == "structured":
            slices = _slices(mask, method.dim).any(1)
            remaining = (*[slice(None)] * (method.dim % t.dim()), slices)
        mask[remaining] = method.compute_mask(t[remaining], mask[remaining]).to(mask.dtype)
        return mask


def _slices(tensor: Tensor, dim: int) -> Tensor:
    if tensor.dim() < 2:
        raise ValueError(f"structured pruning needs a matrix or more, got {tuple(tensor.shape)}")
    return tensor.movedim(dim, 0).flatten(1)


class _ByAmount(BasePruningMethod):
    """Drops the units of lowest `_worth`: a count of them, or a fraction."""

    PRUNING_TYPE = "unstructured"
    amount: float

    def __init__(self, amount: float) -> None:
        if not isinstance(amount, numbers.Real):
            raise TypeError(f"amount must be an int or a float, got {amount!r}")
        if amount < 0 or (amount > 1 and not isinstance(amount, numbers.Integral)):
            raise ValueError(f"amount must be a count, or a fraction in [0, 1], got {amount}")
        self.amount = amount

    def _worth(self, t: Tensor) -> Tensor:
        raise NotImplementedError

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        worth = self._worth(t.detach())
        is_count = isinstance(self.amount, numbers.Integral)
        count = round(self.amount if is_count else self.amount * worth.numel())
        if count > worth.numel():
            raise ValueError(f"cannot prune {count} of {worth.numel()} units")
        kept = default_mask.new_ones(worth.numel())
        kept[worth.flatten().topk(count, largest=False).indices] = 0
        return default_mask * kept.view(worth.shape)


class RandomUnstructured(_ByAmount):
    def _worth(self, t: Tensor) -> Tensor:
        return -rushlight.rand_like(t)


class L1Unstructured(_ByAmount):
    def _worth(self, t: Tensor) -> Tensor:
        return t.abs()


class RandomStructured(_ByAmount):
    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim

    def _worth_of_rows(self, rows: Tensor) -> Tensor:
        return rushlight.rand(len(rows))

    def _worth(self, t: Tensor) -> Tensor:
        worth = self._worth_of_rows(_slices(t, self.dim))
        return worth.view(-1, *[1] * (t.dim() - 1)).movedim(0, self.dim)


class LnStructured(RandomStructured):
    def __init__(self, amount: float, n: Any, dim: int = -1) -> None:
        super().__init__(amount, dim)
        self.n = n

    def _worth_of_rows(self, rows: Tensor) -> Tensor:
        return rows.norm(self.n, dim=1)


class Identity(BasePruningMethod):
    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class CustomFromMask(BasePruningMethod):
    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask * _scores(t, self.mask).to(default_mask.dtype)


def _as_function(method: type[BasePruningMethod]) -> Any:
    def prune(module: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        """Prunes with the options of the class of this name, and returns the module."""
        method.apply(module, name, *args, **kwargs)
        return module

    return prune


identity = _as_function(Identity)
random_unstructured = _as_function(RandomUnstructured)
l1_unstructured = _as_function(L1Unstructured)
random_structured = _as_function(RandomStructured)
ln_structured = _as_function(LnStructured)
custom_from_mask = _as_function(CustomFromMask)


def global_unstructured(
    parameters: Iterable[tuple[Any, str]],
    pruning_method: Any,
    importance_scores: dict[tuple[Any, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Ranks the elements of several tensors together."""
    method, places = pruning_method(**kwargs), list(parameters)
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"expected an unstructured method, got a {method.PRUNING_TYPE} one")
    method._tensor_name = "all"
    scores = [(importance_scores or {}).get(place, getattr(*place)) for place in places]
    masks = [
        getattr(module, f"{name}_mask", rushlight.ones_like(score))
        for (module, name), score in zip(places, scores, strict=True)
    ]
    joined = [rushlight.cat([x.flatten() for x in tensors]) for tensors in (scores, masks)]
    parts = PruningContainer(method).compute_mask(*joined).split([x.numel() for x in masks])
    for (module, name), part, mask in zip(places, parts, masks, strict=True):
        custom_from_mask(module, name, part.view(mask.shape))


def remove(module: Any, name: str) -> Any:
    """Makes the pruning permanent."""
    if (key := _hook_key(module, name)) is None:
        raise ValueError(f"{name!r} of {type(module).__name__} has not been pruned")
    module._forward_pre_hooks.pop(key).remove(module)
    return module


def is_pruned(module: Any) -> bool:
    hooks = (hook for part in module.modules() for hook in part._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)

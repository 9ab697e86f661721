"""The mathematics of weight and spectral normalisation, and their older forms as forward hooks."""

from __future__ import annotations

import warnings
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.nn import functional as F
from rushlight.nn.parameter import Parameter, is_lazy


def tensor_named(module: Any, name: str) -> Tensor:
    tensor = getattr(module, name, None)
    if not isinstance(tensor, Tensor) or is_lazy(tensor):
        raise ValueError(f"{type(module).__name__} has no initialised tensor named {name!r}")
    return tensor


def with_magnitude(magnitude: Tensor, direction: Tensor, dim: int) -> Tensor:
    return direction * (magnitude / rushlight.norm_except_dim(direction, 2, dim))


def output_dim(module: Any, dim: int | None) -> int:
    """A transposed convolution keeps its output channels second."""
    return int(getattr(module, "transposed", False)) if dim is None else dim


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def random_unit_vectors(matrix: Tensor, eps: float) -> list[Tensor]:
    return [F.normalize(matrix.new_empty(size).normal_(), dim=0, eps=eps) for size in matrix.shape]


def check_iterations(count: int) -> int:
    if count <= 0:
        raise ValueError(f"n_power_iterations must be positive, got {count}")
    return count


@rushlight.no_grad()
def power_iterate(matrix: Tensor, left: Tensor, right: Tensor, count: int, eps: float) -> None:
    """Moves the vectors, in place, towards the top singular pair."""
    for _ in range(count):
        left.copy_(F.normalize(matrix @ right, dim=0, eps=eps))
        right.copy_(F.normalize(matrix.mH @ left, dim=0, eps=eps))


def singular_value(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    # Copies, since another forward pass may change the vectors before this one's backward.
    return rushlight.vdot(left.clone(), matrix @ right.clone())


class Recomputed:
    """A forward pre-hook that sets the plain attribute `name` from the tensors in `suffixes`."""

    suffixes: tuple[str, ...]
    name: str

    def compute_weight(self, module: Any) -> Tensor:
        raise NotImplementedError

    def parts(self, module: Any) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def __call__(self, module: Any, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))

    @classmethod
    def keys_in(cls, module: Any, name: str) -> list[int]:
        hooks = module._forward_pre_hooks.items()
        return [key for key, hook in hooks if isinstance(hook, cls) and hook.name == name]

    def take_weight(self, module: Any) -> Tensor:
        if self.keys_in(module, self.name):
            raise RuntimeError(f"{self.name!r} already has a {type(self).__name__} hook")
        weight = tensor_named(module, self.name)
        delattr(module, self.name)
        module.register_forward_pre_hook(self)
        return weight

    @classmethod
    def remove_from(cls, module: Any, name: str) -> Any:
        if not (keys := cls.keys_in(module, name)):
            raise ValueError(f"{name!r} of {type(module).__name__} has no {cls.__name__} hook")
        weight = module._forward_pre_hooks.pop(keys[0]).compute_weight(module).detach()
        for suffix in ("", *cls.suffixes):
            delattr(module, name + suffix)
        module.register_parameter(name, Parameter(weight))
        return module


class WeightNorm(Recomputed):
    suffixes = ("_g", "_v")

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    def compute_weight(self, module: Any) -> Tensor:
        magnitude, direction = self.parts(module)
        return with_magnitude(magnitude, direction, self.dim)


class SpectralNorm(Recomputed):
    suffixes = ("_orig", "_u", "_v")

    def __init__(self, name: str, n_power_iterations: int, dim: int, eps: float) -> None:
        self.name, self.dim, self.eps = name, dim, eps
        self.n_power_iterations = check_iterations(n_power_iterations)

    def compute_weight(self, module: Any) -> Tensor:
        weight, u, v = self.parts(module)
        matrix = as_matrix(weight, self.dim)
        return weight / singular_value(matrix, u, v)

    def __call__(self, module: Any, inputs: Any) -> None:
        if module.training:
            weight, u, v = self.parts(module)
            power_iterate(as_matrix(weight, self.dim).mH, v, u, self.n_power_iterations, self.eps)
        super().__call__(module, inputs)


def weight_norm(module: Any, name: str = "weight", dim: int | None = 0) -> Any:
    """Trains the weight as a magnitude `<name>_g` and a direction `<name>_v`."""
    message = "weight_norm is deprecated: use nn.utils.parametrizations.weight_norm"
    warnings.warn(message, FutureWarning, stacklevel=2)
    hook = WeightNorm(name, dim)
    weight = hook.take_weight(module).detach()
    magnitude = rushlight.norm_except_dim(weight, 2, hook.dim)
    module.register_parameter(f"{name}_g", Parameter(magnitude))
    module.register_parameter(f"{name}_v", Parameter(weight))
    hook(module, ())
    return module


def spectral_norm(
    module: Any,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Any:
    """Divides `<name>_orig` by an estimate of its largest singular value before each call."""
    hook = SpectralNorm(name, n_power_iterations, output_dim(module, dim), eps)
    weight = hook.take_weight(module)
    module.register_parameter(f"{name}_orig", weight)
    vectors = random_unit_vectors(as_matrix(weight, hook.dim), eps)
    for suffix, vector in zip(("_u", "_v"), vectors, strict=True):
        module.register_buffer(name + suffix, vector)
    setattr(module, name, weight.data)
    module.register_state_dict_post_hook(_StateVersion(name))
    return module


class _StateVersion:
    """Tells PyTorch that a state dict holds both vectors, unlike those of its first versions."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, module: Any, state: Any, prefix: str, metadata: dict[str, Any]) -> None:
        metadata.setdefault("spectral_norm", {})[f"{self.name}.version"] = 1


def remove_weight_norm(module: Any, name: str = "weight") -> Any:
    return WeightNorm.remove_from(module, name)


def remove_spectral_norm(module: Any, name: str = "weight") -> Any:
    return SpectralNorm.remove_from(module, name)

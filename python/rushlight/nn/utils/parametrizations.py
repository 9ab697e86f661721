"""Ready-made parametrizations: orthogonal, spectrally normalised and weight-normalised."""

from __future__ import annotations

import functools
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.nn import functional as F
from rushlight.nn.modules.module import Module
from rushlight.nn.utils import _norms
from rushlight.nn.utils.parametrize import register_parametrization

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return _norms.with_magnitude(weight_g, weight_v, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return rushlight.norm_except_dim(weight, 2, self.dim), weight


def _rename_old_keys(name: str, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
    for old, new in ("g", "original0"), ("v", "original1"):
        if (key := f"{prefix}{name}_{old}") in state_dict:
            state_dict[f"{prefix}parametrizations.{name}.{new}"] = state_dict.pop(key)


def weight_norm(module: Any, name: str = "weight", dim: int | None = 0) -> Any:
    """Trains a magnitude for each index of `dim`, and a direction. Loads the hook form's keys."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(functools.partial(_rename_old_keys, name))
    return module


class _SpectralNorm(Module):
    _FIRST_ITERATIONS = 15

    def __init__(
        self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        super().__init__()
        self.n_power_iterations = _norms.check_iterations(n_power_iterations)
        self.dim, self.eps = dim, eps
        matrix = _norms.as_matrix(weight, dim)
        if weight.dim() > 1:
            u, v = _norms.random_unit_vectors(matrix, eps)
            _norms.power_iterate(matrix, u, v, self._FIRST_ITERATIONS, eps)
            self.register_buffer("_u", u)
            self.register_buffer("_v", v)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.dim() == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        matrix = _norms.as_matrix(weight, self.dim)
        if self.training:
            _norms.power_iterate(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / _norms.singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Any,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Any:
    """Divides the weight by its largest singular value, whose estimate improves in training."""
    weight, dim = _norms.tensor_named(module, name), _norms.output_dim(module, dim)
    step = _SpectralNorm(weight, n_power_iterations, dim, eps)
    return register_parametrization(module, name, step)


def _identity(size: int, model: Tensor) -> Tensor:
    return rushlight.eye(size, dtype=model.dtype, device=model.device)


def _orthonormalized(tall: Tensor) -> Tensor:
    """The Q of the QR factorisation whose R has a positive diagonal."""
    q, r = rushlight.linalg.qr(tall)
    return q * r.diagonal(dim1=-2, dim2=-1).sgn().unsqueeze(-2)


class _Orthogonal(Module):
    """Maps the lower triangle of a tall matrix to orthonormal columns, then rotates by `base`."""

    def __init__(self, weight: Tensor, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        self.is_wide = weight.shape[-2] < weight.shape[-1]
        if use_trivialization:
            self.register_buffer("base", None)

    def forward(self, free: Tensor) -> Tensor:
        free = free.mT if self.is_wide else free
        rows, columns = free.shape[-2:]
        if self.orthogonal_map == "householder":
            vectors = free.tril(-1)
            q = rushlight.linalg.householder_product(vectors, 2 / (1 + vectors.square().sum(-2)))
            q = q * free.diagonal(dim1=-2, dim2=-1).int().unsqueeze(-2)  # It holds only signs.
        else:
            lower = F.pad(free.tril(), (0, rows - columns))
            skew = lower - lower.mH
            if self.orthogonal_map == "cayley":
                one = _identity(rows, skew)
                q = rushlight.linalg.solve(one - skew / 2, one + skew / 2)[..., :columns]
            else:
                q = rushlight.linalg.matrix_exp(skew)[..., :columns]
        q = self.base @ q if hasattr(self, "base") else q
        return q.mT if self.is_wide else q

    def right_inverse(self, value: Tensor) -> Tensor:
        if value.shape != self.shape:
            raise ValueError(f"expected shape {tuple(self.shape)}, got {tuple(value.shape)}")
        tall = value.mT if self.is_wide else value
        rows, columns = tall.shape[-2:]
        if hasattr(self, "base"):
            if rows > columns:
                filling = rushlight.randn(*tall.shape[:-1], rows - columns, dtype=tall.dtype)
                tall = rushlight.cat([tall, filling.to(tall.device)], -1)
            self.base = _orthonormalized(tall)
            free = rushlight.zeros_like(value)
            free.diagonal(dim1=-2, dim2=-1).fill_(-1)  # Every map sends this to the identity.
            return free
        if self.orthogonal_map != "householder":
            raise NotImplementedError(f"{self.orthogonal_map} needs use_trivialization to assign")
        free, scales = rushlight.geqrf(tall)
        signs = free.diagonal(dim1=-2, dim2=-1)
        # Where LAPACK skips a reflection, forward still makes one.
        signs.copy_(signs.sign() * rushlight.where(scales == 0, -1, 1))
        return free.mT if self.is_wide else free


def orthogonal(
    module: Any,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> Any:
    """Keeps a matrix's columns orthonormal, or its rows if it is wide."""
    weight = _norms.tensor_named(module, name)
    if weight.dim() < 2:
        raise ValueError(f"orthogonal needs matrices, got shape {tuple(weight.shape)}")
    if orthogonal_map is None:
        is_square = weight.shape[-2] == weight.shape[-1]
        orthogonal_map = "matrix_exp" if is_square or weight.is_complex() else "householder"
    maps = ["matrix_exp", "cayley"] + ([] if weight.is_complex() else ["householder"])
    if orthogonal_map not in maps:
        raise ValueError(f"for {weight.dtype} the maps are {maps}, got {orthogonal_map!r}")
    step = _Orthogonal(weight, orthogonal_map, use_trivialization)
    return register_parametrization(module, name, step, unsafe=True)

"""Joins a layer with the batch norm and the ReLU after it."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from rushlight import nn
from rushlight.ao.nn import intrinsic
from rushlight.nn.utils.fusion import fuse_conv_bn_eval

_NORM_AFTER = {
    nn.Linear: nn.BatchNorm1d,
    nn.Conv1d: nn.BatchNorm1d,
    nn.Conv2d: nn.BatchNorm2d,
    nn.Conv3d: nn.BatchNorm3d,
}


def _fused(modules: list[Any], keeps_norm: bool) -> nn.Module:
    layer, *rest = modules
    kind, kinds = type(layer), [type(module) for module in rest]
    norm = _NORM_AFTER.get(kind)
    allowed = [[norm], [nn.ReLU]] + [[norm, nn.ReLU]] * (kind is not nn.Linear)
    if norm is None or kinds not in allowed:
        names = ", ".join(type(module).__name__ for module in modules)
        raise NotImplementedError(f"fuse_modules cannot fuse {names}")
    if kinds[0] is norm and not keeps_norm:
        layer = fuse_conv_bn_eval(layer, rest.pop(0))
    if not rest:
        return layer
    middle = "".join("ReLU" if type(module) is nn.ReLU else "Bn" for module in rest)
    name = f"Conv{middle}{kind.__name__[-2:]}"
    if kind is nn.Linear:
        name = "LinearReLU" if middle == "ReLU" else "LinearBn1d"
    return getattr(intrinsic, name)(layer, *rest).train(layer.training)


def _fuse_all(model: nn.Module, groups: Sequence[Any], inplace: bool, keeps_norm: bool) -> Any:
    model = model if inplace else copy.deepcopy(model)
    for names in [groups] if groups and isinstance(groups[0], str) else groups:
        fused = _fused([model.get_submodule(name) for name in names], keeps_norm)
        model.set_submodule(names[0], fused)
        for name in names[1:]:
            model.set_submodule(name, nn.Identity().train(fused.training))
    return model


def fuse_modules(model: nn.Module, modules_to_fuse: Sequence[Any], inplace: bool = False) -> Any:
    """Each list of names becomes one module, under the first name. Batch norm is folded."""
    return _fuse_all(model, modules_to_fuse, inplace, False)


def fuse_modules_qat(
    model: nn.Module, modules_to_fuse: Sequence[Any], inplace: bool = False
) -> Any:
    """The same, but batch norm stays until `convert`."""
    return _fuse_all(model, modules_to_fuse, inplace, True)

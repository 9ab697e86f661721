"""Quantizes a model by putting int8 modules in the place of its float ones."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import rushlight
from rushlight import Tensor, nn
from rushlight.ao.nn import quantized
from rushlight.ao.nn.intrinsic import _FusedModule
from rushlight.ao.nn.qat import TrainedLayer
from rushlight.ao.quantization.observer import quantize_as_observed
from rushlight.ao.quantization.qconfig import (
    default_dynamic_qconfig,
    float_qparams_weight_only_qconfig,
)
from rushlight.ao.quantization.stubs import DeQuantStub, QuantStub

_CONVOLUTIONS = {
    nn.Conv1d: quantized.Conv1d,
    nn.Conv2d: quantized.Conv2d,
    nn.Conv3d: quantized.Conv3d,
}
_LAYERS = nn.Linear, *_CONVOLUTIONS
_RECURRENT = {nn.LSTM: quantized.dynamic.LSTM, nn.GRU: quantized.dynamic.GRU}
# These have no int8 kernel, and so work on floats between their integers.
_IN_FLOAT = (
    *(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.LayerNorm, nn.GroupNorm),
    *(nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d),
    *(nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
    *(nn.Hardswish, nn.ELU, nn.LeakyReLU, nn.PReLU, nn.SiLU, nn.Softmax),
)

Change = Callable[[Any, Any], nn.Module | None]


class FloatInside(nn.Module):
    """Runs a float module between quantized tensors."""

    def __init__(self, module: nn.Module, quantize: nn.Module) -> None:
        super().__init__()
        self.module, self.quantize = module, quantize

    def forward(self, x: Tensor) -> Tensor:
        return self.quantize(self.module(x.dequantize()))


def _rebuilt(model: nn.Module, change: Change, choices: Mapping[Any, Any]) -> Any:
    """Offers each module and its qconfig to `change`, and goes inside those that it passes over."""
    done: dict[nn.Module, nn.Module] = {}

    def visit(module: nn.Module, path: str, inherited: Any) -> nn.Module:
        if module in done:
            return done[module]
        qconfig = getattr(
            module, "qconfig", choices.get(path, choices.get(type(module), inherited))
        )
        changed = None if qconfig is None else change(module, qconfig)
        if changed is None:
            for name, child in module._modules.items():
                if child is not None:
                    module._modules[name] = visit(child, f"{path}.{name}".lstrip("."), qconfig)
        done[module] = module if changed is None else changed.train(module.training)
        return done[module]

    return visit(model, "", None)


def _parts(module: Any) -> tuple[Any, Any, bool] | None:
    """The layer, its batch norm and whether it rectifies, if the module is such a layer."""
    if isinstance(module, _FusedModule):
        return module.parts()
    return (module, None, False) if type(module) in _LAYERS else None


def _observe_output(module: Any, inputs: Any, output: Tensor) -> Tensor:
    return module.activation_post_process(output)


def _observed(module: Any, qconfig: Any) -> nn.Module | None:
    if isinstance(module, quantized.FloatFunctional):
        module.activation_post_process = qconfig.activation()
        return module
    if not (_parts(module) or isinstance(module, (QuantStub, TrainedLayer, *_IN_FLOAT))):
        return None
    if isinstance(module, _FusedModule):
        # As a member of a Sequential, the observer runs last without a hook.
        module.float_parts = module.parts()
    else:
        module.observer_hook = module.register_forward_hook(_observe_output, prepend=True)
    module.activation_post_process = qconfig.activation()
    return module


def _checked(model: nn.Module, caller: str, inplace: bool) -> nn.Module:
    if not any(getattr(module, "qconfig", None) for module in model.modules()):
        raise ValueError(f"{caller}: no module has a qconfig: set model.qconfig first")
    return model if inplace else copy.deepcopy(model)


def prepare(model: nn.Module, inplace: bool = False) -> Any:
    """Adds observers where a `qconfig` attribute, or that of an enclosing module, applies."""
    return _rebuilt(_checked(model, "prepare", inplace), _observed, {})


def prepare_qat(model: nn.Module, mapping: None = None, inplace: bool = False) -> Any:
    """The same for training: weights and activations are rounded in the forward pass."""
    _refuse_mapping(mapping)
    if not model.training:
        raise AssertionError("prepare_qat: the model must be in training mode")

    def change(module: Any, qconfig: Any) -> nn.Module | None:
        if parts := _parts(module):
            module = TrainedLayer(*parts, qconfig)
        return _observed(module, qconfig)

    return _rebuilt(_checked(model, "prepare_qat", inplace), change, {})


def _refuse_mapping(mapping: object) -> None:
    if mapping is not None:
        raise NotImplementedError("a mapping to other quantized modules is not implemented")


def _int8_layer(layer: Any, weight: Tensor, bias: Any, rectifies: bool, dynamic: bool) -> Any:
    made: Any
    if isinstance(layer, nn.Linear):
        kind = quantized.dynamic.Linear if dynamic else quantized.Linear
        made = kind(layer.in_features, layer.out_features)
    else:
        names = *quantized.Conv2d._OPTIONS, "groups", "padding_mode"
        made = _CONVOLUTIONS[type(layer)](**{name: getattr(layer, name) for name in names})
    made.set_weight_bias(weight, bias)
    made.activation = "relu" if rectifies else "none"
    return made


def _int8_table(module: Any, qconfig: Any) -> nn.Module | None:
    if type(module) is not nn.Embedding or module.max_norm is not None:
        return None
    made = quantized.Embedding(module.num_embeddings, module.embedding_dim)
    made.set_weight(quantize_as_observed(module.weight, qconfig.weight()))
    return made


def _converted(module: Any, qconfig: Any) -> nn.Module | None:
    if isinstance(module, DeQuantStub):
        return quantized.DeQuantize()
    observer = module._modules.get("activation_post_process")
    if not hasattr(observer, "calculate_qparams"):
        return _int8_table(module, qconfig)
    scale, zero_point = (x.item() for x in observer.calculate_qparams())
    made: Any
    if isinstance(module, quantized.FloatFunctional):
        made = quantized.QFunctional()
    elif isinstance(module, TrainedLayer):
        weight, bias = module.folded()
        weight = quantize_as_observed(weight, module.weight_fake_quant)
        made = _int8_layer(module.layer, weight, bias, module.rectifies, False)
    elif parts := getattr(module, "float_parts", None) or _parts(module):
        weight, bias = TrainedLayer(parts[0], parts[1], parts[2], qconfig).folded()
        weight = quantize_as_observed(weight, qconfig.weight())
        made = _int8_layer(parts[0], weight, bias, parts[2], False)
    else:
        made = quantized.Quantize(scale, zero_point, observer.dtype)
        if not isinstance(module, QuantStub):
            module.observer_hook.remove()
            del module.activation_post_process, module.observer_hook
            return FloatInside(module, made)
    made.scale, made.zero_point = scale, zero_point
    return made


def convert(
    module: nn.Module, mapping: None = None, inplace: bool = False, remove_qconfig: bool = True
) -> Any:
    """Replaces the modules that `prepare` or `prepare_qat` gave observers."""
    _refuse_mapping(mapping)
    module = _rebuilt(module if inplace else copy.deepcopy(module), _converted, {})
    for part in module.modules() if remove_qconfig else ():
        vars(part).pop("qconfig", None)
    return module


def quantize(
    model: nn.Module,
    run_fn: Callable[..., Any],
    run_args: Sequence[Any],
    mapping: None = None,
    inplace: bool = False,
) -> Any:
    """Prepares, calibrates with `run_fn(model, *run_args)`, and converts."""
    model = prepare(model, inplace).eval()
    run_fn(model, *run_args)
    return convert(model, mapping, True)


def quantize_qat(
    model: nn.Module, run_fn: Callable[..., Any], run_args: Sequence[Any], inplace: bool = False
) -> Any:
    model = prepare_qat((model if inplace else copy.deepcopy(model)).train(), None, True)
    run_fn(model, *run_args)
    return convert(model, None, True)


def _dynamic(module: Any, qconfig: Any) -> nn.Module | None:
    def quantize_weight(weight: Tensor) -> Tensor:
        return quantize_as_observed(weight, qconfig.weight())

    if type(module) in _RECURRENT:
        return _RECURRENT[type(module)](module, quantize_weight)
    layer, norm, rectifies = _parts(module) or (None, None, False)
    if layer is not None and type(layer) is nn.Linear and norm is None and layer.weight.numel():
        return _int8_layer(layer, quantize_weight(layer.weight), layer.bias, rectifies, True)
    return _int8_table(module, qconfig)


def quantize_dynamic(
    model: nn.Module,
    qconfig_spec: Any = None,
    dtype: Any = rushlight.qint8,
    mapping: None = None,
    inplace: bool = False,
) -> Any:
    """Gives Linear, LSTM, GRU and Embedding modules int8 weights, with no calibration.

    `qconfig_spec` is a set of classes and submodules' names, or a dict from them to qconfigs.
    """
    _refuse_mapping(mapping)
    if dtype not in (rushlight.qint8, rushlight.quint8):
        raise NotImplementedError(f"quantize_dynamic to {dtype} is not implemented: use qint8")
    is_for_tables = dtype == rushlight.quint8
    if qconfig_spec is None:
        qconfig_spec = {nn.Embedding} if is_for_tables else {nn.Linear, *_RECURRENT}
    if not isinstance(qconfig_spec, Mapping):
        qconfig = float_qparams_weight_only_qconfig if is_for_tables else default_dynamic_qconfig
        qconfig_spec = dict.fromkeys(qconfig_spec, qconfig)
    return _rebuilt((model if inplace else copy.deepcopy(model)).eval(), _dynamic, qconfig_spec)

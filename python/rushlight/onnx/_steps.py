"""The steps of the exporter, under PyTorch's private names, that may call a program's symbolics."""

from __future__ import annotations

from typing import Any, NoReturn

from rushlight import _C
from rushlight.onnx import _enums as _onnx
from rushlight.onnx._export import check_export_type
from rushlight.onnx._symbolics import Symbolics

__all__ = ["_jit_pass_onnx", "_jit_pass_onnx_block", "_jit_pass_onnx_preprocess_caffe2", "_onnx"]


def _settings(operator_export_type: int | None, opset_version: int | None) -> tuple[Any, Any]:
    check_export_type(operator_export_type)
    options = _C._onnx_export.Options()
    options.opset = opset_version or options.opset
    return options, Symbolics(options.opset).hooks


def _jit_pass_onnx(
    graph: _C.Graph, operator_export_type: int | None = None, *, opset_version: int | None = None
) -> _C.Graph:
    """A new graph of ONNX's nodes. The inputs' types must state their dtypes and ranks."""
    return _C._onnx_export.lower(graph, *_settings(operator_export_type, opset_version))


def _jit_pass_onnx_block(
    old_block: _C.Block,
    new_block: _C.Block,
    operator_export_type: int | None = None,
    env: dict[_C.Value, _C.Value] | None = None,
    values_in_env: set[_C.Value] | None = None,
    is_sub_block: bool = False,
    *,
    opset_version: int | None = None,
) -> dict[_C.Value, _C.Value]:
    """Lowers a block into another. `env` maps old values to new ones, and gains the outputs."""
    env = {} if env is None else env
    settings = _settings(operator_export_type, opset_version)
    outputs = _C._onnx_export.lower_block(old_block, new_block, env, *settings)
    env.update(zip(old_block.outputs(), outputs, strict=True))
    if values_in_env is not None:
        values_in_env.update(outputs)
    return env


def _jit_pass_onnx_preprocess_caffe2(graph: _C.Graph) -> NoReturn:
    raise NotImplementedError("_jit_pass_onnx_preprocess_caffe2: Caffe2 no longer exists")

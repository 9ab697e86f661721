"""Export to ONNX: see docs/onnx.md. The exporter itself is C++, in src/export/onnx."""

from rushlight._missing import missing_names as _missing_names
from rushlight.onnx import errors, operators, symbolic_helper
from rushlight.onnx._enums import OperatorExportTypes, TensorProtoDataType, TrainingMode
from rushlight.onnx._export import ONNXProgram, export, is_in_onnx_export
from rushlight.onnx._symbolics import register_custom_op_symbolic, unregister_custom_op_symbolic
from rushlight.onnx.errors import OnnxExporterError

__all__ = [
    "ONNXProgram",
    "OnnxExporterError",
    "OperatorExportTypes",
    "TensorProtoDataType",
    "TrainingMode",
    "errors",
    "export",
    "is_in_onnx_export",
    "operators",
    "register_custom_op_symbolic",
    "symbolic_helper",
    "unregister_custom_op_symbolic",
]

__getattr__ = _missing_names(__name__)

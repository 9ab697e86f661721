"""What libraries ask about ONNX export, which Rushlight lacks."""

from rushlight._missing import missing_names


def is_in_onnx_export() -> bool:
    return False


def register_custom_op_symbolic(
    symbolic_name: str, symbolic_fn: object, opset_version: int
) -> None:
    """A hint for `export` alone, which raises."""


__getattr__ = missing_names(__name__)

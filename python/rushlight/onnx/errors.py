"""What the exporter raises."""


class OnnxExporterError(RuntimeError):
    """The model could not be exported."""


class UnsupportedOperatorError(OnnxExporterError, NotImplementedError):
    """It names each operator that ONNX cannot express, and the line that calls it."""

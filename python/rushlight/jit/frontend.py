"""PyTorch's names for the errors of jit.script."""

from rushlight.jit._script.source import ScriptError, UnsupportedError

FrontendError = ScriptError
NotSupportedError = UnsupportedNodeError = UnsupportedError

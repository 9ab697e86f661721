"""Custom operators. Each is an operator like the library's own, and takes the same dispatch."""

from rushlight._missing import missing_names as _missing_names
from rushlight.library._custom_op import CustomOpDef, custom_op
from rushlight.library._inference import infer_schema
from rushlight.library._registration import (
    Library,
    _scoped_library,
    define,
    impl,
    register_autograd,
    register_fake,
    register_kernel,
    register_vmap,
)

impl_abstract = register_fake

__all__ = [
    "CustomOpDef",
    "Library",
    "_scoped_library",
    "custom_op",
    "define",
    "impl",
    "infer_schema",
    "register_autograd",
    "register_fake",
    "register_kernel",
    "register_vmap",
]

__getattr__ = _missing_names(__name__)

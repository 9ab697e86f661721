"""Layers as functions: the operators marked `in_nn`, then the Python wrappers that refine them."""

# ruff: noqa: F403, I001
from typing import TYPE_CHECKING

if not TYPE_CHECKING:
    from rushlight._C._nn import *
from rushlight.nn.functional.activation import *
from rushlight.nn.functional.multi_head import *
from rushlight.nn.functional.softmax import *
from rushlight.nn.functional.class_losses import *
from rushlight.nn.functional.dropouts import *
from rushlight.nn.functional.element_losses import *
from rushlight.nn.functional.embeddings import *
from rushlight.nn.functional.grouped import *
from rushlight.nn.functional.margin_losses import *
from rushlight.nn.functional.normalization import *
from rushlight.nn.functional.patches import *
from rushlight.nn.functional.pooling import *
from rushlight.nn.functional.resizing import *
from rushlight._missing import add_stand_ins as _add_stand_ins
from rushlight.overrides import make_overridable as _make_overridable

# Programs that copy one of PyTorch's functions to change it import these from here.
from rushlight._C import Tensor as Tensor
from rushlight.overrides import (  # noqa: F401
    handle_torch_function,
    has_torch_function,
    has_torch_function_unary,
    has_torch_function_variadic,
)

if TYPE_CHECKING:
    # At run time the last definition of a name wins, but for a type checker the first does.
    from rushlight._C._nn import *  # type: ignore[assignment]

_make_overridable(__name__)
_add_stand_ins(__name__)

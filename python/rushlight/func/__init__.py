"""Function transforms, which nest in any order."""

from rushlight._missing import missing_names as _missing_names
from rushlight.func._batching import vmap
from rushlight.func._derivatives import grad, grad_and_value, jvp, linearize, vjp
from rushlight.func._functionalize import functionalize
from rushlight.func._jacobians import hessian, jacfwd, jacrev
from rushlight.func._modules import (
    functional_call,
    replace_all_batch_norm_modules_,
    stack_module_state,
)

__all__ = [
    "functional_call",
    "functionalize",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "replace_all_batch_norm_modules_",
    "stack_module_state",
    "vjp",
    "vmap",
]

__getattr__ = _missing_names(__name__)

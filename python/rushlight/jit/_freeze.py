"""Turns a compiled module into one graph for inference."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight import _C
from rushlight.jit._modules import RecursiveScriptModule


def _compiled(caller: str, module: object) -> _C.ScriptModule:
    if not isinstance(module, RecursiveScriptModule):
        raise RuntimeError(
            f"{caller}: expected a module from jit.script or jit.trace, "
            f"but got {type(module).__name__}"
        )
    return module._c


def freeze(
    mod: object, preserved_attrs: Sequence[str] | None = None, optimize_numerics: bool = True
) -> RecursiveScriptModule:
    """A copy of a module in evaluation mode, with its submodules inlined and its weights constant.

    Attributes that a method changes stay attributes. So do those in `preserved_attrs`, which may
    also name submodules and methods besides `forward`. With `optimize_numerics`, batch norm and
    constant arithmetic are folded into weights, which changes the rounding.
    """
    compiled = _C._freeze_module(_compiled("freeze", mod), list(preserved_attrs or ()))
    frozen = RecursiveScriptModule(compiled)
    run_frozen_optimizations(frozen, optimize_numerics, compiled._method_names())
    return frozen


def run_frozen_optimizations(
    mod: object, optimize_numerics: bool = True, preserved_methods: Sequence[str] | None = None
) -> None:
    """Removes idle dropout from a frozen module's methods, and folds layers into weights."""
    compiled = _compiled("run_frozen_optimizations", mod)
    forward = ["forward"] if compiled._has_method("forward") else []
    for name in {*forward, *(preserved_methods or ())}:
        _C._jit_pass_optimize_frozen_graph(compiled._get_method(name).graph, optimize_numerics)


def optimize_for_inference(
    mod: object, other_methods: Sequence[str] | None = None
) -> RecursiveScriptModule:
    """Freezes a module if need be, and packs its weights now rather than at the first call."""
    compiled = _compiled("optimize_for_inference", mod)
    if compiled.hasattr("training"):
        evaluating = RecursiveScriptModule(compiled._copy(False)).eval()
        compiled = freeze(evaluating, other_methods)._c
    for name in compiled._method_names():
        compiled._get_method(name)._prepare_for_inference()
    return RecursiveScriptModule(compiled)

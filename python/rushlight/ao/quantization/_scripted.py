"""Quantizes a traced or scripted module, by the steps of `rushlight.quantize`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rushlight import _quantize_steps as steps


def prepare_jit(model: Any, qconfig_dict: Mapping[str, Any], inplace: bool = False) -> Any:
    """`qconfig_dict` goes by submodules' names, with "" for the whole model."""
    return steps._jit_pass_insert_observers(model, "forward", qconfig_dict, inplace)


def convert_jit(model: Any, inplace: bool = False, debug: bool = False) -> Any:
    """With `debug`, the layers stay float operators between round trips through integers."""
    model = steps._jit_pass_insert_quant_dequant(model, "forward", inplace)
    if not debug:
        steps.finalize(model)
    return model


prepare_dynamic_jit, convert_dynamic_jit = prepare_jit, convert_jit


def quantize_jit(
    model: Any,
    qconfig_dict: Mapping[str, Any],
    run_fn: Callable[..., Any],
    run_args: Sequence[Any],
    inplace: bool = False,
    debug: bool = False,
) -> Any:
    model = prepare_jit(model, qconfig_dict, inplace)
    run_fn(model, *run_args)
    return convert_jit(model, True, debug)


def quantize_dynamic_jit(
    model: Any, qconfig_dict: Mapping[str, Any], inplace: bool = False, debug: bool = False
) -> Any:
    return convert_jit(prepare_jit(model, qconfig_dict, inplace), True, debug)

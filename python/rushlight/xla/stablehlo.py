"""Exports functions and modules as StableHLO."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cached_property
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight._C import _io, _pjrt, _stablehlo
from rushlight.utils._pytree import tree_leaves
from rushlight.xla._pjrt import current_plugin

__all__ = ["StableHLO", "export"]


class StableHLO:
    """A module whose function `main` takes the inputs, then the weights, then any seed."""

    def __init__(self, text: str, weights: dict[str, Tensor], takes_seed: bool) -> None:
        self.text, self.weights, self.takes_seed = text, weights, takes_seed

    def __str__(self) -> str:
        return self.text

    def save(self, path: str | os.PathLike[str]) -> None:
        _io.write_parts(os.fsencode(path), [self.text.encode()])

    def __call__(self, *inputs: Any) -> list[Tensor]:
        """Runs it on the PJRT plugin, from and to CPU tensors."""
        seed = [rushlight.randint(2**62, (), device="cpu")] if self.takes_seed else []
        return self._compiled.run([*_tensors_in(inputs), *self.weights.values(), *seed])

    @cached_property
    def _compiled(self) -> Any:
        return current_plugin().compile("export", self.text.encode())


def export(
    model: Callable[..., Any], example_inputs: Any, *, weights_as_inputs: bool = False
) -> StableHLO:
    """Runs the model once, and records it for inputs of those shapes and dtypes.

    The model may be plain, traced or scripted. The tensors among its inputs, and among its
    results, are flattened into lists. Its weights become constants, unless `weights_as_inputs`.
    """
    arguments = example_inputs if isinstance(example_inputs, tuple) else (example_inputs,)
    weights: dict[str, Tensor] = {}
    if weights_as_inputs and isinstance(model, rushlight.nn.Module):
        weights = dict(model.named_parameters()) | dict(model.named_buffers())
    inputs = [*_tensors_in(arguments), *weights.values()]
    if len({id(tensor) for tensor in inputs}) < len(inputs):
        raise ValueError("one tensor is given for two inputs, which could not then be told apart")
    if any(tensor.device.type != "cpu" for tensor in inputs):
        raise ValueError("export takes a model and inputs on the CPU")

    def run() -> list[Tensor]:
        if results := _tensors_in(model(*arguments)):
            return results
        raise ValueError("the model returns no tensor")

    program = _stablehlo.trace(run, inputs, _pjrt.has_full_precision())
    return StableHLO(program.text(), weights, program.input_count > len(inputs))


def _tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]

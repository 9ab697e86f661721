"""The two ways to run a backward pass."""

from __future__ import annotations

import warnings
from _thread import _local
from collections.abc import Mapping

from rushlight._C import Tensor, _autograd
from rushlight._C import _VariableFunctions as ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    Tensors = Tensor | Iterable[Tensor] | Mapping[str, Tensor]
    Gradients = Tensor | Iterable[Tensor | None] | None


class _Thread(_local):
    # Whether the pass that is running computes gradients only for some chosen tensors.
    has_targets = False


_thread = _Thread()


def _is_checkpoint_valid() -> bool:
    return not _thread.has_targets


def _run(engine: Any, outputs: Any, seeds: Any, targets: Any, retains: bool, creates: bool) -> Any:
    outer, _thread.has_targets = _thread.has_targets, bool(targets)
    try:
        return engine(_as_tuple(outputs), _as_tuple(seeds), targets, retains, bool(creates))
    finally:
        _thread.has_targets = outer


def _as_tuple(tensors: Any) -> tuple[Any, ...]:
    if tensors is None:
        return ()
    if isinstance(tensors, Tensor):
        return (tensors,)
    return tuple(tensors.values() if isinstance(tensors, Mapping) else tensors)


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Adds the gradients of `tensors` to the `.grad` of each leaf, or only of `inputs`."""
    targets = _as_tuple(inputs)
    if inputs is not None and not targets:
        raise RuntimeError("backward: inputs cannot be empty")
    retains = bool(create_graph if retain_graph is None else retain_graph)
    _run(_autograd._backward, tensors, grad_tensors, targets, retains, create_graph)


def _batched(pull_back: Any, seeds: tuple[Any, ...]) -> tuple[Any, ...]:
    """Maps over the first dimension of the seeds. None passes through on both sides."""
    from rushlight.func import vmap

    found: list[Any] = []

    def present(*seeds: Any) -> list[Tensor]:
        found.extend(pull_back(seeds))
        return [gradient for gradient in found if gradient is not None]

    batches = iter(vmap(present, tuple(None if seed is None else 0 for seed in seeds))(*seeds))
    return tuple(None if gradient is None else next(batches) for gradient in found)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """Returns the gradients of `outputs` for `inputs`, and leaves every `.grad` alone.

    They come in a tuple, or under the same keys if `inputs` is a dict.
    """
    if isinstance(inputs, Mapping):
        how = retain_graph, create_graph, only_inputs, allow_unused, is_grads_batched
        values = grad(outputs, _as_tuple(inputs), grad_outputs, *how, materialize_grads)
        return dict(zip(inputs, values, strict=True))
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True needs allow_unused to be True or left out")
    if is_grads_batched:
        options = retain_graph, create_graph, only_inputs, allow_unused, False, materialize_grads
        return _batched(
            lambda seeds: grad(outputs, inputs, seeds, *options), _as_tuple(grad_outputs)
        )
    targets = _as_tuple(inputs)
    retains = bool(create_graph if retain_graph is None else retain_graph)
    grads = _run(_autograd._grad, outputs, grad_outputs, targets, retains, create_graph)
    if materialize_grads:
        return tuple(
            ops.zeros_like(target, requires_grad=create_graph) if found is None else found
            for target, found in zip(targets, grads, strict=True)
        )
    for index, found in enumerate(grads):
        if found is None and not allow_unused:
            raise RuntimeError(
                f"the differentiated tensor at index {index} appears to not have been used in the "
                "graph: pass allow_unused=True if that is expected"
            )
    return grads


class _AnyTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_AnyTensor):
    """The old name for a tensor that takes part in autograd."""

    def __new__(
        cls, data: Tensor | None = None, requires_grad: bool = False, volatile: bool = False
    ) -> Any:
        if volatile:
            warnings.warn("volatile has no effect: use no_grad()", stacklevel=2)
        return (ops.empty(0) if data is None else data.detach()).requires_grad_(requires_grad)

"""The nodes of the backward graph."""

from __future__ import annotations

from rushlight._C import Tensor, _autograd
from rushlight._tensor import hook_into

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from rushlight.utils.hooks import RemovableHandle

Node = _autograd.Node


def _register_hook(node: Any, hook: Callable[..., Any]) -> RemovableHandle:
    """`hook(grad_inputs, grad_outputs)` runs after the node, and may return new grad_inputs."""
    return hook_into(node._add_post_hooks, hook)


def _register_prehook(node: Any, hook: Callable[..., Any]) -> RemovableHandle:
    """`hook(grad_outputs)` runs before the node, and may return new grad_outputs."""
    return hook_into(node._add_pre_hooks, hook)


Node.register_hook = _register_hook
Node.register_prehook = _register_prehook


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Tells autograd of a change that was made behind its back, as through NumPy."""
    for changed in [tensor] if isinstance(tensor, Tensor) else tensor:
        _autograd._increment_version(changed)

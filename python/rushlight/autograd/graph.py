"""The nodes of the backward graph."""

from __future__ import annotations

from rushlight._C import Tensor, _autograd
from rushlight._missing import missing_names as _missing_names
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


class saved_tensors_hooks:
    """Inside it, each tensor that is saved for backward is kept as `pack_hook(tensor)`.

    `unpack_hook` gives the tensor back when backward needs it.
    """

    def __init__(
        self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
    ) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        _autograd._push_saved_tensors_default_hooks(self.pack_hook, self.unpack_hook)

    def __exit__(self, *exception: object) -> None:
        _autograd._pop_saved_tensors_default_hooks()


class save_on_cpu(saved_tensors_hooks):
    """Keeps saved tensors on the CPU, and moves each back to its device for backward."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(lambda x: (x.device, x.cpu()), lambda kept: kept[1].to(kept[0]))


__getattr__ = _missing_names(__name__)

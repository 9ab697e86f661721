"""Forward mode: inside a `dual_level`, tensors carry tangents along with their values."""

from collections import namedtuple

from rushlight import _C
from rushlight._C import Tensor
from rushlight.autograd.grad_mode import _DecoratorContextManager

UnpackedDualTensor = namedtuple("UnpackedDualTensor", ["primal", "tangent"])


def enter_dual_level() -> int:
    return _C._enter_dual_level()


def exit_dual_level(*, level: int | None = None) -> None:
    _C._exit_dual_level(level=_C._current_dual_level() if level is None else level)


class dual_level(_DecoratorContextManager):
    """Tangents last until it ends. Levels nest, which gives higher derivatives."""

    def __enter__(self) -> int:  # type: ignore[override]
        return enter_dual_level()

    def __exit__(self, *exception: object) -> None:
        exit_dual_level()


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A tensor that shares `tensor`'s memory and has this tangent."""
    found = _C._dual_level(level)
    if found is None:
        raise RuntimeError("make_dual: there is no such level: call it inside `with dual_level():`")
    return found.make_dual(tensor, tangent)


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    found = _C._dual_level(level)
    if found is None:
        return UnpackedDualTensor(tensor, None)
    return UnpackedDualTensor(found.primal_of(tensor), found.tangent_of(tensor))

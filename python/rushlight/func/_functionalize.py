"""functionalize."""

import functools
from typing import Any

from rushlight._C import Tensor, _transforms
from rushlight.func._trees import Function, map_tensors

_REAPPLIES_VIEWS = {"mutations": True, "mutations_and_views": False}


def functionalize(func: Function, *, remove: str = "mutations") -> Function:
    """`func` with its changes in place, and perhaps its views, run as pure operators.

    An argument that `func` changes receives its new value in one `copy_` at the end. Different
    arguments are taken not to share memory.
    """
    if remove not in _REAPPLIES_VIEWS:
        raise RuntimeError(
            f"functionalize: remove must be one of {[*_REAPPLIES_VIEWS]}, not {remove!r}"
        )

    @functools.wraps(func, updated=())
    def pure(*args: Any, **kwargs: Any) -> Any:
        level = _transforms.Functionalizer(_REAPPLIES_VIEWS[remove])
        wrappers: dict[Tensor, Tensor] = {}

        def wrap(tensor: Tensor) -> Tensor:
            return wrappers.setdefault(tensor, level.wrap(tensor))

        args, kwargs = map_tensors(wrap, (args, kwargs))
        with level:
            result = map_tensors(level.unwrap, func(*args, **kwargs))
        for tensor, wrapper in wrappers.items():
            if (value := level.changed_base(wrapper)) is not None:
                tensor.copy_(value)
        return result

    return pure

"""The methods of Tensor that are Python by nature: its protocols, hooks and copies."""

from __future__ import annotations

import rushlight
from rushlight import _C
from rushlight._C import Tensor
from rushlight._missing import add_missing_methods
from rushlight.overrides import keep_subclass, overridable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

    from rushlight.utils.hooks import RemovableHandle

_DLPACK_CPU = 1


def hook_into(add_hooks: Callable[[Any], None], hook: Callable[..., Any]) -> RemovableHandle:
    from collections import OrderedDict

    from rushlight.utils.hooks import add_hook

    table: OrderedDict[int, Any] = OrderedDict()
    handle = add_hook(table, hook)
    add_hooks(table)
    return handle


def _outside_transforms(function: Callable[[Tensor], str], tensor: Tensor) -> str:
    if _C._transforms.innermost() is None:
        return function(tensor)
    return _C._transforms.call_outside(_outside_transforms, function, tensor)


def _copied_with_storage(tensor: Tensor, memo: dict[Any, Any]) -> Tensor:
    """Tensors that shared a storage share its copy."""
    if tensor.layout != _C.strided or tensor.is_meta or tensor.is_quantized:
        return tensor.detach().clone()
    storage = tensor.untyped_storage()
    if storage not in memo:
        memo[storage] = storage.clone()
    geometry = tensor.storage_offset(), tensor.shape, tensor.stride()
    return tensor.new_empty(0).set_(memo[storage], *geometry)


def _map_in_place(function: Callable[..., Any], target: Tensor, *others: Tensor) -> Tensor:
    if any(tensor.requires_grad for tensor in (target, *others)):
        raise RuntimeError("cannot map a function over a tensor that requires grad: detach() it")
    columns = (tensor.expand_as(target).flatten().tolist() for tensor in (target, *others))
    return target.copy_(target.new_tensor(list(map(function, *columns))).view(target.shape))


class _Methods:
    """Each of these is set on Tensor, where __torch_function__ can intercept it."""

    def backward(
        self: Any,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        rushlight.autograd.backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    def register_hook(self: Any, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        return hook_into(self._add_hooks, hook)

    def register_post_accumulate_grad_hook(
        self: Any, hook: Callable[[Tensor], None]
    ) -> RemovableHandle:
        return hook_into(self._add_post_accumulate_hooks, hook)

    def __repr__(self: Any) -> str:
        from rushlight._printing import format_tensor

        if wrapper := _C._transforms.peek(self):
            return f"{wrapper[0]}({_outside_transforms(repr, wrapper[1])})"
        return _outside_transforms(format_tensor, self)

    def __format__(self: Any, format_spec: str) -> str:
        if self.dim() == 0 and not self.is_meta and type(self) is Tensor:
            return format(self.item(), format_spec)
        return object.__format__(self, format_spec)

    def __reversed__(self: Any) -> Tensor:
        return self.flip(0) if self.dim() else self

    def __contains__(self: Any, element: Any) -> bool:
        if not isinstance(element, Tensor | int | float | complex) and not _C._is_numpy_scalar(
            element
        ):
            raise RuntimeError(f"a tensor holds only numbers, not a {type(element).__name__}")
        return (self == element).any().item()

    def __complex__(self: Any) -> complex:
        return complex(self.item())

    def __deepcopy__(self: Any, memo: dict[Any, Any]) -> Tensor:
        from copy import deepcopy

        if not self.is_leaf:
            raise RuntimeError("only leaf tensors can be deep-copied: use detach().clone() instead")
        if _C._is_wrapper_subclass(self):
            copy = self.detach().clone().requires_grad_(self.requires_grad)
        else:
            with _C._DisableTorchDispatch():
                elements = _copied_with_storage(self, memo)
            copy = Tensor._make_subclass(type(self), elements, self.requires_grad)
        memo[id(self)] = copy
        if any(self.names):
            copy.names = self.names
        copy.grad = deepcopy(self.grad, memo)
        for name, value in vars(self).items():
            setattr(copy, name, deepcopy(value, memo))
        return copy

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        from rushlight.serialization.reduce import reduce_tensor

        return reduce_tensor(self, protocol)

    def numpy(self: Any, *, force: bool = False) -> Any:
        import numpy

        if _C._graph.is_tracing():
            from rushlight.jit._numbers import warn_of_constant

            warn_of_constant("a NumPy array")
        return numpy.asarray(memoryview(self.detach().cpu() if force else self))

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Any:
        array = self.numpy()
        return array.astype(dtype or array.dtype, copy=bool(copy))

    def __array_wrap__(self: Any, array: Any, context: Any = None, scalar: bool = False) -> Tensor:
        return _C._from_numpy(array)

    def __dlpack__(
        self: Any,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if self.requires_grad or self.layout != _C.strided or self.is_meta:
            raise BufferError(
                "only a strided CPU tensor that does not require grad can be exported"
            )
        if stream not in (None, -1) or dl_device not in (None, (_DLPACK_CPU, 0)):
            raise BufferError(f"a CPU tensor cannot go to device {dl_device} on stream {stream}")
        exported = self.clone() if copy else self
        if max_version is None or max_version[0] < 1:
            return _C._to_dlpack(exported)
        return _C._to_dlpack_versioned(exported, bool(copy))

    def __dlpack_device__(self: Any) -> tuple[int, int]:
        return _DLPACK_CPU, 0

    def storage(self: Any) -> Any:
        return rushlight.TypedStorage(wrap_storage=self.untyped_storage(), dtype=self.dtype)

    def storage_type(self: Any) -> Any:
        return rushlight.storage.CLASS_OF[self.dtype]

    def share_memory_(self: Any) -> Tensor:
        self.untyped_storage().share_memory_()
        return self

    def is_shared(self: Any) -> bool:
        return self.untyped_storage().is_shared()

    def const_data_ptr(self: Any) -> int:
        return self.data_ptr()

    def resize(self: Any, *sizes: int) -> Tensor:
        return self.reshape(sizes)

    def resize_as(self: Any, tensor: Tensor) -> Tensor:
        return self.reshape(tensor.shape)

    def type(self: Any, dtype: Any = None, non_blocking: bool = False) -> Any:
        from rushlight._legacy_types import dtype_named, type_name

        return type_name(self) if dtype is None else self.to(dtype_named(dtype))

    def new(self: Any, *args: Any, device: Any = None, size: Any = None) -> Tensor:
        from rushlight._legacy_types import new_tensor_of

        return new_tensor_of(self.dtype, *args, device=device or self.device, size=size)

    def new_tensor(
        self: Any, data: Any, *, dtype: Any = None, device: Any = None, **options: Any
    ) -> Tensor:
        return rushlight.tensor(
            data, dtype=dtype or self.dtype, device=device or self.device, **options
        )

    def chalf(self: Any, memory_format: Any = None) -> Tensor:
        return self.to(rushlight.complex32)

    def cpu(self: Any, memory_format: Any = _C.preserve_format) -> Tensor:
        return self.to("cpu", memory_format=memory_format)

    def cuda(
        self: Any, device: Any = None, non_blocking: bool = False, memory_format: Any = None
    ) -> Tensor:
        return self.to("cuda")

    def pin_memory(self: Any, device: Any = None) -> Tensor:
        raise RuntimeError("pin_memory: there is no accelerator to pin memory for")

    def is_pinned(self: Any, device: Any = None) -> bool:
        return False

    def is_conj(self: Any) -> bool:
        """Conjugates and negations are computed at once, so none is ever pending."""
        return False

    is_neg = is_conj

    def is_signed(self: Any) -> bool:
        return self.dtype.is_signed

    def qscheme(self: Any) -> Any:
        from rushlight._quantized_tensors import scheme_of

        return scheme_of(self)

    def is_same_size(self: Any, other: Tensor) -> bool:
        return self.shape == other.shape

    def is_set_to(self: Any, tensor: Tensor) -> bool:
        ours, theirs = (
            (t.untyped_storage(), t.storage_offset(), t.shape, t.stride()) for t in (self, tensor)
        )
        return ours == theirs

    def has_names(self: Any) -> bool:
        return any(self.names)

    def dim_order(self: Any) -> tuple[int, ...]:
        return tuple(sorted(range(self.dim()), key=lambda d: (-self.stride(d), -self.size(d))))

    def apply_(self: Any, callable: Callable[[Any], Any]) -> Tensor:
        return _map_in_place(callable, self)

    def map_(self: Any, tensor: Tensor, callable: Callable[[Any, Any], Any]) -> Tensor:
        return _map_in_place(callable, self, tensor)

    def map2_(self: Any, x: Tensor, y: Tensor, callable: Callable[[Any, Any, Any], Any]) -> Tensor:
        return _map_in_place(callable, self, x, y)

    def module_load(self: Any, other: Tensor, assign: bool = False) -> Tensor:
        return other.detach() if assign else self.copy_(other).detach()


def _iterate(tensor: Tensor) -> Iterator[Tensor]:
    if tensor.dim() == 0:
        raise TypeError("iteration over a 0-d tensor")
    if _C._graph.is_tracing():
        from rushlight.jit._numbers import warn

        warn("Iterating over a tensor makes its length a constant of the trace")
    return iter(tensor.unbind(0))


def _init_subclass(cls: type[Tensor], **options: Any) -> None:
    """A class that takes over the dispatch decides its results' classes there."""
    super(Tensor, cls).__init_subclass__(**options)
    keeps_subclass = getattr(cls.__torch_function__, "__func__", None) is keep_subclass
    if keeps_subclass and cls.__torch_dispatch__ is not _C._disabled_torch_dispatch_impl:
        cls.__torch_function__ = _C._disabled_torch_function_impl


def add_methods(methods: dict[str, Any]) -> None:
    for name, method in methods.items():
        setattr(Tensor, name, method)


add_methods(
    {name: overridable(method) for name, method in vars(_Methods).items() if callable(method)}
)
add_methods(
    {
        "__iter__": _iterate,
        "__init_subclass__": classmethod(_init_subclass),
        "__div__": Tensor.__truediv__,
        "__rdiv__": Tensor.__rtruediv__,
        "__idiv__": Tensor.__itruediv__,
        "__long__": Tensor.__int__,
        "__nonzero__": Tensor.__bool__,
        "__torch_function__": classmethod(keep_subclass),
        # Makes NumPy's operators defer to a tensor on their right.
        "__array_priority__": 1000,
        **dict.fromkeys("is_ipu is_maia is_mkldnn is_mtia is_nested is_vulkan".split(), False),
    }
)
add_missing_methods(Tensor, "Tensor")
add_missing_methods(_C.UntypedStorage, "UntypedStorage")

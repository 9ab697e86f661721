"""DistributedDataParallel: a copy of the model on each rank, with gradients averaged."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import rushlight
from rushlight import _C, Tensor
from rushlight import distributed as dist
from rushlight.distributed._collectives import broadcast_coalesced
from rushlight.distributed._groups import resolved
from rushlight.distributed._objects import gathered_objects
from rushlight.distributed.algorithms.join import Join, Joinable, JoinHook
from rushlight.nn.modules import Embedding, EmbeddingBag, Module
from rushlight.nn.parameter import is_lazy
from rushlight.utils._pytree import tree_leaves

__all__ = ["DistributedDataParallel"]

_MEBIBYTE = 1 << 20
# The first bucket is small, so that it leaves early.
_DEFAULT_BUCKETS_MB = (1, 25)


def _check_alike(named: list[tuple[str, Tensor]], group: dist.ProcessGroup) -> None:
    own = [
        (name, f"{tensor.dtype} {tuple(tensor.shape)}{' with a gradient' * tensor.requires_grad}")
        for name, tensor in named
    ]
    first, *others = gathered_objects(own, group)
    for rank, other in zip(group._ranks[1:], others, strict=True):
        for pair in itertools.zip_longest(first, other, fillvalue=("nothing", "more")):
            if pair[0][1] != pair[1][1]:
                raise RuntimeError(
                    f"ranks disagree on the model: rank {group._ranks[0]} has {' '.join(pair[0])}, "
                    f"but rank {rank} has {' '.join(pair[1])}"
                )


def _fingerprint(named: list[tuple[str, Tensor]]) -> list[tuple[object, ...]]:
    return [(id(tensor), tensor.dtype, tensor.shape, tensor.is_cpu) for _, tensor in named]


def _average_sparse(parameters: list[Tensor], group: dist.ProcessGroup) -> None:
    for parameter in parameters:
        grad = parameter.grad
        if grad is None:
            grad = rushlight.sparse_coo_tensor(
                rushlight.empty(1, 0, dtype=rushlight.int64),
                parameter.new_empty(0, *parameter.shape[1:]),
                parameter.shape,
            )
        # A weight that a dense layer shares has a dense gradient.
        total = grad if grad.is_sparse else grad.to_sparse(1)
        dist.all_reduce(total, dist.ReduceOp.AVG, group)
        if total._nnz() or parameter.grad is not None:
            parameter.grad = total if grad.is_sparse else total.to_dense()


class DistributedDataParallel(Module, Joinable):
    def __init__(
        self,
        module: Module,
        device_ids: Sequence[object] | None = None,
        output_device: object = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: dist.ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        delay_all_reduce_named_params: object = None,
        param_to_hook_all_reduce: object = None,
        mixed_precision: object = None,
        device_mesh: object = None,
        skip_all_reduce_unused_params: bool = False,
        bucket_cap_mb_list: Sequence[float] | None = None,
        batched_grad_copy: bool = False,
        forward_sync_buffers: bool | None = None,
    ) -> None:
        Module.__init__(self)
        Joinable.__init__(self)
        if mixed_precision is not None or device_mesh is not None:
            raise NotImplementedError(
                "DistributedDataParallel's mixed_precision and device_mesh are not implemented in "
                "Rushlight; use autocast, and pass process_group"
            )
        if device_ids or output_device:
            raise ValueError("device_ids and output_device are for GPUs: leave them out")
        self.module, self.dim, self.process_group = module, dim, resolved(process_group)
        self.device_ids = self.output_device = None
        self.broadcast_buffers = next(
            given for given in (forward_sync_buffers, broadcast_buffers, True) if given is not None
        )
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.gradient_as_bucket_view = gradient_as_bucket_view
        self.require_backward_grad_sync = self.require_forward_param_sync = True
        self.parameters_to_ignore = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        caps = bucket_cap_mb_list or ([] if bucket_cap_mb is None else [bucket_cap_mb])
        self._bucket_bytes = [int(cap * _MEBIBYTE) for cap in caps or _DEFAULT_BUCKETS_MB]
        self.bucket_bytes_cap = self._bucket_bytes[-1]
        self._divides_by_all = True
        self._comm_hook: Callable[[dist.GradBucket], Any] | None = None

        parameters = self._kept(module.named_parameters())
        if any(is_lazy(parameter) for _, parameter in parameters):
            raise RuntimeError("run a lazy module once before DistributedDataParallel wraps it")
        if init_sync:
            _check_alike(parameters, self.process_group)
            self._broadcast([tensor for _, tensor in parameters], 0)
            if broadcast_buffers is not False:
                self._broadcast(self._shared_buffers(), 0)
        self._make_reducer()

    @staticmethod
    def _set_params_and_buffers_to_ignore_for_model(module: Module, names: Iterable[str]) -> None:
        module._ddp_params_and_buffers_to_ignore = list(names)

    def _kept(self, named: Iterable[tuple[str, Tensor]]) -> list[tuple[str, Tensor]]:
        return [(name, tensor) for name, tensor in named if name not in self.parameters_to_ignore]

    def _shared_buffers(self) -> list[Tensor]:
        return [buffer for _, buffer in self._kept(self.module.named_buffers())]

    def _broadcast(self, tensors: list[Tensor], root: int) -> None:
        broadcast_coalesced(tensors, self.process_group, root)

    def _trainable(self) -> list[tuple[str, Tensor]]:
        named = self._kept(self.module.named_parameters())
        return [(name, tensor) for name, tensor in named if tensor.requires_grad and tensor.is_leaf]

    def _follow_parameters(self) -> None:
        """They may have been replaced, cast, moved or frozen since the reducer was made."""
        if (named := self._trainable()) and _fingerprint(named) != self._fingerprint:
            self._make_reducer()

    def _make_reducer(self) -> None:
        self._trained = self._trainable()
        if not self._trained:
            raise RuntimeError("DistributedDataParallel needs a parameter that requires a gradient")
        self._fingerprint = _fingerprint(self._trained)
        parameters = [parameter for _, parameter in self._trained]
        sparse_ids = {
            id(layer.weight)
            for layer in self.module.modules()
            if isinstance(layer, Embedding | EmbeddingBag) and layer.sparse
        }
        self.device = parameters[0].device
        self.device_type = self.device.type
        self._has_buffers = bool(self._shared_buffers())
        self._sparse = [parameter for parameter in parameters if id(parameter) in sparse_ids]
        self.reducer = _C._distributed.Reducer(
            self.process_group._native,
            parameters,
            [id(parameter) in sparse_ids for parameter in parameters],
            self._bucket_bytes,
            self.find_unused_parameters,
            self.static_graph,
            self.gradient_as_bucket_view,
        )
        if self._sparse:
            after = functools.partial(_average_sparse, self._sparse, self.process_group)
            self.reducer.set_after_pass(after)
        self._install_comm_hook()

    def _set_static_graph(self) -> None:
        self.static_graph = True
        self._make_reducer()

    def __getstate__(self) -> dict[str, Any]:
        if self.process_group is not dist.group.WORLD:
            raise RuntimeError("only a model on the default process group can be copied or pickled")
        return vars(self) | dict.fromkeys(["process_group", "reducer", "_comm_hook"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, process_group=resolved(None))
        self._make_reducer()

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients of the forward passes inside accumulate, until one outside averages them."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def will_sync_module_buffers(self) -> bool:
        return self.require_forward_param_sync and self.broadcast_buffers and self._has_buffers

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        is_recorded = rushlight.is_grad_enabled()
        reduces = is_recorded and self.require_backward_grad_sync
        if is_recorded and (missed := self.reducer.take_missed()):
            names = ", ".join(self._trained[position][0] for position in missed[:10])
            raise RuntimeError(
                f"on rank {dist.get_rank()} the last backward pass did not reach {names}; if that "
                "is meant, pass find_unused_parameters=True to DistributedDataParallel"
            )
        if is_recorded:
            self._follow_parameters()
        root = self._tell_joined_ranks(reduces) if self._join is not None else 0
        if self.will_sync_module_buffers():
            self._broadcast(self._shared_buffers(), root)
        output = self.module(*inputs, **kwargs)
        self.require_forward_param_sync = reduces
        if is_recorded:
            self.reducer.prepare(reduces)
        if reduces and self.find_unused_parameters:
            reducer = self.reducer
            for leaf in tree_leaves(output):
                if isinstance(leaf, Tensor) and leaf.grad_fn is not None:
                    leaf.register_hook(lambda _: reducer.note_output())
        return output

    def register_comm_hook(self, state: object, hook: Callable[..., Any]) -> None:
        """`hook(state, bucket)` returns a future of the bucket's new contents."""
        if not callable(hook):
            raise TypeError("a communication hook must be callable")
        if self._comm_hook is not None:
            raise RuntimeError("a model can have only one communication hook")
        self._comm_hook = functools.partial(hook, state)
        self._install_comm_hook()

    def _install_comm_hook(self) -> None:
        if (hook := self._comm_hook) is None:
            return
        parameters, buckets = [parameter for _, parameter in self._trained], self.reducer.buckets()

        def start(index: int) -> Callable[[], Tensor]:
            buffer, members = buckets[index]
            is_last = index == len(buckets) - 1
            bucket = dist.GradBucket(index, buffer, [parameters[p] for p in members], is_last)
            if not hasattr(future := hook(bucket), "wait"):
                raise TypeError(f"a communication hook must return a Future, but gave {future!r}")
            return lambda: tree_leaves(future.wait())[0]

        self.reducer.set_communication(start)

    # Uneven inputs: a rank that has run out of data goes on making the calls that the others do.

    def join(
        self,
        divide_by_initial_world_size: bool = True,
        enable: bool = True,
        throw_on_early_termination: bool = False,
    ) -> Join:
        return Join(
            [self],
            enable,
            throw_on_early_termination,
            divide_by_initial_world_size=divide_by_initial_world_size,
        )

    def join_hook(self, **kwargs: Any) -> JoinHook:
        self._divides_by_all = kwargs.get("divide_by_initial_world_size", True)
        return _Shadow(self)

    @property
    def join_device(self) -> rushlight.device:
        return self.device

    @property
    def join_process_group(self) -> dist.ProcessGroup:
        return self.process_group

    def _greatest(self, *values: int) -> list[int]:
        shared = rushlight.tensor(values, dtype=rushlight.int64, device="cpu")
        dist.all_reduce(shared, dist.ReduceOp.MAX, self.process_group)
        return shared.tolist()

    def _tell_joined_ranks(self, reduces: bool) -> int:
        """Returns a rank that still has data, whose buffers count."""
        work, group = Join.notify_join_context(self), self.process_group
        if work is not None and not self._divides_by_all:
            self.reducer.set_scale(group.size() / int(work.result()[0][0]))
        return -self._greatest(-group.rank(), reduces, self.will_sync_module_buffers())[0]


class _Shadow(JoinHook):
    def __init__(self, model: DistributedDataParallel) -> None:
        self._model = model

    def main_hook(self) -> None:
        model, group = self._model, self._model.process_group
        negated_root, reduces, shares_buffers = model._greatest(-group.size(), False, False)
        if shares_buffers:
            model._broadcast(model._shared_buffers(), -negated_root)
        model.require_forward_param_sync = bool(reduces)
        if reduces:
            model.reducer.shadow_pass()
            _average_sparse([parameter.detach() for parameter in model._sparse], group)

    def post_hook(self, is_last_joiner: bool) -> None:
        model = self._model
        model.reducer.set_scale(1)
        (root,) = model._greatest(model.process_group.rank() if is_last_joiner else -1)
        parameters = [parameter for _, parameter in model._kept(model.module.named_parameters())]
        model._broadcast(parameters + model._shared_buffers(), root)

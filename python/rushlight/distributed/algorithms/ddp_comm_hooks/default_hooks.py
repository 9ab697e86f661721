"""Hooks that average a bucket, as it is or in half the bytes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight import distributed as dist
from rushlight.futures import Future

__all__ = [
    "allreduce_hook",
    "bf16_compress_hook",
    "bf16_compress_wrapper",
    "fp16_compress_hook",
    "fp16_compress_wrapper",
]

Hook = Callable[[Any, dist.GradBucket], Future[Tensor]]


def allreduce_hook(process_group: Any, bucket: dist.GradBucket) -> Future[Tensor]:
    work = dist.all_reduce(bucket.buffer(), dist.ReduceOp.AVG, process_group, async_op=True)
    return work.get_future().then(lambda done: done.value()[0])


def _compressed(hook: Hook, dtype: rushlight.dtype) -> Hook:
    def narrowed(state: object, bucket: dist.GradBucket) -> Future[Tensor]:
        wide = bucket.buffer()
        bucket.set_buffer(wide.to(dtype))
        return hook(state, bucket).then(lambda done: wide.copy_(done.value()))

    return narrowed


def fp16_compress_wrapper(hook: Hook) -> Hook:
    return _compressed(hook, rushlight.float16)


def bf16_compress_wrapper(hook: Hook) -> Hook:
    return _compressed(hook, rushlight.bfloat16)


fp16_compress_hook = fp16_compress_wrapper(allreduce_hook)
bf16_compress_hook = bf16_compress_wrapper(allreduce_hook)

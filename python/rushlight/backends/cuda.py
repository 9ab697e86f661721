"""CUDA's switches. Scripts set them on any machine; on a CPU they govern nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

from rushlight._missing import missing_names as _missing_names

matmul = SimpleNamespace(
    allow_tf32=False,
    fp32_precision="none",
    allow_fp16_reduced_precision_reduction=True,
    allow_bf16_reduced_precision_reduction=True,
)


def is_built() -> bool:
    return False


# Which of CUDA's attention kernels may run.
_kernels = dict.fromkeys(["flash", "math", "mem_efficient", "cudnn"], True)


def _enable(kernel: str, enabled: bool) -> None:
    _kernels[kernel] = enabled


enable_flash_sdp, enable_math_sdp, enable_mem_efficient_sdp, enable_cudnn_sdp = (
    partial(_enable, kernel) for kernel in _kernels
)
flash_sdp_enabled, math_sdp_enabled, mem_efficient_sdp_enabled, cudnn_sdp_enabled = (
    partial(_kernels.get, kernel) for kernel in _kernels
)


@contextmanager
def sdp_kernel(
    enable_flash: bool = True,
    enable_math: bool = True,
    enable_mem_efficient: bool = True,
    enable_cudnn: bool = True,
) -> Iterator[None]:
    outer, chosen = dict(_kernels), (enable_flash, enable_math, enable_mem_efficient, enable_cudnn)
    _kernels.update(zip(outer, chosen, strict=True))
    try:
        yield
    finally:
        _kernels.update(outer)


__getattr__ = _missing_names(__name__)

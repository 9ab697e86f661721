"""The instruction set that the kernels use, by PyTorch's name for it."""

from rushlight import _C


def get_cpu_capability() -> str:
    return {"avx2": "AVX2", "avx512": "AVX512"}.get(_C._simd_target(), "DEFAULT")

"""What programs ask about Meta's accelerators. As with CUDA, there is never a device."""

# ruff: noqa: F401
from rushlight.cuda import (
    device_count,
    empty_cache,
    is_available,
    is_bf16_supported,
    is_initialized,
    manual_seed,
    manual_seed_all,
)

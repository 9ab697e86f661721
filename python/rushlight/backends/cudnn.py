"""cuDNN's switches. Scripts set them on any machine; on a CPU they govern nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

enabled = True
benchmark = False
deterministic = False
allow_tf32 = True
conv, rnn = SimpleNamespace(fp32_precision="tf32"), SimpleNamespace(fp32_precision="tf32")


def is_available() -> bool:
    return False


def version() -> int | None:
    return None


@contextmanager
def flags(
    enabled: bool = False,
    benchmark: bool = False,
    benchmark_limit: int = 10,
    deterministic: bool = False,
    allow_tf32: bool = True,
) -> Iterator[None]:
    chosen = dict(
        enabled=enabled, benchmark=benchmark, deterministic=deterministic, allow_tf32=allow_tf32
    )
    outer = {name: globals()[name] for name in chosen}
    globals().update(chosen)
    try:
        yield
    finally:
        globals().update(outer)

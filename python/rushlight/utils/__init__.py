"""Data loading, checkpointing and other tools, each loaded on first use."""

from rushlight._missing import missing_names as _missing_names

__getattr__ = _missing_names(
    __name__, "_mode_utils _python_dispatch _pytree checkpoint data dlpack hooks model_zoo tfrecord"
)

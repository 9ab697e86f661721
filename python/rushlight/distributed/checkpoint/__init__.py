"""Checkpoints that all ranks write together, and that a world of any size can load."""

from rushlight._missing import missing_names as _missing_names
from rushlight.distributed.checkpoint._folder import (
    CheckpointException,
    FileSystemReader,
    FileSystemWriter,
)
from rushlight.distributed.checkpoint._loading import load
from rushlight.distributed.checkpoint._saving import async_save, save
from rushlight.distributed.checkpoint._tree import TensorPart

__all__ = [
    "CheckpointException",
    "FileSystemReader",
    "FileSystemWriter",
    "TensorPart",
    "async_save",
    "load",
    "save",
]

__getattr__ = _missing_names(__name__)

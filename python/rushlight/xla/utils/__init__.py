"""Tools that come with PyTorch/XLA."""

from rushlight._missing import missing_names as _missing_names

__getattr__ = _missing_names(__name__)

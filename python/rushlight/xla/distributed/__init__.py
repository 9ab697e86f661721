"""Loading data onto the lazy device, and starting a process for each."""

from rushlight._missing import missing_names as _missing_names

__getattr__ = _missing_names(__name__)

"""The older name of torch.ao.quantization."""

from rushlight._missing import missing_names as _missing_names
from rushlight._other_paths import add_paths as _add_paths
from rushlight.ao.quantization import *  # noqa: F403

for _name in "fake_quantize", "observer", "qconfig", "stubs":
    _add_paths(__name__, _name, f"rushlight.ao.quantization.{_name}")

__getattr__ = _missing_names(__name__)

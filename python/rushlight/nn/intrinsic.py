"""The older name of torch.ao.nn.intrinsic."""

from rushlight._other_paths import add_paths as _add_paths
from rushlight.ao.nn.intrinsic import *  # noqa: F403

_add_paths(__name__, "qat", "rushlight.ao.nn.qat")

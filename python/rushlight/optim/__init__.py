"""Optimisers, and schedules for their learning rates."""

from rushlight._missing import missing_names as _missing_names
from rushlight._other_paths import add_paths as _add_paths
from rushlight.optim import lr_scheduler, swa_utils
from rushlight.optim._adaptive import Adadelta, Adagrad, Adamax, RAdam, RMSprop
from rushlight.optim._matrix import Adafactor, Muon
from rushlight.optim._scheduled import ASGD, NAdam, Rprop
from rushlight.optim.adam import Adam
from rushlight.optim.adamw import AdamW
from rushlight.optim.lbfgs import LBFGS
from rushlight.optim.optimizer import Optimizer
from rushlight.optim.sgd import SGD
from rushlight.optim.sparse_adam import SparseAdam

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SparseAdam",
    "lr_scheduler",
    "swa_utils",
]

_add_paths(__name__, "adadelta adagrad adamax radam rmsprop", f"{__name__}._adaptive")
_add_paths(__name__, "asgd nadam rprop", f"{__name__}._scheduled")

__getattr__ = _missing_names(__name__)

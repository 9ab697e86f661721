"""Optimisers, and schedules for their learning rates."""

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

"""What the programs here share. Each runs on either library and records its cases' results."""

import pickle
import sys
import traceback
from pathlib import Path

import numpy as np
import torch
import torchvision_on_cpu  # noqa: F401
from PIL import Image

ON_RUSHLIGHT = "rushlight" in torch.__version__
# Both sides share it. PyTorch runs first.
FOLDER = Path(sys.argv[1])
SIDE = "rushlight" if ON_RUSHLIGHT else "pytorch"


def picture():
    rows, columns = np.mgrid[:300, :360]
    channels = [np.sin(rows / 17), np.cos(columns / 23), np.sin(rows * columns / 4000)]
    return Image.fromarray((127 * np.stack(channels, -1) + 128).astype(np.uint8))


def plain(value):
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).detach().numpy().copy()
    return value


def record(run):
    """Calls `run(name)` for each name on the command line; a failure is recorded as its text."""
    results = {}
    for name in sys.argv[2:]:
        try:
            torch.manual_seed(0)
            results[name] = {key: plain(value) for key, value in run(name).items()}
        except Exception:
            results[name] = traceback.format_exc()
    (FOLDER / f"{SIDE}.pickle").write_bytes(pickle.dumps(results))

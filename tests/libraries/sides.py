"""Runs a program of programs/ on both libraries, and compares what they record.

Rushlight's side is an environment without PyTorch, which `make libraries` builds. PyTorch's side is
this interpreter, with that environment's packages on its path.
"""

import os
import pickle
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
ENVIRONMENT = ROOT / "build" / "libraries"
PYTHON = ENVIRONMENT / "bin" / "python"
PACKAGES = sysconfig.get_path("purelib", "venv", {"base": str(ENVIRONMENT)})
COMMANDS = {
    "pytorch": ["env", f"PYTHONPATH={PACKAGES}", sys.executable],
    "rushlight": ["env", "-u", "PYTHONPATH", PYTHON, "-m", "rushlight"],
}
TOLERANCE = 1e-4


def output_of(side, *arguments, typed=""):
    assert PYTHON.exists(), "the libraries are not installed: run `make libraries`"
    child = subprocess.run(
        [*COMMANDS[side], *arguments],
        input=typed,
        # The packages are installed without bytecode, so the first run must leave it for the rest.
        env=os.environ | {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "PYTHONDONTWRITEBYTECODE": ""},
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert child.returncode == 0, child.stderr
    return child.stdout


def recorded(side, program, folder, names):
    output_of(side, Path(__file__).parent / "programs" / f"{program}.py", folder, *names)
    return pickle.loads((folder / f"{side}.pickle").read_bytes())


def difference(ours, theirs, tolerance=TOLERANCE):
    """How two records of one case differ, or None. Floats are held to a part of their scale."""
    if isinstance(theirs, str) or isinstance(ours, str):
        return f"PyTorch failed: {theirs}" if isinstance(theirs, str) else ours
    for key, expected in theirs.items():
        got = ours[key]
        if not isinstance(expected, np.ndarray) or expected.dtype.kind != "f":
            if not np.array_equal(got, expected):
                return f"{key}: {got} instead of {expected}"
        elif (got.dtype, got.shape) != (expected.dtype, expected.shape):
            return f"{key}: {got.dtype}{got.shape} instead of {expected.dtype}{expected.shape}"
        elif not (error := abs(got - expected).max() / abs(expected).max()) <= tolerance:
            return f"{key}: off by {error:.2g} of its scale"
    return None


def assert_sides_agree(program, folder, names, tolerance=TOLERANCE):
    """Returns Rushlight's records."""
    theirs, ours = (recorded(side, program, folder, names) for side in COMMANDS)
    faults = {name: difference(ours[name], theirs[name], tolerance) for name in names}
    report = [f"{name}: {fault}" for name, fault in faults.items() if fault]
    assert not report, f"{len(report)} of {len(names)} differ\n" + "\n".join(report)
    return ours

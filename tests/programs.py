"""Runs a small program on both libraries, or on Rushlight in a process of its own."""

import functools
import inspect
import math
import os
import resource
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import numpy
import pytest
import torch

import rushlight

MEMORY_CAP = 6 << 30
SANITIZER = os.environ.get("RUSHLIGHT_SANITIZER")


def leaf(t, *shape, dtype=None):
    """A tensor that requires grad, with the same uneven values in either library."""
    values = numpy.cos(numpy.arange(math.prod(shape)) * 1.7 + len(shape)).reshape(shape)
    return t.tensor(values, dtype=dtype, requires_grad=True)


def assert_same(ours, theirs, tolerance=None):
    """Without a tolerance, tensors get their dtype's, and Python's numbers must be equal."""
    if isinstance(theirs, torch.Tensor | rushlight.Tensor):
        assert isinstance(ours, torch.Tensor | rushlight.Tensor)
        assert (str(ours.dtype), tuple(ours.shape)) == (str(theirs.dtype), tuple(theirs.shape))
        tolerance = tolerance or {2: 2e-2, 4: 2e-5}.get(theirs.dtype.to_real().itemsize, 1e-9)
        values = (
            each.detach().to_dense().tolist() if each.is_sparse else each.tolist()
            for each in (ours, theirs)
        )
        numpy.testing.assert_allclose(*values, tolerance, tolerance)
    elif isinstance(theirs, dict):
        assert_same([*ours.items()], [*theirs.items()], tolerance)
    elif isinstance(theirs, tuple | list):
        assert isinstance(ours, tuple) == isinstance(theirs, tuple)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, tolerance)
    elif tolerance and isinstance(theirs, float):
        assert ours == pytest.approx(theirs, rel=tolerance, abs=1e-12)
    elif tolerance and not isinstance(theirs, numpy.ndarray):
        assert ours == theirs
    else:
        assert repr(ours) == repr(theirs)


def same_on_both(program, tolerance=1e-5):
    """`program(t)` must return the same on each library, from the same seed."""
    results = []
    for library in rushlight, torch:
        library.manual_seed(0)
        results.append(program(library))
    assert_same(*results, tolerance)


def agrees(program):
    """Makes a test of `program(t, ...)`: what it returns must not depend on the library `t`."""

    @functools.wraps(program)
    def test(*args, **kwargs):
        with warnings.catch_warnings(action="ignore"):
            assert_same(program(rushlight, *args, **kwargs), program(torch, *args, **kwargs))

    test.__signature__ = inspect.Signature([*inspect.signature(program).parameters.values()][1:])
    return test


def refused(mistake, words=None):
    """`mistake(t)` raises PyTorch's type of exception, with a message that matches `words`."""
    with pytest.raises(Exception) as reference:  # noqa: B017
        mistake(torch)
    builtin = next(kind for kind in reference.type.__mro__ if kind.__module__ == "builtins")
    with pytest.raises(builtin, match=words):
        mistake(rushlight)


def cap_memory():
    # A sanitizer reserves terabytes of addresses, and has a cap of its own.
    if not SANITIZER:
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))


def run_child(script):
    """What a script prints, with Rushlight as `torch` and a cap on memory and time."""
    child = subprocess.run(
        [sys.executable, "-c", "import rushlight as torch\n" + textwrap.dedent(script)],
        env=os.environ | {"PYTHONPATH": str(Path(rushlight.__file__).parent.parent)},
        preexec_fn=cap_memory,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert child.returncode == 0, child.stderr
    return child.stdout.strip()

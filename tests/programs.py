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


def leaf(t, *shape, dtype=None):
    """A tensor that requires grad, with the same uneven values in either library."""
    values = numpy.cos(numpy.arange(math.prod(shape)) * 1.7 + len(shape)).reshape(shape)
    return t.tensor(values, dtype=dtype, requires_grad=True)


def assert_same(ours, theirs):
    if isinstance(theirs, torch.Tensor):
        assert isinstance(ours, rushlight.Tensor)
        assert (str(ours.dtype), tuple(ours.shape)) == (str(theirs.dtype), tuple(theirs.shape))
        tolerance = {2: 2e-2, 4: 2e-5}.get(theirs.dtype.to_real().itemsize, 1e-9)
        numpy.testing.assert_allclose(ours.tolist(), theirs.tolist(), tolerance, tolerance)
    elif isinstance(theirs, dict):
        assert_same([*ours.items()], [*theirs.items()])
    elif isinstance(theirs, tuple | list):
        assert isinstance(ours, tuple) == isinstance(theirs, tuple)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert repr(ours) == repr(theirs)


def agrees(program):
    """Makes a test of `program(t, ...)`: what it returns must not depend on the library `t`."""

    @functools.wraps(program)
    def test(*args, **kwargs):
        with warnings.catch_warnings(action="ignore"):
            assert_same(program(rushlight, *args, **kwargs), program(torch, *args, **kwargs))

    test.__signature__ = inspect.Signature([*inspect.signature(program).parameters.values()][1:])
    return test


def refused(mistake, words):
    """`mistake(t)` raises PyTorch's type of exception, with a message that matches `words`."""
    with pytest.raises(Exception) as reference:  # noqa: B017
        mistake(torch)
    builtin = next(kind for kind in reference.type.__mro__ if kind.__module__ == "builtins")
    with pytest.raises(builtin, match=words):
        mistake(rushlight)


def run_child(script):
    """What a script prints, with Rushlight as `torch` and a cap on memory and time."""
    child = subprocess.run(
        [sys.executable, "-c", "import rushlight as torch\n" + textwrap.dedent(script)],
        env=os.environ | {"PYTHONPATH": str(Path(rushlight.__file__).parent.parent)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP)),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert child.returncode == 0, child.stderr
    return child.stdout.strip()

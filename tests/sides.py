"""Runs one piece of user code on both libraries, and compares what it returns."""

import numpy as np
import pytest
import torch

import rushlight


def plain(value):
    """Tensors as arrays, inside any dicts, lists and tuples."""
    if isinstance(value, torch.Tensor | rushlight.Tensor):
        value = value.detach()
        return (value.to_dense() if value.is_sparse else value).numpy().copy()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def assert_alike(actual, expected, tolerance, where="result"):
    if isinstance(expected, dict):
        assert list(actual) == list(expected), where
        for key in expected:
            assert_alike(actual[key], expected[key], tolerance, f"{where}[{key!r}]")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), where
        for at, pair in enumerate(zip(actual, expected, strict=True)):
            assert_alike(*pair, tolerance, f"{where}[{at}]")
    elif isinstance(expected, np.ndarray):
        np.testing.assert_allclose(
            actual, expected, tolerance, tolerance, err_msg=where, strict=True
        )
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=tolerance, abs=1e-12), where
    else:
        assert actual == expected, where


def same_on_both(program, tolerance=1e-5):
    """`program(lib)` must return the same on each library, from the same seed."""
    results = []
    for lib in (torch, rushlight):
        lib.manual_seed(0)
        results.append(plain(program(lib)))
    expected, actual = results
    assert_alike(actual, expected, tolerance)


def same_error_on_both(program):
    with pytest.raises(Exception) as expected:
        program(torch)
    with pytest.raises(expected.type):
        program(rushlight)

"""Holds a script against the Python that it was compiled from."""

import copy
import io
import math

import rushlight as torch


def assert_equal(got, expected):
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(got, expected, equal_nan=True)
    elif isinstance(expected, dict):
        assert_equal([*got.items()], [*expected.items()])
    elif isinstance(expected, tuple | list):
        assert isinstance(got, tuple | list)
        for pair in zip(got, expected, strict=True):
            assert_equal(*pair)
    elif isinstance(expected, float):
        assert isinstance(got, float) and math.isclose(got, expected, rel_tol=1e-12)
    else:
        assert (type(got), got) == (type(expected), expected)


def reloaded(compiled):
    file = io.BytesIO()
    torch.jit.save(compiled, file)
    file.seek(0)
    return torch.jit.load(file)


def check(function, *calls):
    """Each call is a tuple of arguments. What it does to them must agree too."""
    scripted = torch.jit.script(function)
    scripted.graph.lint()
    assert scripted.code.startswith("def ")
    for compiled in (scripted, reloaded(scripted)):
        for arguments in calls:
            ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
            assert_equal(compiled(*ours), function(*theirs))
            pairs = [(a, b) for a, b in zip(ours, theirs, strict=True) if torch.is_tensor(a)]
            assert_equal([a for a, _ in pairs], [b for _, b in pairs])


def checked(*calls):
    """Makes a test of a function."""

    def decorate(function):
        def test():
            check(function, *(call if isinstance(call, tuple) else (call,) for call in calls))

        return test

    return decorate


def values(*shape):
    return torch.arange(math.prod(shape)).mul(1.7).cos().view(shape)

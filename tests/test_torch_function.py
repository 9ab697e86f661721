"""__torch_function__ on functions that are written in Python, and its modes."""

import copy
import importlib
import inspect
import pickle

import pytest

import rushlight
from rushlight import _C, overrides
from tests.programs import agrees, leaf


def recorder(t=rushlight):
    class Recorder(t.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            self.seen.append(func)
            return func(*args, **(kwargs or {}))

    mode = Recorder()
    mode.seen = []
    return mode


class Duck:
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return func


@agrees
def test_python_functions_are_seen_once_as_themselves(t):
    F, x, target = t.nn.functional, leaf(t, 2, 3), t.tensor([0, 1])
    calls = [
        (F.relu, x),
        (F.cross_entropy, x, target),
        (F.dropout, x),
        (F.max_pool1d, x, 2),
        (t.norm, x),
        (t.Tensor.norm, x),
        (t.einsum, "ij->j", x),
        (t.ops.aten.sin.default, x),
    ]
    with recorder(t) as mode:
        for function, *args in calls:
            function(*args)
    return [seen is call[0] for seen, call in zip(mode.seen, calls, strict=True)]


@pytest.mark.parametrize("package", ["functional", "nn.functional"])
def test_every_public_function_can_be_intercepted_and_pickled(package):
    module = importlib.import_module(f"rushlight.{package}")
    public = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    functions = [value for value in public.values() if isinstance(value, _C._Overridable)]
    plain = {name for name, value in public.items() if inspect.isfunction(value)}
    assert plain <= {
        "add_methods",
        "make_overridable",
        "handle_torch_function",
        "has_torch_function",
    }
    assert len(functions) > 20
    for function in functions:
        assert function(Duck()) is function
        assert copy.deepcopy(function) is function
        assert pickle.loads(pickle.dumps(function)) is function


def test_a_wrapper_looks_like_its_function():
    relu = rushlight.nn.functional.relu
    assert (relu.__name__, relu.__defaults__) == ("relu", (False,))
    assert list(inspect.signature(relu).parameters) == ["input", "inplace"]
    assert relu.__doc__ == relu.__wrapped__.__doc__


@agrees
def test_subclasses_survive_python_functions(t):
    class Tagged(t.Tensor):
        pass

    x = leaf(t, 2, 3).as_subclass(Tagged)
    results = t.nn.functional.normalize(x), t.norm(x), t.nn.functional.softmax(x, 0)
    return [(type(result) is Tagged, result) for result in results]


@agrees
def test_helpers(t):
    helpers, F = t.overrides, t.nn.functional
    functions = t.add, t.Tensor.add, F.relu, t.linalg.inv, t.Tensor.shape.__get__, t.Tensor.__add__
    return (
        [helpers.resolve_name(f) for f in (*functions, t.ops.aten.add.Tensor, len)],
        [helpers.is_tensor_method_or_property(f) for f in functions],
        F.relu in helpers.get_overridable_functions()[F],
    )


def test_wrap_torch_function():
    @overrides.wrap_torch_function(lambda first, second: (first,))
    def choose(first, second):
        return "plain"

    assert (choose(Duck(), 1), choose(1, Duck())) == (choose, "plain")


def test_set_torch_function_mode_and_get_torch_function_mode():
    mode = recorder()
    _C._set_torch_function_mode(mode)
    try:
        assert _C._get_torch_function_mode() is mode
        rushlight.ones(1)
    finally:
        _C._set_torch_function_mode(None)
    rushlight.zeros(1)
    assert (_C._get_torch_function_mode(), mode.seen) == (None, [rushlight.ones])


def test_an_exception_in_a_mode_leaves_the_settings():
    class Failing(overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            rushlight.set_grad_enabled(False)
            raise KeyError("from the mode")

    with Failing() as mode:
        with pytest.raises(KeyError, match="from the mode"):
            rushlight.ones(1)
        assert _C._get_torch_function_mode() is mode
    assert rushlight.is_grad_enabled()
    assert _C._get_torch_function_mode() is None


@agrees
def test_old_operator_names(t):
    x = t.tensor(4.0)
    return x.__div__(8), x.__rdiv__(8), x.__long__(), x.__nonzero__(), x.__idiv__(2), x


@agrees
def test_named_results_print_a_field_on_each_line(t):
    return repr(t.ones(2, 2).sort(0)), hasattr(t.special, "erf_")

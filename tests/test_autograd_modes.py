"""Grad, inference and anomaly modes, and the hooks on saved tensors."""

import threading

import pytest

import rushlight
from rushlight import _C
from tests.programs import agrees, leaf, run_child


@pytest.mark.parametrize("setter", [_C._set_grad_enabled, _C.set_grad_enabled])
def test_grad_mode_belongs_to_the_thread(setter):
    seen = []

    def switch_off():
        setter(False)
        seen.append((_C.is_grad_enabled(), (leaf(rushlight) * 2).requires_grad))

    thread = threading.Thread(target=switch_off)
    thread.start()
    thread.join()
    assert seen == [(False, False)] and _C.is_grad_enabled()


@pytest.mark.parametrize(
    "setter", [_C._set_grad_enabled, _C.set_anomaly_enabled, _C._InferenceMode]
)
def test_setters_take_only_bools(setter):
    with pytest.raises(TypeError):
        setter(1)


@agrees
def test_inference_tensors(t):
    normal = t.ones(2)
    with t._C._InferenceMode(True):
        made = normal + 1, normal[0], t.zeros(1).add_(1)
        inside = t._C.is_inference_mode_enabled()
    return inside, [x.is_inference() for x in (*made, made[0][0], made[0].clone())]


def test_anomaly_mode_names_the_forward_line():
    x = rushlight.zeros(1, requires_grad=True)
    with rushlight.autograd.detect_anomaly():
        assert _C.is_anomaly_enabled()
        culprit = x.sqrt()
        with pytest.raises(RuntimeError, match=r"(?s)SqrtBackward0.*nan.*culprit = x\.sqrt\(\)"):
            (culprit * 0).backward()
        overwritten = x.exp()
        with (
            pytest.warns(UserWarning, match=r"overwritten = x\.exp\(\)"),
            pytest.raises(RuntimeError),
        ):
            overwritten.add_(1).backward()
    with rushlight.autograd.set_detect_anomaly(True, check_nan=False):
        (x.sqrt() * 0).backward()
    assert x.grad.isnan() and not _C.is_anomaly_enabled()


@agrees
def test_saved_tensors_are_packed_by_the_innermost_hooks(t):
    x, shapes = leaf(t, 3), []
    hooks = t._C._autograd
    hooks._push_saved_tensors_default_hooks(lambda s: 1 / 0, lambda s: s)
    with t.autograd.graph.saved_tensors_hooks(
        lambda s: shapes.append(s.shape) or s.tolist(), lambda s: t.tensor(s, dtype=t.float64) * 2
    ):
        y = (x.exp() * x).sum()
    hooks._pop_saved_tensors_default_hooks()
    with t.autograd.graph.save_on_cpu():
        z = x.sin().sum()
    (first,) = t.autograd.grad(y + z, x, create_graph=True)
    return shapes, first, t.autograd.grad(first.sum(), x)


@agrees
def test_hooks_on_one_saved_tensor(t):
    a, b = leaf(t, 2), leaf(t, 2)
    y = (a * b).exp()
    saved = y.grad_fn._saved_result.clone(), y.grad_fn.next_functions[0][0]._saved_other is b
    y.grad_fn._raw_saved_result.register_hooks(lambda s: s * 3, lambda s: s + 1)
    with pytest.raises(RuntimeError, match="already"):
        y.grad_fn._raw_saved_result.register_hooks(lambda s: s, lambda s: s)
    with pytest.raises(RuntimeError, match="Python"):
        t._C._autograd.SavedTensor()
    return saved, t.autograd.grad(y.sum(), a)


def test_a_failing_pack_hook_leaves_the_settings_as_they_were():
    x = leaf(rushlight, 2)
    with (
        pytest.raises(ZeroDivisionError),
        rushlight.autograd.graph.saved_tensors_hooks(lambda s: 1 / 0, print),
    ):
        x.exp()
    assert x.exp().requires_grad
    with pytest.raises(RuntimeError, match="no saved-tensor hooks"):
        _C._autograd._pop_saved_tensors_default_hooks()


@pytest.mark.parametrize("depth", [0, 10**9])
def test_a_deep_graph_frees_at_any_setting(depth):
    script = f"""
        import weakref
        torch._C._autograd._unsafe_set_delete_function_max_recursion_depth({depth})
        y = torch.ones(1, requires_grad=True)
        first = weakref.ref(y)
        for _ in range(300_000):
            y = y.sin()
        del y
        print(first())
    """
    assert run_child(script) == "None"

"""Autocast picks PyTorch's dtypes, and GradScaler follows its trajectory."""

import contextlib
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import rushlight
from rushlight import _C
from tests.ops.checks import function_of, outcome, tensors_in
from tests.ops.inputs import Call, cases_of
from tests.ops.test_table import OPS
from tests.programs import agrees, leaf

# In PyTorch, these follow whichever products their implementation happens to call.
OWN_CHOICE = [
    "corrcoef",
    "cov",
    "inner",
    "linalg.pinv",
    "nn.functional.affine_grid",
    "sparse.addmm",
    "sparse.mm",
]


def dtypes_under_autocast(lib, case):
    call = Call(case, lib)
    with lib.autocast("cpu"), warnings.catch_warnings(action="ignore"):
        result = outcome(call, function_of(case.op))
    return (
        result if isinstance(result, Exception) else [str(x.dtype) for x in tensors_in(lib, result)]
    )


def test_every_operator_gives_pytorchs_dtypes():
    wrong = {}
    for op in (op for op in OPS if op.name not in OWN_CHOICE):
        for case in cases_of(op, op.samples[:2], ["float32", "bfloat16"]):
            theirs, ours = (dtypes_under_autocast(lib, case) for lib in (torch, rushlight))
            if isinstance(theirs, list) and ours != theirs:
                wrong[str(op)] = f"{case}: {ours}, not {theirs}"
    assert not wrong, "\n".join(wrong.values())


@pytest.mark.parametrize("half", ["bfloat16", "float16"])
@agrees
def test_a_shared_weight_gets_float32_gradients(t, half):
    weight, x = leaf(t, 4, 4, dtype=t.float32), leaf(t, 3, 4, dtype=t.float32)
    with t.autocast("cpu", getattr(t, half)):
        y = t.nn.functional.linear(x @ weight, weight)
        loss = t.nn.functional.mse_loss(y, t.ones(3, 4))
        with t.autocast("cpu", enabled=False):
            inner = x @ weight
        untouched = (x.double() @ weight.double()).dtype, t.mm(x.data, weight.data, out=t.empty(0))
    loss.backward()
    return (
        y,
        loss.dtype,
        inner,
        untouched,
        weight.grad.dtype,
        weight.grad.half(),
        (x @ weight).dtype,
    )


def test_a_weight_is_cast_once_but_never_stale():
    weight, x = rushlight.ones(2, 2, requires_grad=True), rushlight.ones(2, 2)

    def cast_node():
        return (x @ weight).grad_fn.next_functions[-1][0]

    with rushlight.autocast("cpu"):
        with rushlight.no_grad():
            x @ weight
        first = cast_node()
        assert cast_node() is first
        _C.clear_autocast_cache()
        assert cast_node() is not first
        for _ in range(2):
            (x @ weight).sum().backward()
        with rushlight.no_grad():
            weight += 1
        assert (x @ weight).tolist() == [[4, 4]] * 2 == weight.grad.tolist()
        last = cast_node()
    with rushlight.autocast("cpu"):
        assert cast_node() is not last
    with rushlight.autocast("cpu", cache_enabled=False):
        assert cast_node() is not cast_node()


def test_backward_runs_without_autocast():
    a = leaf(rushlight, 8, 8, dtype=rushlight.float32)
    y = (a @ a).sum()
    (expected,) = rushlight.autograd.grad(y, a, retain_graph=True)
    with rushlight.autocast("cpu"):
        assert rushlight.equal(rushlight.autograd.grad(y, a)[0], expected)
        assert rushlight.is_autocast_enabled("cpu")


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM", "GRUCell", "LSTMCell", "LayerNorm"])
def test_layers_take_a_half_input(name):
    nn = rushlight.nn
    model = nn.Sequential(nn.Linear(4, 4), getattr(nn, name)(4, 4))
    x = leaf(rushlight, 3, 4, dtype=rushlight.float32)
    with rushlight.autocast("cpu"):
        y = model(x)[0]
    assert rushlight.allclose(y.float(), model(x)[0], atol=0.03)


@agrees
def test_einsum_is_lowered_only_where_it_sums(t):
    x = leaf(t, 3, 3, dtype=t.float32)
    with t.autocast("cpu"):
        return t.einsum("i,j->ij", x[0], x[1]), t.einsum("ij,jk", x, x), t.einsum("ij,jk", x @ x, x)


@agrees
def test_under_function_transforms(t):
    weight = leaf(t, 4, 4, dtype=t.float32)
    with t.autocast("cpu"):
        return t.func.vmap(lambda x: x @ weight)(leaf(t, 3, 2, 4, dtype=t.float32)), weight @ weight


@pytest.mark.parametrize(
    ("write", "read", "value"),
    [
        (_C.set_autocast_enabled, _C.is_autocast_enabled, True),
        (_C.set_autocast_cpu_enabled, _C.is_autocast_cpu_enabled, True),
        (_C.set_autocast_cache_enabled, _C.is_autocast_cache_enabled, False),
        (_C.set_autocast_cpu_dtype, _C.get_autocast_cpu_dtype, rushlight.float16),
        (_C.set_autocast_gpu_dtype, _C.get_autocast_gpu_dtype, rushlight.bfloat16),
    ],
)
def test_settings_are_strict_and_per_thread(write, read, value):
    for bad in (1, None, "cpu", float):
        with pytest.raises(TypeError):
            write(bad)
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(lambda: (write(value), read())[1]).result() == value
    assert read() != value


@agrees
def test_nesting_and_an_exception_restore_the_settings(t):
    @t.autocast("cpu", t.float16)
    def fail():
        seen.extend([t._C.autocast_increment_nesting(), t._C.autocast_decrement_nesting()])
        seen.append(t.get_autocast_dtype("cpu"))
        raise KeyError

    seen = []
    with t.cpu.amp.autocast(), contextlib.suppress(KeyError):
        fail()
    available = [t.amp.is_autocast_available(device) for device in ("cpu", "cuda", "meta")]
    return seen, available, t.is_autocast_enabled("cpu"), t.get_autocast_dtype("cpu")


def test_what_cannot_work_warns_and_is_disabled():
    for make in rushlight.cuda.amp.autocast, lambda: rushlight.autocast("cpu", rushlight.float32):
        with pytest.warns(UserWarning, match="disabled"), make():
            assert not rushlight.is_autocast_enabled() and not rushlight.is_autocast_enabled("cpu")
    with pytest.warns(UserWarning, match="disabled"):
        assert not rushlight.cuda.amp.GradScaler().is_enabled()


@pytest.mark.parametrize("casts", [False, True])
@agrees
def test_custom_functions(t, casts):
    seen = []

    class Square(t.autograd.Function):
        @staticmethod
        @t.amp.custom_fwd(device_type="cpu", cast_inputs=t.float32 if casts else None)
        def forward(ctx, x):
            return x @ x

        @staticmethod
        @t.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append(t.is_autocast_enabled("cpu"))
            return grad

    with t.autocast("cpu"):
        y = Square.apply(leaf(t, 2, 2, dtype=t.bfloat16))
    y.sum().backward()
    return y, seen


@agrees
def test_the_scaler_skips_overflows_and_grows_back(t):
    weight, scales = leaf(t, 3, dtype=t.float32), []
    optimizer, scaler = t.optim.SGD([weight], 0.1), t.amp.GradScaler("cpu", growth_interval=2)
    for step in range(9):
        optimizer.zero_grad()
        scaler.scale((weight * 1.5).half().float().square().sum()).backward()
        if step % 2:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        with pytest.raises(RuntimeError):
            scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    resumed = t.cpu.amp.GradScaler()
    resumed.load_state_dict(scaler.state_dict())
    return weight, scales, resumed.state_dict()

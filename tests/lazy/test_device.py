"""The lazy device on the native back end."""

import contextlib
import copy
import gc
import io
import threading

import pytest
import torch as reference

import rushlight as torch
from rushlight import nn, xla
from rushlight.nn import functional as F
from rushlight.xla import _XLAC
from rushlight.xla.core import xla_model
from rushlight.xla.debug import metrics
from rushlight.xla.utils.checkpoint import checkpoint
from tests.graph import programs
from tests.lazy import training
from tests.programs import run_child


@pytest.fixture(autouse=True)
def fresh_step():
    gc.collect()
    xla.sync(wait=True)
    metrics.clear_all()


def runs():
    xla_model.wait_device_ops()
    return (metrics.metric_data("ExecuteTime") or [0])[0]


def compiles():
    return metrics.counter_value("UncachedCompile") or 0


def test_nothing_runs_until_a_value_is_needed():
    x = torch.arange(6.0).to("xla").view(2, 3)
    y = (x * 2).t()
    y[0] += 1
    assert (y.shape, y.stride(), str(y.device), y.is_xla, runs()) == (
        (3, 2),
        (1, 3),
        "xla:0",
        True,
        0,
    )
    assert y.tolist() == [[1, 7], [2, 8], [4, 10]] and runs() == 1
    assert repr(y[0]) == "tensor([1., 7.], device='xla:0')" and f"{y.sum():.1f}" == "32.0"


def test_lazy_is_another_name_for_the_device():
    x = torch.ones(2, device="lazy") + 1
    assert repr(x) == "tensor([2., 2.], device='lazy:0')" and x.to("xla").sum().item() == 4


@pytest.mark.parametrize("requires_grad", [False, True])
def test_random_programs_of_views_and_writes(requires_grad):
    compared = 0
    for seed in range(120):
        features = programs.Features(random=False, control_flow=seed % 3 == 0)
        function = programs.load(seed, features)
        try:
            expected = programs.outcome(function, seed, requires_grad)
        except RuntimeError:
            with pytest.raises(RuntimeError):
                programs.outcome(function, seed, requires_grad, device="xla")
            continue
        with torch.device("xla"):
            actual = programs.outcome(function, seed, requires_grad, device="xla")
        del actual["next random number"], expected["next random number"]
        programs.assert_same_outcome(actual, expected, programs.source(seed, features))
        compared += 1
    assert compared > 30


def test_views_that_reinterpret_overlap_or_resize():
    def program(device):
        x = torch.arange(8.0, device=device)
        x.view(torch.int32)[1] = 0
        torch.view_as_complex(x.view(4, 2))[2:].mul_(1j)
        windows = x.unfold(0, 3, 2) * 1
        x.as_strided((2, 2), (1, 4), 1).neg_()
        grown = x[:4].clone().resize_(6)
        grown[4:] = 9
        out = torch.empty(0, device=device)
        torch.add(x, 1, out=out).t_()
        other = torch.empty(0, device=device).set_(x.untyped_storage(), 2, (2,), (3,))
        other.data.zero_()
        return [t.tolist() for t in (x, windows, grown, out, other)], x._version

    assert program("xla") == program("cpu")


@pytest.mark.parametrize("optimizer", [training.adamw, training.sgd])
@pytest.mark.parametrize("model", [training.gpt, training.cnn])
def test_models_train_along_eagers_curve(model, optimizer):
    training.assert_trains_as_eager(model, optimizer, device="xla")
    assert metrics.executed_fallback_ops() == ["aten::item"]
    # The first step makes the optimiser's state. A new learning rate compiles nothing.
    assert compiles() <= 2 and runs() == 8


def test_fifty_batch_sizes_compile_once():
    model = training.gpt()[0].to("xla")
    for batch in range(2, 52):
        _, inputs, targets = training.gpt(batch)
        model.zero_grad()
        F.cross_entropy(model(inputs.to("xla")), targets.to("xla")).mul(batch / 7).backward()
        xla.sync()
    assert (compiles(), metrics.counter_value("CachedCompile"), runs()) == (1, 49, 50)


def test_a_seed_decides_the_numbers_and_compiles_nothing():
    def draw():
        noise = F.dropout(torch.randn(4000, device="xla").uniform_(1, 2), 0.25)
        return noise.cpu()

    state = torch.get_rng_state()
    _XLAC._xla_set_rng_seed(5)
    assert _XLAC._xla_get_rng_seed() == 5
    first, second = draw(), draw()
    _XLAC._xla_set_rng_seed(6, "xla:0")
    third = draw()
    xla.manual_seed(5)
    assert draw().equal(first) and not first.equal(second) and not first.equal(third)
    assert compiles() == 1 and torch.get_rng_state().equal(state)
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    assert first.mean() == pytest.approx(1.5, abs=0.06)
    torch.manual_seed(5)
    assert draw().equal(first)
    _XLAC._xla_set_rng_seed()
    assert xla_model.get_rng_state() == 101


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_repeats_its_dropout(reentrant):
    x = torch.ones(100, device="xla", requires_grad=True)
    y = checkpoint(F.dropout, x, use_reentrant=reentrant)
    y.sum().backward()
    assert x.grad.equal(y) and 0 < y.count_nonzero() < 100


def test_shapes_that_depend_on_values_fall_back_and_are_counted():
    x = torch.tensor([1.0, -2.0, 3.0], device="xla", requires_grad=True)
    picked = x[x > 0]
    picked.sum().backward()
    assert (picked.tolist(), picked.device.type, x.grad.tolist()) == ([1, 3], "xla", [1, 0, 1])
    assert x.nonzero().shape == (3, 1) and _XLAC._xla_counter_value("aten::nonzero") == 1


def test_mistakes_raise_at_their_line():
    x = torch.ones(2, 3, device="xla")
    with pytest.raises(RuntimeError, match=r"matmul: cannot multiply \(2, 3\) by \(2, 3\)"):
        x @ x
    with pytest.raises(RuntimeError, match="one device, but found xla:0 and cpu"):
        x + torch.ones(3)
    with pytest.raises(RuntimeError, match="one device"):
        torch.ones(3).add_(x[0])
    with pytest.raises(RuntimeError, match="no device xla:7"):
        x.to("xla:7")
    with pytest.raises(TypeError, match="xla:0"):
        x.numpy()
    with pytest.raises(NotImplementedError, match="only dense tensors"):
        x.to_sparse()
    assert (x * torch.tensor(2.0))[torch.tensor([1])].tolist() == [[2, 2, 2]]


def test_an_error_in_the_background_comes_at_the_next_wait():
    table = torch.ones(3, 2, device="xla")
    rows = F.embedding(torch.tensor([7], device="xla"), table)
    written, sound = table.clone().index_fill_(0, torch.tensor([9]).to("xla"), 0), table.cumsum(0)
    xla.sync()
    later, also_sound = rows + 1, table * 3
    with pytest.raises(IndexError, match="recorded work failed: embedding.*7"):
        _XLAC._xla_wait_device_ops([])
    xla.sync(wait=True)
    for failed, words in [(rows, "embedding.*7"), (later, "embedding.*7"), (written, "9")]:
        with pytest.raises(IndexError, match=words):
            failed.cpu()
    assert [x.sum().item() for x in (table, sound, also_sound)] == [6, 12, 18]
    assert rows.zero_().tolist() == [[0, 0]]


@pytest.mark.parametrize("make_optimizer", [training.adamw, training.sgd])
def test_a_bad_batch_leaves_the_parameters_as_they_were(make_optimizer):
    model = nn.Embedding(3, 2).to("xla")
    optimizer = make_optimizer(model.parameters())
    for index in (0, 7, 1):
        before = model.weight.tolist()
        optimizer.zero_grad()
        model(torch.tensor([index], device="xla")).square().sum().backward()
        optimizer.step()
        with pytest.raises(IndexError) if index == 7 else contextlib.nullcontext():
            xla.sync(wait=True)
        assert (model.weight.tolist() == before) == (index == 7)


def test_a_change_of_the_default_dtype_leaves_recorded_work_alone():
    torch.set_default_dtype(torch.float64)
    try:
        third = torch.arange(2, device="xla") / 3
    finally:
        torch.set_default_dtype(torch.float32)
    assert third.numpy(force=True)[1] == 1 / 3


def test_transforms_and_traces_work_on_the_device():
    def program(device):
        x = torch.arange(6.0, device=device).view(2, 3)
        slopes = torch.func.vmap(torch.func.grad(lambda row: (row.sin() * row).sum()))(x)
        return slopes, torch.jit.trace(lambda y: (y * 2).tanh(), x)(x[0])

    torch.testing.assert_close(program("xla"), program("cpu"), check_device=False)


def test_gradients_cross_devices():
    x = torch.ones(2, requires_grad=True)
    (x.to("xla", torch.float64) * 3).cpu().sum().backward()
    assert x.grad.tolist() == [3, 3] and x.grad.is_cpu and x.grad.dtype == torch.float32


def test_a_transfer_is_a_copy_both_ways():
    source = torch.ones(3)
    there = source.to("xla")
    back = there.cpu()
    source += 1
    back += 2
    twin = copy.deepcopy(there).add_(4)
    assert (there.tolist(), twin.tolist(), twin.device.type) == ([1] * 3, [5] * 3, "xla")


def test_a_program_that_never_ends_a_step_is_cut_into_graphs():
    x = torch.zeros(2, device="xla")
    for _ in range(20000):
        x += 1
    assert x.tolist() == [20000] * 2 and metrics.counter_value("TrimIrGraph") == 4


@pytest.mark.measures_memory
def test_a_result_that_is_never_read_lets_go_of_its_inputs():
    output = run_child("""
        batch, total = torch.ones(1 << 20), 0
        others = [torch.ones(1).to("xla") for _ in range(2000)]  # They make checks rarer.
        for _ in range(256):
            total = total + batch.to("xla").mean()
        print(total.item(), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """)
    total, peak_kib = output.split()
    assert float(total) == 256 and int(peak_kib) < 800 << 10  # The batches fill 1 GiB.


@pytest.mark.parametrize("name", ["Adam", "RMSprop", "NAdam"])
def test_an_optimizer_resumes_from_a_checkpoint_on_the_cpu(name):
    def resumed(device):
        weight, file = torch.arange(3.0, device=device), io.BytesIO()
        weight.grad = weight + 1
        first, second = (getattr(torch.optim, name)([weight], 0.1) for _ in range(2))
        first.step()
        xla_model.save(first.state_dict(), file)
        second.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
        second.step()
        return weight.cpu()

    torch.testing.assert_close(resumed("xla"), resumed("cpu"))


def test_the_scaler_skips_an_overflow():
    weight = torch.ones((), device="xla", requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], 0.5), xla.amp.GradScaler(8.0)
    for slope in float("inf"), 3.0:
        optimizer.zero_grad()
        scaler.scale(weight * slope).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (weight.item(), scaler.get_scale()) == (-0.5, 4)


def test_autocast_follows_the_gpu_settings_or_its_own():
    x, on_cpu = torch.ones(2, 2, device="xla"), torch.ones(2, 2)
    torch.set_autocast_enabled(True)
    try:
        assert ((x @ x).dtype, (on_cpu @ on_cpu).dtype) == (torch.float16, torch.float32)
        assert not torch.is_autocast_enabled("cpu")
    finally:
        torch.set_autocast_enabled(False)
    with xla.amp.autocast(x.device):
        assert (x @ x).dtype == torch.bfloat16 and (x @ x).tolist() == [[2, 2]] * 2
    with torch.autocast("cpu"):
        assert ((x @ x).dtype, (on_cpu @ on_cpu).dtype) == (torch.float32, torch.bfloat16)


def test_checkpoints_load_anywhere():
    model = nn.Linear(2, 2).to("xla")
    with torch.no_grad():
        model.weight.fill_(3)
    plain, on_cpu = io.BytesIO(), io.BytesIO()
    torch.save(model.state_dict(), plain)
    xla_model.save(model.state_dict(), on_cpu)
    assert reference.load(io.BytesIO(on_cpu.getvalue()))["weight"].tolist() == [[3, 3]] * 2
    for place, kind in [(None, "cpu"), ("xla", "xla")]:
        loaded = torch.load(io.BytesIO(plain.getvalue()), place)["weight"]
        assert (loaded.device.type, (loaded + 1).tolist()) == (kind, [[4, 4]] * 2)


def test_threads_share_the_device():
    weight, totals = torch.ones(200, 200).to("xla"), {}

    def work(number):
        total = torch.zeros((), device="xla")
        for _ in range(40):
            total += (weight * number).mean()
            xla.sync()
        totals[number] = total.item()

    threads = [threading.Thread(target=work, args=(number,)) for number in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {1: 40, 2: 80, 3: 120}


def test_on_a_plugin_a_failed_value_spares_later_steps():
    output = run_child("""
        import os
        os.environ["PJRT_DEVICE"] = "CPU"
        from rushlight import xla
        table = torch.ones(3, 2).to("xla")
        rows = table[torch.tensor([7]).to("xla")]
        for _ in range(2):
            try:
                xla.sync(wait=True)
            except IndexError:
                print("raised")
            later, sound = rows + table.sum(), table * 3
            xla.sync()
        print(sound.sum().item())
    """)
    assert output.split() == ["raised", "18.0"]


def test_the_cache_is_bounded_and_devices_are_apart():
    output = run_child("""
        import os
        os.environ.update(XLA_COMPILATION_CACHE_SIZE="5", CPU_NUM_DEVICES="2")
        from rushlight.xla import _XLAC
        x = torch.ones(2, device="xla:1")
        for length in range(1, 20):
            sum([x] * length).cpu()
        print(torch._C._lazy.cached_plans(), _XLAC._xla_get_devices(), x.to("xla:0").device)
        print(_XLAC._xla_set_default_device("xla:1"), torch.ones(1).to("xla").device)
        try:
            x + x.to("xla:0")
        except RuntimeError as error:
            print(error)
    """)
    assert output.splitlines() == [
        "5 ['xla:0', 'xla:1'] xla:0",
        "xla:0 xla:1",
        "add: expected all tensors on one device, but found xla:1 and xla:0",
    ]


def test_fork_and_exit_with_work_in_flight():
    output = run_child("""
        import os
        from rushlight import xla
        x = torch.ones(600, 600, device="xla")
        y = x @ x @ x
        xla.sync()
        if os.fork() == 0:
            z = torch.ones(2, device="xla") * 2
            xla.sync()
            print(z.tolist(), flush=True)
            os._exit(0)
        os.wait()
        y = y @ y
        xla.sync()
    """)
    assert output == "[2.0, 2.0]"

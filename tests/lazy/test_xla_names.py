"""What programs written for torch_xla call."""

import gc
from types import SimpleNamespace

import pytest

import rushlight as torch
from rushlight import xla
from rushlight.xla import _XLAC, runtime
from rushlight.xla.amp import syncfree
from rushlight.xla.core import xla_model
from rushlight.xla.debug import metrics
from rushlight.xla.distributed.parallel_loader import MpDeviceLoader
from tests.programs import run_child


@pytest.fixture(autouse=True)
def fresh_step():
    gc.collect()
    xla.sync(wait=True)
    metrics.clear_all()


def is_pending(tensor):
    return "aten::" in _XLAC._get_xla_tensors_text([tensor])


def test_torch_xla_is_an_alias():
    output = run_child("""
        torch.as_torch()
        import torch_xla
        import torch_xla.core.xla_model as xm
        from torch_xla.debug import metrics
        print(torch_xla is torch.xla, xm is torch.xla.core.xla_model, xm.xla_device())
        print(torch_xla.runtime.device_type(), metrics.counter_names())
    """)
    assert output.splitlines() == ["True True xla:0", "CPU []"]


def test_transfers_keep_requires_grad():
    given = [torch.ones(2, requires_grad=True), torch.arange(3)]
    there = _XLAC._xla_tensors_from_aten(given, ["xla:0", "xla:0"])
    assert [(x.device.type, x.requires_grad, x.is_leaf) for x in there] == [
        ("xla", True, True),
        ("xla", False, True),
    ]
    back = _XLAC._xla_get_cpu_tensors([x * 2 for x in there])
    assert [(x.tolist(), x.is_cpu, x.requires_grad) for x in back] == [
        ([2, 2], True, True),
        ([0, 2, 4], True, False),
    ]
    assert _XLAC._xla_metric_data("ExecuteTime")[0] == 1
    with pytest.raises(ValueError, match="2 tensors, but 1 devices"):
        _XLAC._xla_tensors_from_aten(given, ["xla:0"])


def test_the_pending_graph_prints_and_draws():
    y = (torch.ones(2, 3).to("xla") * 2.5).tanh()
    text = _XLAC._get_xla_tensors_text([y])
    assert "Float(2, 3" in text and "value=2.5" in text and "aten::tanh" in text
    dot = _XLAC._get_xla_tensors_dot([y])
    assert dot.startswith("digraph") and "aten::mul" in dot
    with pytest.raises(RuntimeError, match="expected a tensor on an xla device"):
        _XLAC._get_xla_tensors_text([torch.ones(1)])


def test_identities_and_sizes():
    x, other = torch.ones(2, 3, device="xla"), torch.ones(2, 3, device="xla")
    identity, view = _XLAC._xla_get_tensor_id(x), x[0]
    assert _XLAC._xla_get_tensor_id(x.add_(1)) == identity != _XLAC._xla_get_tensor_id(view)
    aliases = [_XLAC._xla_get_tensor_view_alias_id(each) for each in (x, view, x.t(), other)]
    assert aliases[0] == aliases[1] == aliases[2] != aliases[3]
    size = _XLAC._get_xla_tensor_dimension_size(x.nonzero(), 0)
    assert (size.device.type, size.item()) == ("xla", 6)


def test_syncing_some_or_all():
    a, b, c = (torch.ones(2, device="xla") * k for k in range(3))
    _XLAC._xla_sync_multi([a], [], wait=True, sync_xla_data=True)
    assert [*map(is_pending, (a, b, c))] == [False, True, True]
    _XLAC._xla_sync_live_tensors("xla:0", [], wait=False)
    assert not is_pending(b) and not is_pending(c)
    c += 1
    _XLAC._xla_step_marker("", [], wait=False)
    _XLAC._prepare_to_exit()
    assert _XLAC._xla_metric_data("ExecuteTime")[0] == 3 and not is_pending(c)
    assert _XLAC._xla_counter_value("MarkStep") == 1


def test_a_step_runs_its_closures_last():
    seen = []

    @xla.step()
    def step(x):
        y = x + 1
        xla_model.add_step_closure(lambda z: seen.append((is_pending(z), z.item())), (y,))
        assert not seen

    step(torch.zeros((), device="xla"))
    assert seen == [(False, 1)]


def test_devices():
    assert _XLAC._xla_get_devices() == _XLAC._xla_get_all_devices() == ["xla:0"]
    assert _XLAC._xla_real_devices(["xla:0"]) == xla.real_devices() == ["CPU:0"]
    assert _XLAC._xla_set_default_device("xla:0") == _XLAC._xla_get_default_device() == "xla:0"
    assert (runtime.world_size(), runtime.global_ordinal(), xla_model.is_master_ordinal()) == (
        1,
        0,
        True,
    )
    memory = _XLAC._xla_memory_info("xla:0")
    assert 0 < memory["kb_free"] < memory["kb_total"]
    with pytest.raises(RuntimeError, match="expected an xla device, but got cpu"):
        _XLAC._xla_set_default_device("cpu")
    with pytest.raises(RuntimeError, match="no TPU device"):
        xla_model.xla_device(devkind="TPU")


def test_metrics():
    x = torch.ones(256).to("xla")
    for _ in range(3):
        assert x.asinh().sinh().sum().item() == pytest.approx(256)
    assert {"xla::asinh", "aten::item", "CachedCompile"} <= {*_XLAC._xla_counter_names()}
    assert {"ExecuteTime", "TransferFromDeviceTime"} <= {*_XLAC._xla_metric_names()}
    count, total, samples = _XLAC._xla_metric_data("OutboundData")
    assert (count, total, samples[0][1]) == (1, 1024, 1024)
    assert _XLAC._xla_counter_value("unknown") is _XLAC._xla_metric_data("unknown") is None
    report = _XLAC._xla_metrics_report()
    assert "Metric: ExecuteTime\n  TotalSamples: 3" in report
    assert "Counter: xla::asinh\n  Value: 3" in report
    assert "xla::asinh" not in metrics.short_metrics_report()


def test_the_report_lists_tensors_with_large_graphs():
    small = large = torch.ones(2).to("xla") * 2
    for _ in range(120):
        large = large.sin()
    assert _XLAC._xla_tensors_report().count("Tensor: ") == 1
    assert "ir_nodes=121" in _XLAC._xla_tensors_report()
    assert _XLAC._xla_tensors_report(nodes_threshold=0).count("Tensor: ") == 2 and is_pending(small)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1},
        {"momentum": 0.5, "nesterov": True},
    ],
)
def test_syncfree_sgd_skips_on_the_device(options):
    ours, plain = (torch.ones(3, device=device, requires_grad=True) for device in ("xla", "cpu"))
    skipping, ordinary = (
        syncfree.SGD([ours], 0.1, **options),
        torch.optim.SGD([plain], 0.1, **options),
    )
    for value in (float("inf"), 1.0, float("nan"), 2.0, 3.0):
        ours.grad, plain.grad = torch.full_like(ours, value), torch.full_like(plain, value)
        skipping.step(found_inf=(~ours.grad.isfinite()).any().float())
        if plain.grad.isfinite().all():
            ordinary.step()
        xla.sync()
    assert metrics.metric_data("TransferFromDeviceTime") is None
    torch.testing.assert_close(ours.cpu(), plain)
    assert skipping.state[ours]["step"].item() == 3


def test_the_sgd_step_by_its_private_name():
    step, param, buf, found, grad = (
        torch.full((), x, device="xla") for x in (1.0, 5.0, 2.0, 0.0, 1.0)
    )
    _XLAC._xla_sgd_optimizer_step_(step, param, buf, found, grad, 0.0, 0.5, 0.25, 0.0, False)
    assert (step.item(), param.item(), buf.item()) == (2, 4.5, 2)


def test_the_loader_moves_batches_and_ends_steps():
    data = [{"x": torch.full((2,), k), "name": f"n{k}"} for k in range(5)]
    loader, total = MpDeviceLoader(data, xla.device(), batches_per_execution=2), 0
    for _ in range(2):
        for batch in loader:
            assert batch["x"].is_xla and batch["name"].startswith("n")
            total = total + batch["x"]
        assert not is_pending(total)
    assert (len(loader), total.tolist(), metrics.metric_data("ExecuteTime")[0]) == (5, [20, 20], 6)


def test_the_loader_deals_batches_to_the_threads_of_several_devices():
    output = run_child("""
        import os, time
        from concurrent.futures import ThreadPoolExecutor
        os.environ["CPU_NUM_DEVICES"] = "2"
        from rushlight.xla.distributed.parallel_loader import ParallelLoader

        def batches():
            for k in range(5):
                time.sleep(0.01)
                yield torch.tensor(k)

        def read(device):
            return [(x.device.index, x.item()) for x in loader.per_device_loader(device)]

        loader = ParallelLoader(batches(), torch.xla.devices())
        print(*ThreadPoolExecutor(2).map(read, torch.xla.devices()))
    """)
    assert output == "[(0, 0), (0, 2)] [(1, 1), (1, 3)]"


def test_launch_can_stay_in_this_process(monkeypatch):
    monkeypatch.setenv("CPU_NUM_DEVICES", "2")
    calls = []
    xla.launch(lambda *args: calls.append(args), ("flags",), debug_single_process=True)
    assert calls == [(0, "flags")]


def test_rates_are_smoothed_or_since_the_start(monkeypatch):
    clock = SimpleNamespace(perf_counter=iter([0, 2, 3, 4]).__next__)
    monkeypatch.setattr(xla_model, "time", clock)
    tracker = xla_model.RateTracker(smooth_factor=0.25)
    tracker.add(20)
    assert tracker.rate() == 10
    tracker.add(30)
    assert (tracker.rate(), tracker.global_rate()) == (25, 12.5)

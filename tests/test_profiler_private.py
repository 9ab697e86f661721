"""The profiler's low-level names in `_C._autograd`."""

import json
import os
import pickle
import subprocess
import time
import warnings

import pytest
import torch

import rushlight
from rushlight._C import _autograd as native
from rushlight._C import _observers
from tests.programs import run_child
from tests.test_profiler import AWKWARD, on_thread

CPU = {native.ProfilerActivity.CPU}


def config(state="KINETO", details=True, experimental=None):
    flags = [details] * 5
    experimental = experimental or native._ExperimentalConfig()
    return native.ProfilerConfig(native.ProfilerState[state], *flags, experimental)


def record(work, settings=None, scopes=()):
    settings = settings or config()
    native._prepare_profiler(settings, CPU)
    native._enable_profiler(settings, CPU, set(scopes))
    try:
        work()
    finally:
        result = native._disable_profiler()
    return result


def product_and_gradient():
    x = rushlight.ones(2, 3, requires_grad=True)
    rushlight.mm(x, rushlight.ones(3, 4)).sum().backward()


@pytest.mark.parametrize(
    ("enumeration", "members"),
    [
        ("ProfilerState", "Disabled CPU CUDA NVTX KINETO KINETO_GPU_FALLBACK"),
        ("ActiveProfilerType", "NONE LEGACY KINETO NVTX"),
        ("ProfilerActivity", "CPU CUDA"),
        ("DeviceType", "CPU CUDA XLA Lazy Meta MKLDNN OPENGL OPENCL IDEEP HIP FPGA MPS HPU"),
        ("DeviceType", "Vulkan Metal"),
    ],
)
def test_enumerations_have_pytorchs_values(enumeration, members):
    home = "_autograd" if enumeration == "DeviceType" else "_profiler"
    ours, theirs = (getattr(getattr(t._C, home), enumeration) for t in (rushlight, torch))
    assert ours is getattr(native, enumeration)
    for member in members.split():
        assert ours[member].value == getattr(theirs, member).value
    assert native.DeviceType.ORT.value == torch._C._autograd.DeviceType.MAIA.value


def test_queries_follow_the_state():
    assert native.kineto_available() and native._supported_activities() == CPU
    seen = []
    for state in ("KINETO", "KINETO_GPU_FALLBACK", "CPU"):
        look = lambda: seen.append((native._profiler_enabled(), native._profiler_type().name))  # noqa: E731
        record(look, config(state))
    look()
    assert seen == [(True, "KINETO"), (True, "KINETO"), (True, "LEGACY"), (False, "NONE")]
    with pytest.raises(RuntimeError, match="none is running"):
        native._disable_profiler()
    with pytest.raises(ValueError, match="Disabled"):
        native._enable_profiler(config("Disabled"), CPU)
    with pytest.warns(UserWarning, match="no CUDA"):
        native._prepare_profiler(config(), {native.ProfilerActivity.CUDA})


def test_events():
    before = time.time_ns() // 1000
    result = record(product_and_gradient)
    after = time.time_ns() // 1000 + 50
    assert isinstance(result, native._ProfilerResult)
    first = {event.name(): event for event in reversed(result.events())}
    mm, backward, memory = first["aten::mm"], first["MmBackward0"], first["[memory]"]
    assert isinstance(mm, native._KinetoEvent)
    assert before <= result.trace_start_us() <= mm.start_us() <= backward.start_us() <= after
    assert 0 < mm.duration_ns() == mm.end_ns() - mm.start_ns()
    assert mm.duration_us() == mm.duration_ns() // 1000
    assert (mm.shapes(), mm.dtypes(), mm.flops()) == ([[2, 3], [3, 4]], ["float", "float"], 48)
    assert mm.stack()[0].endswith("product_and_gradient")
    assert (mm.scope(), backward.scope(), mm.fwd_thread_id()) == (0, 1, 0)
    assert backward.sequence_nr() == mm.sequence_nr() >= 0
    assert backward.fwd_thread_id() == mm.start_thread_id() == mm.end_thread_id()
    assert mm.device_resource_id() == mm.start_thread_id() > 0
    assert 0 < mm.correlation_id() < backward.correlation_id()
    assert (mm.linked_correlation_id(), mm.device_index(), mm.cuda_elapsed_us()) == (0, -1, -1)
    assert mm.device_type() is native.DeviceType.CPU and not mm.is_async()
    assert (memory.nbytes(), mm.nbytes()) == (24, 0)


def test_scopes_choose_what_is_recorded():
    scopes = [rushlight._C._profiler.RecordScope.BACKWARD_FUNCTION]
    events = record(product_and_gradient, config(details=False), scopes).events()
    wanted = ["SumBackward0", "MmBackward0", "torch::autograd::AccumulateGrad"]
    assert [event.name() for event in events] == wanted


def test_ranges_form_a_tree():
    def work():
        native._push_range("outer")
        handle = native._record_function_with_args_enter("inner", rushlight.ones(2, 3), 5, 2**80)
        on_thread(lambda: native._record_function_with_args_exit(handle))
        native._push_range("last")
        native._pop_range()
        native._pop_range()
        with pytest.raises(RuntimeError, match="no range to pop"):
            native._pop_range()
        with pytest.raises(RuntimeError, match="ended already"):
            native._record_function_with_args_exit(handle)

    result = record(work)
    outer, _ = result.experimental_event_tree()
    assert isinstance(outer, native._ProfilerEvent) and outer.parent is None
    assert [(n.name, n.parent) for n in outer.children] == [("aten::ones", outer), ("last", outer)]
    assert len({node.id for node in [outer, *outer.children]}) == 3
    (inner,) = (event for event in result.events() if event.name() == "inner")
    assert (inner.shapes(), inner.concrete_inputs()) == ([[2, 3], [], []], [None, 5, None])
    assert inner.is_async() and inner.end_thread_id() != inner.start_thread_id()


def test_metadata_and_steps_reach_the_file(tmp_path):
    def work():
        native._add_metadata_json(AWKWARD, '{"batch": 3}')
        native._kineto_step()
        native._kineto_step()

    record(work).save(str(tmp_path / "trace.json"))
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert trace[AWKWARD] == {"batch": 3}
    assert [e["name"] for e in trace["traceEvents"] if e["ph"] == "X"] == ["Step#1", "Step#2"]


def test_legacy_events():
    native._enable_profiler_legacy(config("CPU"))
    on_thread(product_and_gradient)
    (early, _) = native._disable_profiler_legacy(native._ProfilerDisableOptions(False, True))
    assert [(event.kind(), event.name()) for event in early][0] == ("mark", "__start_profile")
    _, events = native._disable_profiler_legacy()

    stack, spans = [], {}
    for event in events:
        assert isinstance(event, native.ProfilerEvent)
        if event.kind() == "push":
            stack.append(event)
        elif event.kind() == "pop":
            assert stack[-1].handle() == event.handle()
            spans.setdefault(event.name(), (stack.pop(), event))
    assert not stack and len({event.thread_id() for event in events}) == 1
    (push, pop), (backward, _) = spans["aten::mm"], spans["MmBackward0"]
    assert push.cpu_elapsed_us(pop) > 0 and abs(push.start_us() / 1e6 - time.time()) < 60
    assert (push.shapes(), push.flops(), push.scope()) == ([[2, 3], [3, 4]], 48, 0)
    assert push.stack()[0].endswith("product_and_gradient")
    assert push.correlation_id() != backward.correlation_id()
    assert (backward.sequence_nr(), backward.fwd_thread_id()) == (
        push.sequence_nr(),
        push.thread_id(),
    )
    assert (push.device(), push.node_id(), push.cuda_memory_usage()) == (-1, -1, 0)
    assert not (push.has_cuda() or push.is_remote() or push.is_async())
    assert (events[1].kind(), events[1].cpu_memory_usage()) == ("memory_alloc", 24)
    with pytest.raises(RuntimeError, match="CUDA"):
        push.cuda_elapsed_us(pop)

    native._enable_profiler_legacy(config("CPU"))
    assert native._disable_profiler_legacy(native._ProfilerDisableOptions(True, False)) == []
    assert not native._profiler_enabled()


def test_performance_counters():
    wanted = native._ExperimentalConfig(["task-clock", "instructions", "no-such-counter"], True)
    settings = pickle.loads(pickle.dumps(wanted))
    x = rushlight.ones(300, 300)
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = record(lambda: (x.t(), x.sort()), config(details=False, experimental=settings))
    refused = {name for name in wanted.profiler_metrics if any(name in str(w) for w in caught)}
    assert "no-such-counter" in refused
    assert set(result.metrics) == set(wanted.profiler_metrics) - refused
    if not result.metrics:
        pytest.skip("this system offers no performance counters")
    for name, total in result.metrics.items():
        assert result.counts(0)[name] > 0 and result.counts(1)[name] > 0
        assert result.counts(0)[name] + result.counts(1)[name] <= total


@pytest.mark.parametrize(("is_global", "elsewhere"), [(True, 1000), (False, 0)])
def test_observers_are_global_per_thread_or_sampled(is_global, elsewhere):
    x = rushlight.ones(1)

    def seen(run=lambda work: work()):
        before = _observers.counted_calls()
        run(lambda: [x.neg() for _ in range(1000)])
        return _observers.counted_calls() - before

    try:
        native._set_empty_test_observer(is_global, 1.0)
        assert (seen(), seen(on_thread)) == (1000, elsewhere)
        native._enable_record_function(False)
        assert (seen(), seen(on_thread)) == (0, elsewhere)
        native._enable_record_function(True)
        native._set_empty_test_observer(is_global, 0.25)
        assert 1150 < seen() < 1350
    finally:
        native._enable_record_function(True)
        native._clear_callbacks()
    assert seen() == 0 and not _observers.is_watched()


def test_execution_graph(tmp_path):
    path = tmp_path / "graph.json"
    x = rushlight.ones(2, 3)
    assert native._add_execution_graph_observer(str(path))
    x.cos()
    native._enable_execution_graph_observer()
    with rushlight.profiler.record_function(AWKWARD):
        x.clamp(max=float("inf")).sum(1).sum().item()
    native._disable_execution_graph_observer()
    x.sin()
    native._remove_execution_graph_observer()

    root, clamp, total, _, item, block = json.loads(path.read_text())["nodes"]
    assert (block["name"], block["ctrl_deps"], total["ctrl_deps"]) == (
        AWKWARD,
        root["id"],
        block["id"],
    )
    assert total["inputs"]["shapes"][0] == [2, 3] and total["outputs"]["shapes"] == [[2]]
    assert total["inputs"]["types"][0] == "Tensor(float)" and total["inputs"]["values"][1] == [1]
    assert total["inputs"]["values"][0] == clamp["outputs"]["values"][0]
    assert clamp["inputs"]["values"][0][:2] != clamp["outputs"]["values"][0][:2]
    assert item["outputs"]["values"] == [6]
    assert item["attrs"][-1]["value"] == "aten::item(Tensor self) -> Scalar"
    with pytest.raises(RuntimeError, match="no file"):
        native._enable_execution_graph_observer()


def test_nvtx_ranges_go_to_the_library(tmp_path, monkeypatch):
    stand_in = """
        int puts(const char*);
        int nvtxRangePushA(const char* name) { return puts(name); }
        int nvtxRangePop(void) { return puts("pop"); }
    """
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libnvToolsExt.so.1"]
    subprocess.run(command, input=stand_in, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)
    printed = run_child("""
        x = torch.ones(2)
        with torch.autograd.profiler.emit_nvtx(record_shapes=True):
            assert torch._C._autograd._profiler_type().name == "NVTX"
            x.neg()
        x.abs()
    """)
    assert printed.splitlines() == ["aten::neg, sizes = [[2]]", "pop"]


def test_many_threads_write_one_execution_trace(tmp_path):
    run_child(f"""
        from concurrent.futures import ThreadPoolExecutor
        writer = torch.profiler.ExecutionTraceObserver().register_callback("{tmp_path}/calls")
        writer.start()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(torch.ones, range(4000)))
    """)
    assert len(json.loads((tmp_path / "calls").read_text())["nodes"]) == 4001

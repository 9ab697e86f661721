"""torch.profiler and torch.autograd.profiler: what is recorded, and what bad use gets."""

import gzip
import json
import threading
import time
from collections import Counter

import pytest

import rushlight
from rushlight import nn
from rushlight.profiler import ProfilerActivity, profile, record_function, schedule
from tests.programs import agrees, refused, run_child

AWKWARD = "a \"b\" \\ \n </script><img src=x onerror='alert(1)'> é ; {}"


def names(recorded):
    return [event.name for event in recorded.events()]


def counts(recorded):
    return {row.key: row.count for row in recorded.key_averages()}


def flops_under(event):
    return (event.flops or 0) + sum(map(flops_under, event.cpu_children))


def trace_of(recorded, folder):
    recorded.export_chrome_trace(folder / "trace.json")
    return json.loads((folder / "trace.json").read_text())


def on_thread(work):
    worker = threading.Thread(target=work)
    worker.start()
    worker.join()


PROGRAMS = """
x + 1, 1 + x, 1 - x, 2 * x, x * x, x / 2, x**2, 2**x, -x, abs(x), x // 2, x % 2, x == 1
i & i, i | 1, i ^ i, i << 1, ~i, x.mul_(2), t.add(x, x, out=t.empty(4, 5))
x[0], x[:], x[:, 1:3], x[i], x[None], x[..., 0], x[x > 0], x[...], list(x)
x[0, 0].item(), bool(x[0, 0]), float(x[0, 0]), x.size(0), x.T, x.mT, x.__setitem__(i, w[:, 0])
x.to(t.float64), x.to(t.float32), x.double(), x.contiguous(), x.t().contiguous(), x.clone()
x @ w, t.mm(x, w), t.bmm(x[None], w[None]), t.addmm(w[0], x, w), t.einsum('ij,jk', x, w)
linear(x), linear(x[None]), F.conv2d(image, filters), F.conv2d(image, filters, None, 2, 1)
t.cat([x, x]), t.stack([x, x]), x.sum(), x.sum(0), x.view(20), x.softmax(1), t.zeros(2, 3)
F.relu(x), F.gelu(x), F.layer_norm(x, (5,)), F.max_pool2d(image, 2), F.embedding(i, w)
F.cross_entropy(x, t.zeros(4, dtype=t.long)), F.scaled_dot_product_attention(image, image, image)
(x @ w).sum().backward()
w.relu().view(-1)[1:].tanh().pow(2).sum().backward()
Square.apply(w).sum().backward()
optimizer.step(), optimizer.zero_grad(), next(batches)
""".strip().splitlines()


@pytest.mark.parametrize("program", PROGRAMS)
@agrees
def test_top_level_names_counts_shapes_and_flops(t, program):
    class Square(t.autograd.Function):
        forward = staticmethod(lambda context, x: x * x)
        backward = staticmethod(lambda context, grad: grad * 2)

    linear = t.nn.Linear(5, 3)
    scope = dict(t=t, F=t.nn.functional, Square=Square, linear=linear, i=t.tensor([0, 1]))
    scope |= dict(x=t.ones(4, 5), w=t.ones(5, 3, requires_grad=True))
    scope |= dict(image=t.ones(2, 3, 8, 8), filters=t.ones(4, 3, 3, 3))
    scope["optimizer"] = t.optim.SGD(linear.parameters(), lr=0.1)
    scope["batches"] = iter(t.utils.data.DataLoader([1, 2]))
    with t.profiler.profile(record_shapes=True, with_flops=True) as recorded:
        eval(program, scope)
    top = [event for event in recorded.events() if event.cpu_parent is None]
    assert top
    return [(event.name, event.input_shapes, flops_under(event)) for event in top]


@agrees
def test_dtypes_and_values(t):
    x = t.ones(2, 3, dtype=t.float64)
    with t.profiler.profile(record_shapes=True) as recorded:
        x.sum(0), x.softmax(1), t.cat([x, x]), x.pow(0.5)
    return [(e.input_dtypes, e.concrete_inputs) for e in recorded.events() if not e.cpu_parent]


def test_ranges_nest_and_own_their_time():
    @record_function("outer")
    def work():
        with record_function("inner"):
            time.sleep(0.01)
            rushlight.ones(3)

    began = time.perf_counter()
    with rushlight.autograd.profiler.profile() as recorded:
        work()
    elapsed = time.perf_counter() - began
    outer, inner, ones = recorded.function_events
    assert (ones.cpu_parent, inner.cpu_parent, outer.cpu_children) == (inner, outer, [inner])
    assert 9_900 < inner.self_cpu_time_total <= outer.cpu_time_total <= 1e6 * elapsed
    assert outer.self_cpu_time_total == pytest.approx(outer.cpu_time_total - inner.cpu_time_total)
    assert recorded.self_cpu_time_total == pytest.approx(outer.time_range.elapsed_us())
    assert "aten::ones" not in recorded.table(top_level_events_only=True)


@pytest.mark.parametrize("grouping", [(), (True,), (False, 1), (True, 2, True)])
def test_averages_equal_those_of_the_events(grouping):
    with profile(record_shapes=True, with_stack=True, with_flops=True, profile_memory=True) as run:
        for size in (2, 3, 2):
            x = rushlight.ones(size, size, requires_grad=True)
            (x @ x + 1).sum(0).sum().backward()
            x + 1

    def figures(rows):
        fields = ["key", "count", "flops", "input_shapes", "stack"]
        fields += ["cpu_memory_usage", "self_cpu_memory_usage"]
        return sorted(str([getattr(row, name) for name in fields]) for row in rows)

    fast, slow = run.key_averages(*grouping), run.events().key_averages(*grouping)
    assert figures(fast) == figures(slow)
    assert fast.self_cpu_time_total == pytest.approx(slow.self_cpu_time_total)
    adds = sorted(row.count for row in fast if row.key == "aten::add")
    assert adds == {(): [6], (True,): [2, 4], (False, 1): [3, 3]}.get(grouping, [1, 1, 2, 2])


def test_table():
    x = rushlight.ones(20, 20)
    with profile(record_shapes=True, with_flops=True, profile_memory=True) as recorded:
        kept = [x @ x for _ in range(3)], x.t()
    text = recorded.key_averages(True).table(sort_by="count", row_limit=1, time_unit="ms")
    titles, row = text.splitlines()[1:4:2]
    assert "Total KFLOPs" in titles and "aten::t" not in text and kept
    assert row.split()[0] == "aten::matmul" and "ms" in row
    assert all(cell in row for cell in ("48.000", "4.69 KB", "[[20, 20], [20, 20]]"))


def test_memory_belongs_to_the_innermost_event():
    older = rushlight.ones(999)
    with profile(profile_memory=True) as recorded:
        with record_function("block"):
            kept = rushlight.ones(100)
            rushlight.zeros(50)
        del kept, older
    usage = [(e.name, e.cpu_memory_usage, e.self_cpu_memory_usage) for e in recorded.events()]
    assert usage == [
        ("block", 400, -200),
        ("aten::ones", 400, 400),
        ("aten::zeros", 200, 200),
        ("[memory]", -400, -400),
    ]


def test_backward_is_tied_to_forward_and_its_module_across_threads():
    model = nn.Sequential(nn.Linear(3, 3), nn.Sequential(nn.Tanh()))
    losses = []
    with profile(with_modules=True) as recorded:
        on_thread(lambda: losses.append(model(rushlight.ones(2, 3)).sum()))
        losses[0].backward()
    events = {event.name: event for event in reversed(recorded.events())}
    forward, backward = events["aten::tanh"], events["TanhBackward0"]
    assert backward.forward is forward and forward.cpu_parent is None
    assert (backward.sequence_nr, backward.fwd_thread) == (forward.sequence_nr, forward.thread)
    assert backward.thread != forward.thread
    assert events["aten::sum"].sequence_nr == losses[0].grad_fn._sequence_nr()
    assert forward.module == backward.module == "Sequential.1.0"
    by_module = recorded.key_averages(group_by_module=True)
    assert {row.module for row in by_module} == {"", "Sequential.0", "Sequential.1.0"}
    assert not model._has_hooks()


def test_stacks(tmp_path):
    def multiply(x):
        return x @ x

    x = rushlight.ones(200, 200)
    with profile(with_stack=True) as recorded:
        multiply(x)
    line = multiply.__code__.co_firstlineno + 1
    assert recorded.events()[0].stack[0] == f"{__file__}({line}): multiply"
    recorded.export_stacks(tmp_path / "stacks")
    frames, microseconds = (tmp_path / "stacks").read_text().split(" ")
    assert frames.endswith(f":_test_stacks;{__file__}({line}):_multiply;aten::matmul")
    assert int(microseconds) == pytest.approx(recorded.events()[0].cpu_time_total, abs=1)


def test_all_threads_even_those_that_started_earlier():
    x, go = rushlight.ones(2), threading.Event()
    workers = [
        threading.Thread(target=lambda: go.wait() and [x.neg() for _ in range(5000)])
        for _ in range(4)
    ]
    for worker in workers:
        worker.start()
    with profile() as recorded:
        go.set()
        for worker in workers:
            worker.join()
    assert [*Counter(event.thread for event in recorded.events()).values()] == [5000] * 4


@pytest.mark.parametrize(
    "plan",
    [
        dict(wait=1, warmup=1, active=2),
        dict(wait=0, warmup=0, active=3, repeat=2),
        dict(wait=2, warmup=1, active=1, skip_first=3, skip_first_wait=1, repeat=2),
    ],
)
@agrees
def test_schedules(t, plan):
    traces, actions = [], []

    def keep(recorded):
        traces.append([e.trace_name for e in recorded.events() if e.name == "ProfilerStep*"])

    with t.profiler.profile(schedule=t.profiler.schedule(**plan), on_trace_ready=keep) as recorded:
        for _ in range(10):
            actions.append(recorded.current_action.name)
            t.ones(1)
            recorded.step()
    return traces, actions


def test_accumulating_pausing_and_saving(tmp_path):
    save = rushlight.profiler.tensorboard_trace_handler(tmp_path, "w", use_gzip=True)
    plan = schedule(wait=0, warmup=0, active=1, repeat=2)
    with profile(schedule=plan, on_trace_ready=save, acc_events=True) as recorded:
        for step in range(2):
            recorded.add_metadata("step", f'"{step}')
            recorded.toggle_collection_dynamic(False, [ProfilerActivity.CPU])
            rushlight.zeros(1)
            recorded.toggle_collection_dynamic(True, [ProfilerActivity.CPU])
            rushlight.ones(1)
            recorded.step()
    assert counts(recorded) == {"ProfilerStep*": 2, "aten::ones": 2}
    saved = [json.loads(gzip.decompress(path.read_bytes())) for path in sorted(tmp_path.iterdir())]
    assert [trace["step"] for trace in saved] == ['"0', '"1']


@pytest.mark.parametrize("size", [1, 64, 1000])
def test_a_ring_keeps_the_last_events(size):
    with profile(ring=size) as recorded, record_function("overwritten while open"):
        for number in range(5000):
            with record_function(str(number)):
                pass
            if number == 2999:
                early = recorded.snapshot()
    assert names(early) == [str(number) for number in range(3000 - size, 3000)]
    assert names(recorded) == [str(number) for number in range(5000 - size, 5000)]
    assert recorded.dropped_events == 5001 - size


@pytest.mark.measures_memory
def test_memory_is_fixed_in_a_ring_and_small_otherwise():
    grown = run_child("""
        import resource
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        x, profile = torch.ones(1_000_000), torch.profiler.profile
        before = peak()
        with profile(ring=1000, record_shapes=True):
            for i in range(1_000_000): x[i]
        print(peak() - before)
        with profile() as recorded:
            for i in range(1_000_000): x[i]
        assert recorded.key_averages()[0].count == 1_000_000
        print(peak() - before)
    """)
    ring, whole = map(int, grown.split())
    assert ring < 4 and whole < 100


def test_a_full_buffer_says_what_it_dropped(tmp_path):
    with pytest.warns(UserWarning, match="dropped 7 events"), profile(max_events=3) as recorded:
        for _ in range(10):
            rushlight.ones(1)
    assert counts(recorded) == {"aten::ones": 3}
    assert "Events dropped: 7" in recorded.key_averages().table()
    assert trace_of(recorded, tmp_path)["droppedEvents"] == 7


def test_sampling():
    x = rushlight.ones(1)
    with profile(sample=0.1) as recorded:
        for _ in range(20_000):
            x.neg()
    assert 1700 < counts(recorded)["aten::neg"] < 2300


def test_chrome_trace(tmp_path):
    x = rushlight.ones(2, 3, requires_grad=True)
    with profile(record_shapes=True, profile_memory=True) as recorded, record_function(AWKWARD):
        x.exp().sum().backward()
        with record_function("\udc80"):
            pass
    events = trace_of(recorded, tmp_path)["traceEvents"]
    slices = {event["name"]: event for event in events if event["ph"] == "X"}
    assert AWKWARD in slices and "\\udc80" in slices
    assert slices["aten::exp"]["args"]["Input Dims"] == [[2, 3]]
    assert slices["aten::exp"]["dur"] == recorded.events()[1].cpu_time_total
    arrows = [event["ts"] for event in events if event["name"] == "fwdbwd"]
    assert arrows[2:] == [slices["aten::exp"]["ts"], slices["ExpBackward0"]["ts"]]
    assert [event["args"]["Bytes"] for event in events if event["name"] == "[memory]"][0] == 24
    assert len(recorded.key_averages().table().splitlines()) == len(recorded.key_averages()) + 5


def test_unbalanced_ranges_give_a_valid_trace(tmp_path):
    first, crossing, handed, unclosed, older = map(record_function, "abcde")
    older.__enter__()
    with profile() as recorded:
        older.__exit__()
        first.__enter__(), crossing.__enter__(), first.__exit__(), crossing.__exit__()
        handed.__enter__(), on_thread(handed.__exit__)
        unclosed.__enter__()
        rushlight.ones(1)
    unclosed.__exit__()
    events = trace_of(recorded, tmp_path)["traceEvents"]
    phases = [event["name"] + event["ph"] for event in events if event["ph"] != "M"]
    assert phases == ["aX", "bb", "be", "cb", "ce", "dX", "aten::onesX"]
    assert all(event.self_cpu_time_total >= 0 for event in recorded.events())
    with pytest.raises(RuntimeError, match="without being entered"):
        unclosed.__exit__()


def test_an_exception_leaves_a_whole_trace():
    model = nn.Linear(2, 2)
    with pytest.raises(RuntimeError), profile(with_modules=True, with_flops=True) as recorded:
        with pytest.raises(RuntimeError):
            model(rushlight.ones(3))
        rushlight.zeros(2) @ rushlight.zeros(3)
    assert names(recorded)[1:] == ["aten::linear", "aten::zeros", "aten::zeros", "aten::matmul"]
    assert [event.module for event in recorded.events()[1:3]] == ["Linear", ""]
    assert not rushlight._C._observers.is_watched()


def test_a_forked_child_has_an_empty_trace_and_can_profile(tmp_path):
    printed = run_child(f"""
        import json, os, sys
        names = lambda recorded: [event.name for event in recorded.events()]
        writer = torch.profiler.ExecutionTraceObserver().register_callback("{tmp_path}/calls")
        with torch.profiler.profile(execution_trace_observer=writer) as outer:
            with torch.profiler.record_function("range"):
                if child := os.fork():
                    assert os.wait()[1] == 0
                    torch.ones(1)
                else:
                    with torch.profiler.profile() as inner:
                        torch.zeros(1)
                    print(names(inner))
        print(names(outer), flush=True)
    """)
    assert printed.splitlines() == ["['aten::zeros']", "[]", "['range', 'aten::ones']"]
    nodes = json.loads((tmp_path / "calls").read_text())["nodes"]
    assert [node["name"] for node in nodes[1:]] == ["aten::ones", "range"]


def test_starting_twice_and_stopping_what_never_started():
    with profile() as recorded:
        for again in (recorded.start, profile().start):
            with pytest.raises(RuntimeError, match="already running"):
                again()
        with pytest.raises(RuntimeError, match="no results yet"):
            recorded.key_averages()
        rushlight.ones(1)
    assert names(recorded) == ["aten::ones"]
    for stop in (recorded.stop, profile().stop):
        with pytest.raises(RuntimeError, match="not running"):
            stop()


@pytest.mark.parametrize(
    "settings", [dict(ring=0), dict(max_events=-1), dict(sample=0), dict(ring=1, max_events=1)]
)
def test_bad_settings(settings):
    with pytest.raises(ValueError):
        profile(with_modules=True, **settings).start()
    assert not rushlight._C._autograd._profiler_enabled() and not nn.ReLU()._has_hooks()


def test_bad_requests(tmp_path):
    refused(lambda t: t.profiler.schedule(wait=0, warmup=0, active=0), "active=0")
    with pytest.warns(UserWarning, match="no CUDA"):
        recorded = profile(activities=[ProfilerActivity.CUDA, ProfilerActivity.CPU])
    with recorded, pytest.raises(ValueError, match="not JSON"):
        recorded.add_metadata_json("key", "{")
    with pytest.raises(RuntimeError, match="does not exist"):
        recorded.export_chrome_trace(tmp_path / "absent" / "trace.json")
    with pytest.raises(AssertionError, match="with_stack"):
        recorded.export_stacks(tmp_path / "stacks")
    assert not [*tmp_path.iterdir()]


def test_profiling_changes_no_result():
    def train():
        rushlight.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Dropout(), nn.Linear(8, 1))
        optimizer = rushlight.optim.Adam(model.parameters())
        for _ in range(3):
            model(rushlight.rand(5, 1, 4, 4)).sum().backward()
            optimizer.step()
        return [weight.tolist() for weight in model.parameters()]

    with profile(with_flops=True, with_modules=True, with_stack=True, profile_memory=True):
        watched = train()
    assert watched == train()

"""`compile` gives eager's results and effects. Here it records tensors of any size."""

import copy
import inspect
import pickle
import queue
import random
import threading

import numpy
import pytest

import rushlight as torch
from rushlight import _C, nn
from tests.graph import programs
from tests.graph.test_fuser import CHAINS, assert_identical, random_chain, random_tensor, rms_gelu
from tests.lazy import training


@pytest.fixture
def graphs():
    """Each graph's operators and the reason why it ended, with the usual threshold on sizes."""
    seen = []
    _C._watch_graphs(lambda operators, reason: seen.append((operators, reason)))
    yield seen
    _C._watch_graphs(None)


@pytest.fixture
def any_size(graphs):
    threshold = _C._set_least_deferred(0)
    yield graphs
    _C._set_least_deferred(threshold)


@pytest.mark.parametrize("chain", CHAINS)
def test_a_chain_on_large_tensors_is_one_graph(graphs, chain):
    compiled, cached = torch.compile(chain), set()
    for batch in range(400, 450, 7):
        inputs = torch.randn(batch, 200), torch.rand(200)
        assert_identical(compiled(*inputs), chain(*inputs))
        cached.add(_C._lazy.cached_plans())
    assert [reason for _, reason in graphs] == ["the call returned"] * 8 and len(cached) == 1


def test_small_tensors_and_lone_products_are_not_recorded(graphs):
    torch.compile(rms_gelu)(torch.randn(4, 8), torch.rand(8))
    torch.compile(torch.mm)(torch.ones(300, 300), torch.ones(300, 300))
    assert not graphs


def test_a_function_that_gains_nothing_runs_eagerly_until_its_inputs_grow():
    def graphs_run(function, *sizes):
        compiled = torch.compile(function)
        with torch.profiler.profile() as profile:
            for size in sizes:
                compiled(torch.ones(size))
        return sum(event.count for event in profile.key_averages() if event.key == "CompiledGraph")

    assert graphs_run(torch.relu, *[1 << 17] * 5) == 1
    assert graphs_run(lambda x: (x + 1).relu(), 8, 8, *[1 << 17] * 5) == 5


def test_a_graph_ends_before_it_holds_too_many_inputs(graphs):
    def function():
        return [(torch.ones(1000, 1000) * 2).sum(-1) for _ in range(40)]

    assert torch.compile(function)()[0][0] == 2000
    assert max(len(operators) for operators, _ in graphs) <= 30


def test_remainder_keeps_its_meaning(any_size):
    a, b = torch.tensor([1e20, 5]), torch.tensor([3, float("inf")])
    assert torch.compile(torch.remainder)(a, b).tolist() == [2, 5]
    assert torch.compile(lambda: (a * 1) % b * 1)().tolist() == [2, 5] and len(any_size) == 2


@pytest.mark.parametrize("requires_grad", [False, True])
def test_random_programs(any_size, requires_grad):
    for seed in range(150):
        function = programs.load(seed)
        try:
            expected = programs.outcome(function, seed, requires_grad)
        except RuntimeError:
            with pytest.raises(RuntimeError):
                programs.outcome(torch.compile(function), seed, requires_grad)
            continue
        actual = programs.outcome(torch.compile(function), seed, requires_grad)
        programs.assert_same_outcome(actual, expected, programs.source(seed))
    assert len(any_size) > 300


@pytest.mark.parametrize("shared", ["from_numpy", "numpy", "view"])
def test_random_programs_with_aliases_outside(any_size, shared):
    """After each line, something that the recorder has not been told of reads and writes x."""

    def run(seed, wrap):
        x, y, b, *rest = programs.arguments(seed)[1]
        if shared == "from_numpy":
            x = torch.from_numpy(x.numpy().copy())
        outside, seen = x.t() if shared == "view" else x.numpy(), []

        def meddle():
            seen.append(float(outside[0, 1]))
            outside[1] *= -0.5

        head, body = programs.source(
            seed, programs.Features(control_flow=False, no_grad=False)
        ).split("flag: bool):")
        names = {"torch": torch, "meddle": meddle}
        exec(head + "flag: bool):" + body.rstrip().replace("\n", "\n    meddle()\n"), names)
        torch.manual_seed(seed)
        return [t.tolist() for t in (*wrap(names["program"])(x, y, b, *rest), x)], seen

    for seed in range(60):
        assert run(seed, torch.compile) == run(seed, lambda function: function)


def test_memory_that_is_shared_during_the_call(any_size):
    def function(x, w):
        y, z = x * 2, w + 1
        x.numpy()[:] = 7
        numpy.from_dlpack(z)[0] = 9
        return y, z * 1

    y, z = torch.compile(function)(torch.ones(2), torch.ones(2))
    assert (y.tolist(), z.tolist()) == ([2, 2], [9, 2])


def test_storages_that_are_shared_during_the_call(any_size):
    def function(x):
        y = x * 2
        x.untyped_storage()[0:4].fill_(0)
        return y, (x + 1).share_memory_()

    assert [t.tolist() for t in torch.compile(function)(torch.ones(2))] == [[2, 2], [1, 2]]


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_random_chains_on_random_layouts(any_size):
    rng = random.Random(1)
    for _ in range(150):
        inputs = [random_tensor(rng, [3, 5, 37]) for _ in range(3)]
        chain = random_chain(rng, inputs)
        for actual, expected in zip(torch.compile(chain)(*inputs), chain(*inputs), strict=True):
            assert_identical(actual, expected)


def test_running_statistics_are_read_before_they_change(any_size):
    norm = nn.BatchNorm1d(2)

    def function(x):
        before = norm.running_mean + 1
        nn.functional.batch_norm(x, norm.running_mean, norm.running_var, training=True)
        return before

    assert torch.compile(function)(torch.ones(3, 2)).tolist() == [1, 1]


def test_a_call_that_raises_has_done_its_effects(any_size):
    kept, x = [], torch.ones(3)

    def function():
        kept.append(x * 2 + 1)
        x.mul_(5)
        kept.append(x - 1)
        return kept[1] + torch.ones(4)

    with pytest.raises(RuntimeError, match=r"add: .*\(3,?\).*\(4,?\)"):
        torch.compile(function)()
    assert any_size[-1] == (["sub"], "the call raised")
    assert [t.tolist() for t in (*kept, x)] == [[3] * 3, [4] * 3, [5] * 3]


def test_an_integer_division_raises_at_its_line(any_size):
    def function(x):
        try:
            return (x > 0) // (x < 0).int()
        except RuntimeError:
            return "caught"

    assert torch.compile(function)(torch.ones(2)) == "caught"


@pytest.mark.parametrize("model", [training.gpt, training.cnn])
def test_models_train_as_in_eager_mode(any_size, model):
    training.assert_trains_as_eager(model, training.adamw, wrap=torch.compile)


def test_backward_is_recorded_too(graphs):
    x, gain = torch.randn(400, 200, requires_grad=True), torch.rand(200, requires_grad=True)
    y, seen = torch.compile(rms_gelu)(x, gain), []
    y.register_hook(lambda grad: seen.append(grad.sum().item()))
    assert len(graphs) == 1 and type(y.grad_fn) is type(rms_gelu(x, gain).grad_fn)
    ours = torch.autograd.grad(y.sum(), (x, gain), create_graph=True)
    assert any("tanh_backward" in operators and len(operators) > 5 for operators, _ in graphs)
    count, plain = len(graphs), torch.autograd.grad(rms_gelu(x, gain).sum(), (x, gain))
    assert seen == [80000] and len(graphs) == count
    torch.testing.assert_close(ours, plain)


def test_custom_functions_transforms_and_autocast(any_size):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return torch.from_numpy(x.detach().numpy() * 2)

        @staticmethod
        def backward(ctx, grad):
            return grad * 2

    def function(x):
        with torch.autocast("cpu"):
            y = (Double.apply(x * 3).exp() @ x.t()).float() + 1
        slopes = torch.func.vmap(torch.func.grad(lambda row: (row.sin() * row).sum()))(y.detach())
        return slopes, torch.autograd.grad(y.sum(), x)[0]

    x = torch.rand(3, 4, requires_grad=True)
    torch.testing.assert_close(torch.compile(function)(x), function(x), rtol=0, atol=0)


def test_another_thread_sees_results_and_may_change_inputs(any_size):
    sent, answers = queue.Queue(), queue.Queue()

    def other():
        x, y = sent.get()
        x.zero_()
        answers.put((y * 1).sum().item())

    def function(x):
        sent.put((x, x * 2 + 1))
        return answers.get(timeout=30)

    thread = threading.Thread(target=other)
    thread.start()
    assert torch.compile(function)(torch.ones(100000)) == 300000
    thread.join()


def test_threads_share_a_compiled_function():
    compiled, gain, failures = torch.compile(rms_gelu), torch.rand(300), []

    def work():
        for rows in range(250, 290):
            x = torch.randn(rows, 300)
            failures.extend([rows] * (not compiled(x, gain).equal(rms_gelu(x, gain))))

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures


def test_explain_says_where_and_why():
    def function(x):
        y = (x * 2).tanh()
        if y.sum() > 0:
            y = (y + 1) @ y
        y = y.exp()
        torch._dynamo.graph_break()
        return y * 3

    explained = torch._dynamo.explain(function)(torch.ones(2, 2))
    assert explained.ops_per_graph == [["mul", "tanh"], ["gt"], ["add"], ["exp"], ["mul"]]
    assert (explained.graph_count, explained.graph_break_count, explained.op_count) == (5, 4, 6)
    assert [(end.reason, end.user_stack[-1].line) for end in explained.break_reasons] == [
        ("sum is not fused", "if y.sum() > 0:"),
        ("item is not fused", "if y.sum() > 0:"),
        ("matmul is not fused", "y = (y + 1) @ y"),
        ("graph_break() was called", "torch._dynamo.graph_break()"),
    ]
    assert f"ended because matmul is not fused\n  at {__file__}:" in str(explained)


@torch.compile(fullgraph=True, dynamic=True, mode="reduce-overhead")
def decorated(x, scale=2):
    """Scales."""
    return x * scale


class Scaler(nn.Linear):
    @torch.compile
    def scaled(self, x):
        return self(x) * 2


def test_the_result_passes_for_the_function():
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Scales.")
    assert str(inspect.signature(decorated)) == "(x, scale=2)"
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    assert pickle.loads(pickle.dumps(torch.compile(abs)))(-1) == 1
    model, x = Scaler(2, 2), torch.ones(2)
    assert decorated(x, scale=3).tolist() == [3, 3] and model.scaled(x).equal(model(x) * 2)


def test_modules_compile_wrapped_or_in_place(any_size):
    model, x, calls = nn.Sequential(nn.Linear(2, 2), nn.Tanh()), torch.ones(2), []
    expected, wrapped = model(x), torch.compile(model)
    wrapped.register_forward_hook(lambda *args: calls.append(1))
    assert wrapped(x).equal(expected) and calls == [1]
    model.compile()
    twin, loaded = copy.deepcopy(torch.compile(model)), pickle.loads(pickle.dumps(model))
    nn.init.zeros_(model[0].weight)
    assert twin(x).equal(expected) and loaded(x).equal(expected) and not model(x).equal(expected)
    assert list(model.state_dict()) == ["0.weight", "0.bias"] and len(any_size) == 3


def test_a_shallow_copy_of_a_compiled_module_runs_as_itself():
    model = nn.LeakyReLU(0.5)
    model.compile()
    model.compile()
    twin = copy.copy(model)
    twin.negative_slope = 2.0
    assert [each(-torch.ones(())).item() for each in (model, twin)] == [-0.5, -2]


def test_the_wrapper_shares_the_modules_mode_and_attributes():
    model = nn.Sequential(nn.Dropout())
    wrapped = torch.compile(model)
    model.eval()
    assert not wrapped.training and not copy.deepcopy(wrapped).training
    wrapped.training = wrapped.extra = True
    assert model.training and model.extra and "extra" in dir(wrapped)
    del wrapped.extra
    assert not hasattr(model, "extra") and len(wrapped) == 1 and torch.compile(nn.ReLU())


def test_older_spellings(any_size):
    config = torch._dynamo.config
    with config.patch(suppress_errors=True), config.patch("cache_size_limit", 1):
        assert (config.suppress_errors, config.cache_size_limit) == (True, 1)
    assert (config.suppress_errors, config.cache_size_limit) == (False, 8)
    assert torch._dynamo.optimize("inductor")(torch.neg)(torch.ones(())) == -1 and any_size


def test_ways_to_stay_eager(any_size):
    x = torch.ones(2)
    torch.compile(torch.sin, backend="eager")(x)
    torch.compile(torch.sin, disable=True)(x)
    with torch.compiler.set_stance("force_eager"):
        decorated(x)
    torch.compiler.set_stance("force_eager")(decorated)(x)
    assert not any_size
    decorated(x)
    assert any_size and torch.compile(torch.compiler.is_compiling)() is False
    with pytest.raises(RuntimeError, match="no mode 'fast'"):
        torch.compile(torch.sin, mode="fast")
    with pytest.raises(RuntimeError, match="no backend 'tvm2'"):
        torch.compile(torch.sin, backend="tvm2")

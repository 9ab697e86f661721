"""jit.trace: what stays a run-time value, what warns, and what a traced module can do."""

import collections
import copy
import inspect
import io
import math
import warnings

import numpy
import pytest

import rushlight as torch
import rushlight.nn.functional as F
from rushlight import nn
from rushlight.jit import TracerWarning, TracingCheckError, trace
from rushlight.nn.utils import rnn
from rushlight.testing import assert_close
from tests.graph.test_ir import CONTROL_FLOW, function_of
from tests.programs import agrees

pytestmark = pytest.mark.filterwarnings("error::rushlight.jit.TracerWarning")


WEIGHT = torch.ones(1, requires_grad=True)


def reloaded(compiled):
    return torch.jit.load(io.BytesIO(compiled.save_to_buffer()))


def assigned(x):
    y = torch.zeros(x.size(0) + 1, *x.shape[1:])
    y[1:] = x
    y[x.size(0) - 1, 0] = x.size(2)
    y[y > 1] = x.size(3) / 8
    return y


def changes_a_new_tensor(x):
    total = torch.as_tensor([x.size(0), 2.0])
    total += x.sum()
    return total


SIZE_PROGRAMS = {
    "view": lambda x: x.view(x.size(0), -1),
    "shape arithmetic": lambda x: x.reshape(x.shape[0] * x.shape[1], x.shape[2] // 2, -1),
    "shape slices": lambda x: x.reshape(x.shape[:-2] + (-1,)).reshape(*x.shape),
    "Size": lambda x: x.view(torch.Size([x.shape[:2].numel(), -1])),
    "numel": lambda x: x.sum() / x.numel(),
    "scale": lambda x: x * x.size(-1) ** -0.5 + 2 / x.size(0),
    "a float on the left": lambda x: (
        x * (0.5 * x.size(0) + 1.0 / x.size(2))
        + (1.5 ** x.size(0) - 7.5 % x.size(3))
        + (0.5 - x.size(0)) * (0.5 + x.size(2))
        + sum(divmod(20.5, x.size(3)))
    ),
    "a NumPy scalar on the left": lambda x: x * (numpy.float64(0.5) * x.size(0)),
    "padded sequences": lambda x: rnn.pad_sequence([x[:, 0, 0, 0], x[0, :, 0, 0]]),
    "floor": lambda x: x[..., : math.ceil(x.size(3) * 0.7), : round(x.size(3) / 3)],
    "constructors": lambda x: (
        torch.arange(x.size(0)) + torch.ones(x.size(0)) + x.new_full((1,), x.size(2))
    ),
    "index": lambda x: x[x.size(0) - 1, :, x.size(2) // 2 :, :: x.size(0)],
    "index by a tensor": lambda x: x[x[:, 0, 0, 0].argmax(), :, : (x[0, 0, :, 0] > 0).sum()],
    "tensor as a number": lambda x: x.clamp(max=x.mean()).narrow(2, 0, x[0, 0, :, 0].argmax()),
    "assignment": assigned,
    "tensor of sizes": changes_a_new_tensor,
    "split": lambda x: x.split([1, x.size(2) - 1], 2)[1],
    "expand": lambda x: x[:, :1].expand(-1, x.size(0), -1, -1),
    "one size for two": lambda x: F.avg_pool2d(x, x.size(2) // 2),
    "pool to a point": lambda x: F.max_pool2d(x, x.shape[2:]),
    "adaptive pool": lambda x: F.adaptive_avg_pool2d(x, (None, 2)),
    "interpolate by a factor": lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
    "interpolate again": lambda x: F.interpolate(x, scale_factor=0.7, recompute_scale_factor=True),
    "interpolate to a size": lambda x: F.interpolate(x[..., :2], size=x.shape[2:]),
    "pad": lambda x: F.pad(x, (0, -x.size(3) % 4, 1, x.size(0)), mode="replicate"),
    "layer norm": lambda x: F.layer_norm(x, x.shape[2:]),
    "normalize": lambda x: F.normalize(F.local_response_norm(x, 2)),
    "unpool": lambda x: F.max_unpool2d(*F.max_pool2d(x[..., :4], 2, return_indices=True), 2),
    "size as a tensor": lambda x: x * (x.size(0).float() if torch.jit.is_tracing() else x.size(0)),
    "stride": lambda x: x.as_strided((x.size(0),), (x.stride(0),)),
}


@pytest.mark.parametrize("name", SIZE_PROGRAMS)
def test_sizes_stay_run_time_values(name):
    program = SIZE_PROGRAMS[name]
    torch.manual_seed(0)
    traced = trace(program, torch.randn(2, 3, 4, 6), check_inputs=[torch.randn(3, 3, 6, 5)])
    x = torch.randn(5, 3, 8, 7)
    assert_close(traced(x), program(x))
    assert_close(reloaded(traced)(x), program(x))


LAYERS = {
    "attention": (
        lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        (2, 3, 8),
        (4, 5, 8),
    ),
    "lstm": (lambda: nn.LSTM(8, 4, 2, bidirectional=True), (3, 2, 8), (5, 4, 8)),
    "gru cell": (lambda: nn.GRUCell(8, 4), (3, 8), (5, 8)),
    "same padding": (
        lambda: nn.Conv2d(2, 3, 4, padding="same", padding_mode="reflect"),
        (1, 2, 5, 5),
        (3, 2, 6, 8),
    ),
    "transposed": (lambda: nn.ConvTranspose1d(2, 3, 3, 2), (1, 2, 5), (3, 2, 6)),
    "norms": (
        lambda: nn.Sequential(
            nn.InstanceNorm1d(4), nn.GroupNorm(2, 4), nn.BatchNorm1d(4), nn.PReLU(4)
        ),
        (2, 4, 3),
        (3, 4, 5),
    ),
    "shapes": (
        lambda: nn.Sequential(
            nn.PixelShuffle(2), nn.Upsample(scale_factor=2), nn.Unfold(2), nn.Flatten()
        ),
        (1, 4, 2, 2),
        (2, 4, 3, 5),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_run_at_other_sizes(name):
    make, first, second = LAYERS[name]
    layer, x = make().eval(), torch.randn(second)
    assert_close(reloaded(trace(layer, torch.randn(first)))(x), layer(x))


@pytest.mark.parametrize(
    "program, words",
    [
        (lambda x: x * x.sum().item(), "a tensor to a number"),
        (lambda x: x * float(x[0]), "a tensor to a number"),
        (lambda x: x if x.sum() > 0 else -x, "a tensor to a bool"),
        (lambda x: x * x.tolist()[0], "a tensor to a list"),
        (lambda x: x * x.numpy()[0], "NumPy"),
        (lambda x: x * len(x), "its length"),
        (lambda x: sum(row for row in x), "Iterating"),
        (lambda x: x if x.size(0) > 1 else -x, "a size to a bool"),
        (lambda x: x * int(x.size(0) / 2), "a size to a plain int"),
        (lambda x: x * math.sqrt(x.size(0)), "a size to a plain float"),
        (lambda x: x + torch.tensor([1.0]), "torch.tensor is a constant"),
        (lambda x: x + torch.as_tensor(2), "torch.as_tensor is a constant"),
        (lambda x: x + torch.asarray([2]), "torch.asarray is a constant"),
        (lambda x: x + torch.frombuffer(bytearray(4), dtype=torch.int32), "torch.frombuffer"),
        (lambda x: x if 1.5 < x.size(0) else -x, "a size to a bool"),  # noqa: SIM300
        (lambda x: torch.cat([x] * x.size(0)), "a size to a number of repeats"),
        (lambda x: setattr(x, "data", x * 1) or x, "assignment to `.data`"),
        (lambda x: [x], "returned list"),
    ],
)
def test_a_warning_points_to_where_data_becomes_a_constant(program, words):
    with pytest.warns(TracerWarning, match=words) as caught:
        trace(program, torch.ones(3))
    assert {warning.filename for warning in caught} == {__file__}


def test_packed_sequences_run_at_other_lengths_and_batch_sizes():
    def program(x, lengths):
        packed, state = layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return rnn.pad_packed_sequence(packed), state

    layer = nn.LSTM(3, 4, bidirectional=True).requires_grad_(False)
    with pytest.warns(TracerWarning, match="to a bool"):  # The lengths are checked only now.
        traced = reloaded(trace(program, (torch.randn(5, 2, 3), torch.tensor([3, 4]))))
    for lengths in [7, 2, 4], [2]:
        inputs = torch.randn(7, len(lengths), 3), torch.tensor(lengths)
        assert_close(traced(*inputs), program(*inputs))


def test_a_new_tensor_is_new_in_each_run():
    def program(x):
        return torch.tensor([1.0]).add_(x)

    with pytest.warns(TracerWarning):
        traced = trace(program, torch.ones(1))
    assert [traced(torch.ones(1)).item() for _ in range(3)] == [2, 2, 2]


def test_checking_finds_a_graph_that_depends_on_the_example():
    def program(x):
        return sum(x[i] for i in range(x.size(0)))

    with pytest.raises(TracingCheckError, match=r"\+ .*aten::select"):
        trace(program, torch.ones(2), check_inputs=[torch.ones(3)])


def test_checking_finds_a_result_that_differs():
    numbers = iter(range(9))
    with pytest.warns(TracerWarning) as caught:
        trace(lambda x: x + torch.tensor([next(numbers)]), torch.ones(1))
    assert any("Output 1 of the trace differs" in str(warning.message) for warning in caught)


def test_checking_leaves_statistics_and_accepts_randomness():
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout())
    traced = trace(model, torch.randn(50, 2))
    assert model[0].num_batches_tracked == 1
    assert not traced(torch.randn(50, 2)).equal(traced(torch.randn(50, 2)))
    assert model[0].num_batches_tracked == 3


Pair = collections.namedtuple("Pair", "first second")


@agrees
def test_containers_in_and_out(t):
    def program(pair, table, items):
        return Pair(pair[0] + table["a"], (items[0] * items[1],)), {"sum": pair[1] + pair[0]}

    def inputs(x):
        return (x, x + 1), {"a": x * 2}, [x * 3, x * 4]

    pair, table = t.jit.trace(program, inputs(t.ones(1)), strict=False)(*inputs(t.arange(3.0)))
    return tuple(pair), table


def test_keywords_and_one_tensor_given_twice():
    x = torch.ones(1)
    traced = trace(lambda a, b: a - b * 2, example_kwarg_inputs={"b": x, "a": x})
    assert [argument.name for argument in traced.schema.arguments] == ["a", "b"]
    assert traced(x * 5, b=x).item() == traced(b=x, a=x * 5).item() == 3


@pytest.mark.parametrize(
    "mistake, words",
    [
        (lambda: trace(lambda x, n: x, (torch.ones(1), 2)), "holds a int"),
        (lambda: trace(lambda x: None, torch.ones(1)), "returned a NoneType"),
        (lambda: trace(lambda x: {"a": x}, torch.ones(1)), "strict=False"),
        (lambda: trace(lambda x: x * WEIGHT, torch.ones(1)), "requires grad"),
        (lambda: trace(torch.neg, torch.ones(1))(), "is missing the argument"),
        (
            lambda: trace(lambda x: -x, torch.ones(1))("a"),
            "argument 'x', expected Tensor, but got a str",
        ),
        (lambda: trace(lambda x: -x, torch.ones(1))(y=1), "has no argument 'y'"),
    ],
)
def test_mistakes(mistake, words):
    with pytest.raises(RuntimeError, match=words):
        mistake()
    assert not torch.jit.is_tracing()


def test_an_error_in_a_graph_names_the_users_line():
    def program(x, y):
        return x @ y

    traced = trace(program, (torch.ones(2, 3), torch.ones(3, 2)))
    line = inspect.getsourcelines(program)[1] + 1
    for compiled in traced, reloaded(traced):
        with pytest.raises(
            RuntimeError, match=rf'(?s)matmul.*test_trace.py", line {line}\n +return x @ y'
        ):
            compiled(torch.ones(2, 3), torch.ones(2, 3))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.Tanh())
        self.head = nn.Linear(4, 2)
        self.register_buffer("shift", torch.ones(2))

    def forward(self, features):
        return self.head(self.body(features)) + self.shift

    def embed(self, features):
        return self.body(features)


def test_a_traced_module_shares_and_trains_its_parameters():
    net, x = Net(), torch.randn(5, 3)
    twin, traced = copy.deepcopy(net), trace(net, x[:1])
    assert list(traced.state_dict()) == list(net.state_dict())
    assert traced.head.weight is net.head.weight
    for model in traced, twin:
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            model(x).square().sum().backward()
            optimizer.step()
    assert_close(net.state_dict(), twin.state_dict())


def test_a_traced_module_is_a_module():
    net, x = Net(), torch.randn(5, 3)
    traced = torch.jit.trace_module(net, {"forward": x, "embed": x})
    assert isinstance(traced, torch.jit.ScriptModule) and traced.original_name == "Net"
    assert_close(
        (traced.embed(x), traced.body(x), traced.body[0](x)),
        (net.body(x), net.body(x), net.body[0](x)),
    )
    assert [node.scopeName() for node in traced.graph.findAllNodes("aten::linear")] == [
        "body.0",
        "head",
    ]
    assert not traced.eval().body.training and net.training
    own = copy.deepcopy(traced).double()
    own.shift = torch.zeros(2, dtype=torch.float64)
    assert_close(own(x.double()).float() + 1, traced(x))
    own.load_state_dict(net.state_dict())
    assert_close(own(x.double()).float(), net(x))
    with pytest.raises(RuntimeError, match="cannot set the attribute 'shift'"):
        own.shift = "none"
    with pytest.raises(RuntimeError, match="jit.save"):
        torch.save(own, io.BytesIO())


def test_hooks_are_traced():
    net = Net()
    net.head.register_forward_hook(lambda module, args, output: output * 2)
    net.register_forward_pre_hook(lambda module, args: args[0] + 1)
    x = torch.randn(5, 3)
    assert_close(trace(net, x[:2])(x), net(x))


def test_compiled_code_keeps_its_control_flow_inside_a_trace():
    repeated = function_of(CONTROL_FLOW)
    inner = trace(Net(), torch.ones(1, 3))
    outer = nn.Sequential(inner, nn.ReLU())
    outer.register_forward_hook(lambda module, args, y: repeated(y, y.size(0)))
    x = torch.randn(5, 3)
    assert_close(reloaded(trace(outer, x[:1]))(x), outer(x))


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -ctx.factor * grad, None


def test_a_custom_function_keeps_its_backward_and_cannot_be_saved():
    x = torch.ones(2, requires_grad=True)
    traced = trace(lambda x: Reversal.apply(x * 2, 3), x)
    assert torch.autograd.grad(traced(x).sum(), x)[0].tolist() == [-6, -6]
    with pytest.raises(RuntimeError, match="Python function Reversal"):
        reloaded(traced)


def test_a_stretch_without_gradients_stays_so():
    def program(x):
        with torch.no_grad():
            scale = x.abs()
        return x * scale

    x = torch.full((1,), 3.0, requires_grad=True)
    assert torch.autograd.grad(trace(program, torch.ones(1))(x), x)[0].item() == 3


def test_autocast_applies_to_a_graph_as_to_eager_code():
    net, x = Net(), torch.randn(5, 3)
    traced = trace(net, x)
    with torch.autocast("cpu"):
        assert_close(traced.body(x), net.body(x))
        assert traced.body(x).dtype == torch.bfloat16


def test_transforms_see_through_a_graph():
    net, x = Net(), torch.randn(5, 3)
    traced = trace(net, x[0])
    assert_close(torch.vmap(torch.func.jacrev(traced))(x), torch.vmap(torch.func.jacrev(net))(x))


def test_a_size_that_outlives_its_trace_is_a_plain_number():
    kept = []

    def program(x):
        kept.append(x.size(0))
        return x * kept[0]

    assert torch._C._get_tracing_state() is None
    trace(program, torch.ones(2), check_trace=False)
    assert type(kept[0] + 1) is int and type(copy.deepcopy(kept[0])) is int
    with warnings.catch_warnings(action="error"):
        assert trace(program, torch.ones(3))(torch.ones(1)).item() == 2

"""Fused kernels give the values, dtypes and strides of the operators that they replace."""

import gc
import random
import threading

import numpy
import pytest

import rushlight as torch
from rushlight import _C
from rushlight.nn import functional as F


def rms_gelu(x, gain):
    x = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * gain
    return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def layer_norm(x, gain):
    centered = x - x.mean(-1, keepdim=True)
    return centered / (x.var(-1, unbiased=False, keepdim=True) + 1e-5).sqrt() * gain


def softmax(x, gain):
    powers = (x * gain - (x * gain).max(-1, keepdim=True)[0]).exp()
    return powers / powers.sum(-1, keepdim=True)


def log_sum_exp(x, gain):
    return ((x + gain).exp().sum(-1).log() * 2).clamp(max=9.0)


def mixed_precision(x, gain):
    return (F.gelu(x.to(torch.float64)) * 2).type_as(gain) * (1 - gain)


CHAINS = [rms_gelu, layer_norm, softmax, log_sum_exp, mixed_precision]


def code_of(function, *inputs):
    return _C._jit_fuser_get_fused_kernel_code(torch.jit.trace(function, inputs).graph, inputs)


def assert_identical(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.stride() == expected.stride()
    wide = torch.complex128 if expected.is_complex() else torch.float64
    numpy.testing.assert_array_equal(actual.to(wide).numpy(), expected.to(wide).numpy())


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_chain_is_one_kernel_at_any_size(chain, dtype):
    example = torch.randn(3, 40, dtype=dtype), torch.rand(40, dtype=dtype)
    assert code_of(chain, *example).count("kernel") == 1
    traced = torch.jit.trace(chain, example)
    for shape in [
        (3, 40),
        (700, 3),
        (5, 1500),
        (2, 3, 77),
        (1, 9),
        (9,),
        (300, 1100),
        (0, 4),
        (4, 1),
    ]:
        inputs = torch.randn(shape, dtype=dtype), torch.rand(shape[-1], dtype=dtype)
        assert_identical(traced(*inputs), chain(*inputs))


def test_rows_too_long_for_a_tile_are_reduced_apart():
    inputs = torch.randn(2, 40000), torch.rand(40000)
    assert "mean" not in code_of(rms_gelu, *inputs)
    traced = torch.jit.trace(rms_gelu, (torch.randn(2, 9), torch.rand(9)))
    assert_identical(traced(*inputs), rms_gelu(*inputs))


def test_the_listing_shows_each_instruction():
    code = code_of(lambda x, y: (x * 2 + y).sum(-1), torch.ones(3, 4), torch.ones(4).double())
    assert code.splitlines() == [
        "kernel over rows:",
        "  in0 : torch.float32",
        "  in1 : torch.float64",
        "  r0 : torch.float32 = mul(in0, 2)",
        "  r1 : torch.float64 = add(r0, in1, 1)",
        "  r2 : torch.float64 per row = sum(r1) -> out0",
    ]
    with pytest.raises(RuntimeError, match="nothing in the graph is fused"):
        code_of(torch.mm, torch.ones(2, 2), torch.ones(2, 2))


def test_small_operands_are_computed_once():
    def normalize(x, variance):
        return (x * (variance + 1e-5).rsqrt()).relu()

    code = code_of(normalize, torch.randn(2, 3, 8, 8), torch.rand(3, 1, 1))
    assert [kernel.count("=") for kernel in code.split("kernel")[1:]] == [2, 2]


UNARY = [torch.tanh, torch.abs, torch.square, torch.sigmoid, torch.relu, torch.isnan, torch.neg]
UNARY += [lambda x: x * 3, lambda x: 0.1 - x, lambda x: x > 0.5, lambda x: x.clamp(min=-1)]
UNARY += [lambda x: x.to(torch.float16), lambda x: 2 / x, lambda x: x.std(-1, keepdim=True)]
UNARY += [lambda x: x.sum(-1), lambda x: x.amax(-1, keepdim=True), lambda x: x.mean(-1, True)]
BINARY = [torch.add, torch.mul, torch.div, torch.maximum, torch.lt, torch.remainder]
BINARY += [lambda a, b: a.sub(b, alpha=3), lambda a, b: torch.where(a > 0, a, b)]
DTYPES = [torch.float32] * 6 + [torch.float64, torch.bfloat16, torch.int32, torch.bool]


def random_tensor(rng, shape):
    shape = [size if rng.random() < 0.8 else 1 for size in shape[rng.choice([0, 0, 0, 1, 2, 3]) :]]
    order = list(range(len(shape)))
    if rng.random() < 0.25:
        rng.shuffle(order)
    step = rng.choice([1, 1, 1, 2])
    stored = (torch.randn([shape[d] * step for d in order]) * 3).to(rng.choice(DTYPES))
    stored = stored[(slice(None, None, step),) * len(shape)]
    return stored.permute([order.index(d) for d in range(len(shape))])


def random_chain(rng, inputs):
    """A function of three tensors, made of the steps that accept these inputs."""
    values, steps = list(inputs), []
    while len(steps) < 9:
        function, arity = rng.choice([(f, 1) for f in UNARY] + [(f, 2) for f in BINARY] * 2)
        operands = [max(rng.randrange(len(values)) for _ in range(2)) for _ in range(arity)]
        try:
            values.append(function(*(values[at] for at in operands)))
            steps.append((function, operands))
        except (RuntimeError, NotImplementedError):
            pass
    kept = rng.sample(range(3, 11), 2)

    def chain(*values):
        for function, operands in steps:
            values += (function(*(values[at] for at in operands)),)
        return (*(values[at] for at in kept), values[-1])

    return chain


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("seed", range(12))
def test_random_chains_on_random_layouts(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    for _ in range(25):
        shape = [rng.choice([2, 5, 5, 37]), rng.choice([3, 5, 70]), rng.choice([2, 5, 5, 33, 1100])]
        inputs = [random_tensor(rng, shape) for _ in range(3)]
        chain = random_chain(rng, inputs)
        traced = torch.jit.trace(chain, inputs, check_trace=False)
        for actual, expected in zip(traced(*inputs), chain(*inputs), strict=True):
            assert_identical(actual, expected)


def test_one_trace_serves_other_dtypes_ranks_and_patterns():
    def chain(a, b):
        return (a * b + a).abs()

    traced, rng = torch.jit.trace(chain, (torch.ones(2), torch.ones(2))), random.Random(0)
    before = _C._jit_debug_fuser_num_cached_kernel_specs()
    for _ in range(200):
        a, b = random_tensor(rng, [4, 6, 40]), random_tensor(rng, [4, 6, 40])
        if a.dtype != torch.bool:
            assert_identical(traced(a, b), chain(a, b))
    assert 1 < _C._jit_debug_fuser_num_cached_kernel_specs() - before <= 32


def test_sizes_are_not_specialised_and_the_cache_dies_with_the_graph():
    gc.collect()
    before = _C._jit_debug_fuser_num_cached_kernel_specs()
    traced = torch.jit.trace(rms_gelu, (torch.randn(2, 64), torch.rand(64)), check_trace=False)
    for batch in range(2, 52):
        traced(torch.randn(batch, 64), torch.rand(64))
    assert _C._jit_debug_fuser_num_cached_kernel_specs() == before + 1
    del traced
    gc.collect()
    assert _C._jit_debug_fuser_num_cached_kernel_specs() == before


WRITES_BETWEEN = """graph(%x : Tensor, %k : Scalar):
  %one : int = prim::Constant[value=1]()
  %a : Tensor = aten::mul(%x, %x)
  %b : Tensor = aten::pow(%a, %k)
  %c : Tensor = aten::add_(%x, %x, %one)
  %d : Tensor = aten::mul(%b, %x)
  %e : Tensor = aten::neg(%d)
  return (%e)
"""


def test_the_pass_groups_nodes_but_not_across_a_write():
    graph = _C.parse_ir(WRITES_BETWEEN)
    _C._jit_pass_fuse(graph)
    kinds = [node.kind() for node in graph.nodes() if node.kind() != "prim::Constant"]
    assert kinds == ["prim::FusionGroup", "aten::add_", "prim::FusionGroup"]
    function = _C.ScriptFunction("f", graph, [])
    assert function(torch.tensor([1, 2]), 2).tolist() == [-2, -64]
    assert function(torch.tensor([1, 2]), 1).tolist() == [-2, -16]
    assert function(torch.tensor([1, 2]), 0.5).tolist() == [-2.0, -8.0]
    with pytest.raises(RuntimeError, match="negative power -1"):
        function(torch.tensor([1, 2]), -1)


def test_the_switch_turns_the_pass_off():
    graph = _C.parse_ir(WRITES_BETWEEN)
    _C._jit_override_can_fuse_on_cpu(False)
    try:
        _C._jit_pass_fuse(graph)
        assert not _C._jit_can_fuse_on_cpu() and "FusionGroup" not in str(graph)
    finally:
        _C._jit_override_can_fuse_on_cpu(True)


def test_errors_name_their_operator():
    traced = torch.jit.trace(lambda a, b: (a + 1) // b * 2, (torch.ones(4).int(),) * 2)
    with pytest.raises(RuntimeError, match="floor_divide.*ZeroDivision"):
        traced(torch.ones(4).int(), torch.zeros(4).int())
    with pytest.raises(RuntimeError, match=r"floor_divide.*\(4,?\).*\(3,?\)"):
        traced(torch.ones(4), torch.ones(3))


def test_gradients_flow_through_a_group():
    x, gain = torch.randn(5, 8, requires_grad=True), torch.rand(8, requires_grad=True)
    traced = torch.jit.trace(rms_gelu, (x, gain))
    ours, plain = (torch.autograd.grad(f(x, gain).sum(), (x, gain)) for f in (traced, rms_gelu))
    torch.testing.assert_close(ours, plain)


def test_threads_share_a_group():
    traced, failures = torch.jit.trace(softmax, (torch.randn(4, 8), torch.rand(8))), []

    def work(width):
        for rows in range(1, 60):
            inputs = torch.randn(rows, width), torch.rand(width)
            failures.extend([rows] * (not traced(*inputs).equal(softmax(*inputs))))

    threads = [threading.Thread(target=work, args=(width,)) for width in (1, 7, 30, 2000)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures

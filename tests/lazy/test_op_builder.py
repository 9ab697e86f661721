"""Computations that are built op by op, on the native back end and on the plugin."""

import pytest
import torch

import rushlight
from rushlight.xla import _XLAC
from rushlight.xla.core import xla_builder as xb
from rushlight.xla.core import xla_op_registry
from rushlight.xla.core.xla_builder import Op
from rushlight.xla.debug import metrics
from tests.programs import assert_same, leaf

F32 = xb.mkshape("f32", [])
S64 = xb.mkshape("s64", [])


def grid(t, *shape):
    return leaf(t, *shape, dtype=t.float32).detach()


def holds(built, expected, *make_inputs):
    """`built` works on Ops, and `expected` on PyTorch's tensors."""
    inputs = [make(rushlight).to("xla") for make in make_inputs]
    results = xla_op_registry.register("case", built)(*inputs)
    results = results if isinstance(results, list) else [results]
    wanted = expected(*(make(torch) for make in make_inputs))
    assert_same(
        [x.cpu() for x in results], [*wanted] if isinstance(wanted, tuple | list) else [wanted]
    )


def matrix(t):
    return grid(t, 3, 4)


def integers(t):
    return t.tensor([[-7, 9, 2, 5], [3, -4, 6, 1]])


def test_the_private_names_build_one_node(back_end):
    builder = _XLAC._xla_op_create_builder("mine")
    x = rushlight.tensor([[1.0, 2.0]], device="xla")
    shape = _XLAC._xla_op_tensor_shape(x, "")
    assert shape == {"type": "f32", "sizes": [1, 2]}
    second, first = (_XLAC._xla_op_param(builder, number, shape) for number in (1, 0))
    root = _XLAC._xla_op_create(builder, "Sub", [first, second], {})
    computation = _XLAC._xla_op_build("difference", root)
    assert isinstance(builder, _XLAC.XlaBuilder) and _XLAC._xla_op_builder(root) is builder
    assert isinstance(root, _XLAC.XlaOp) and _XLAC._xla_op_shape(root) == shape
    assert isinstance(computation, _XLAC.XlaComputation)
    assert "stablehlo.subtract" in _XLAC._xla_computation_text(computation)
    (result,) = _XLAC._xla_user_computation("xla::difference", [x * 5, x], computation)
    assert _XLAC._get_xla_tensors_text([result]).count("xla::difference") == 1
    assert "stablehlo.subtract" in _XLAC._get_xla_tensors_hlo([result])
    assert (result + 1).tolist() == [[5.0, 9.0]]
    with pytest.raises(RuntimeError, match=r"input 1 .* tensor<1x2xf32>, but is tensor<2x1xf32>"):
        _XLAC._xla_user_computation("xla::difference", [x, x.T], computation)


def test_elementwise_functions(back_end):
    names = "abs sign floor ceil exp expm1 log1p sin cos tan asin acos atan sinh cosh tanh".split()
    names += "asinh atanh erf erfc erfinv".split()

    def everything(x):
        x, above_one = x * 0.9, x + 3
        rest = [getattr(above_one, name)() for name in ("log", "sqrt", "rsqrt", "acosh")]
        return [*(getattr(x, name)() for name in names), *rest, x.atan2(above_one), -x]

    holds(everything, everything, matrix)


def test_operators(back_end):
    def shared(x):
        y = x * x
        compared = [x < y, x <= 2, x > y, x >= 2, x == 2, x != y]
        return [x + y, 1 - x, x & y, x | y, x ^ y, ~x, x << 2, x >> 1, x**2, *compared]

    holds(shared, shared, integers)
    holds(
        lambda x: [x / 2, x % 4, x.max(0), x.min(1), x.clamp(-1, 2), (x > 2).select(x, 0)],
        lambda x: [
            x.div(2, rounding_mode="trunc"),
            x.fmod(4),
            *(x.clamp(*bounds) for bounds in [(0, None), (None, 1), (-1, 2)]),
            x * (x > 2),
        ],
        integers,
    )


def test_constants_and_conversions(back_end):
    def built(x):
        builder = x.builder()
        row = Op.constant(builder, rushlight.tensor([1.0, 2.0, 3.0]))
        z = xb.mkop("Complex", [x, x * 2]).conj()
        return [
            xb.mkop("Add", [x, row], broadcast_dimensions=[0]),
            Op.iota(builder, xb.mkshape("s32", [2, 3]), 1),
            (x * 3).cast("s16"),
            x.bitcast("s32"),
            z.imag(),
            x.ones_like(),
            x.get_dimension_size(1),
        ]

    def expected(x):
        return [
            x + torch.tensor([[1.0], [2.0], [3.0]]),
            torch.arange(3).int().expand(2, 3),
            (x * 3).short(),
            x.view(torch.int32),
            x * -2,
            torch.ones(3, 4),
            torch.tensor(4).int(),
        ]

    holds(built, expected, matrix)


def test_rearranging(back_end):
    def built(x):
        return [
            x.broadcast([2]),
            x.broadcast_in_dim([4, 2, 3], [2, 0]),
            x.reshape([2, 6], dimensions=[1, 0]),
            x.transpose([1, 0]),
            x.rev([1]),
            x.slice([1, 0], [3, 4], [1, 2]),
            x.dynamic_slice([9, 1], [2, 2]),
            x.dynamic_update_slice(x.slice_in_dim(0, 1, 0), [2, 0]),
            Op.concat_in_dim([x, x], 1),
            x.pad(7, [(1, 0, 0), (-1, 2, 1)]),
        ]

    def expected(x):
        padded = torch.full((4, 9), 7.0)
        padded[1:, :7:2] = x
        return [
            x.expand(2, 3, 4),
            x.T[:, None].expand(4, 2, 3),
            x.T.reshape(2, 6),
            x.T,
            x.flip(1),
            x[1:, ::2],
            x[1:, 1:3],
            x[[0, 1, 0]],
            torch.cat([x, x], 1),
            padded[:, 1:],
        ]

    holds(built, expected, matrix)


def test_products(back_end):
    holds(lambda a, b: a @ b, torch.mm, matrix, lambda t: grid(t, 4, 5))
    holds(lambda a, b: a @ b, torch.mv, matrix, lambda t: grid(t, 4))
    conv, pad = torch.nn.functional.conv2d, torch.nn.functional.pad
    holds(
        lambda x, w: [x.conv(w, [1, 2], 2), x.conv(w, [2, 1], 2, padding="same")],
        lambda x, w: [
            conv(x, w, stride=(1, 2), groups=2),
            conv(pad(x, (0, 1, 1, 1)), w, stride=(2, 1), groups=2),
        ],
        lambda t: grid(t, 2, 4, 5, 6),
        lambda t: grid(t, 6, 2, 3, 2),
    )


def test_reduce_map_and_sort(back_end):
    def keep_larger(a, i, b, j):
        return (a >= b).select(Op.tuple([a, i]), Op.tuple([b, j]))

    def by_detour(a, b):
        return (a.broadcast([2]) * b).reduce_all(0, add)

    add = xb.create_computation("add", Op.__add__, [F32, F32])
    argmax = xb.create_computation("argmax", keep_larger, [F32, S64] * 2)
    is_before = xb.create_computation("before", lambda a, b, *_: a > b, [F32, F32, S64, S64])

    def built(x):
        index = Op.iota(x.builder(), xb.mkshape("s64", [3, 37]), 1)
        starts = x.scalar_like(-9), index.scalar_like(0)
        return [
            x.reduce(0, add, [0]),
            xb.mkop("Reduce", [x, index, *starts], computation=argmax, dimensions=[1]),
            Op.map(
                [x, x], xb.create_computation("less", lambda a, b: a < b * b, [F32] * 2), [0, 1]
            ),
            Op.map([x, x], xb.create_computation("detour", by_detour, [F32] * 2), [0, 1]),
            Op.sort([(x * 2).floor(), index], is_before, 1, True),
        ]

    def expected(x):
        order = (x * 2).floor().sort(dim=1, descending=True, stable=True)
        return [x.sum(0), *x.max(1), x < x * x, 2 * x * x, *order]

    holds(built, expected, lambda t: grid(t, 3, 37))


def test_control_flow(back_end):
    def collatz(start):
        def step(n, steps):
            return (n % 2 == 0).mkconditional([n], lambda n: n / 2, lambda n: 3 * n + 1), steps + 1

        done = Op.mkwhile([start, start.zeros_like()], lambda n, _: n != 1, step)
        twice = xb.create_computation("twice", lambda n: (n, n + n), [S64])
        return Op.call(twice, [done.get_tuple_element(1)]).get_tuple_element(1)

    op = xla_op_registry.register("collatz", collatz)
    assert op(rushlight.tensor(27, device="xla")).item() == 222
    metrics.clear_all()
    assert op(rushlight.tensor(6, device="xla")).item() == 16
    assert not metrics.counter_value("UncachedCompile") and metrics.counter_value(
        "xla::_op_collatz"
    )


def test_keyword_arguments_choose_the_computation():
    op = xla_op_registry.register("scale", lambda x, *, by: 1 / (x * by))
    x = rushlight.ones(1, device="xla")
    assert [op(x, by=by).item() for by in (2, 4, 0.0, -0.0)] == [
        0.5,
        0.25,
        float("inf"),
        -float("inf"),
    ]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda x: x + x.cast("s32"), "Add: .* differ in type"),
        (lambda x: x + x.transpose([1, 0]), "Add: "),
        (lambda x: x & x, "And: it does not take operands of f32"),
        (lambda x: x.reshape([5]), "Reshape: cannot reshape tensor<3x4xf32>"),
        (lambda x: x.transpose([0, 0]), "Transpose: "),
        (lambda x: x.transpose([0]), "Transpose: "),
        (lambda x: x.slice([0, 0], [3, 5]), "Slice: cannot slice"),
        (lambda x: x.pad(0, [(0, -9, 0), (0, 0, 0)]), "Pad: "),
        (lambda x: x.broadcast_in_dim([3, 4], [1, 0]), "BroadcastInDim: cannot broadcast"),
        (lambda x: x @ x, "Dot: cannot multiply"),
        (lambda x: x.conv(x, []), "Conv: cannot convolve"),
        (lambda x: x.dynamic_slice([0], [1, 1]), "DynamicSlice: expected a start"),
        (lambda x: x.cast("u32"), "no type 'u32'"),
        (lambda x: x.get_tuple_element(0), "not a tuple"),
        (lambda x: Op.mkwhile([x], lambda x: x, lambda x: x), "While: .* must be tensor<i1>"),
        (lambda x: x.reduce(0, xb.create_computation("one", abs, [F32]), [0]), "takes 1 inputs"),
        (lambda x: x + xb.mkparam(xb.create_builder("other"), 0, F32), "another builder"),
        (lambda x: xb.mkparam(x.builder(), 2, F32), r"parameters \[0, 2\], but not 1"),
        (lambda x: xb.mkop("Frobnicate", [x]), "no operation 'Frobnicate'"),
        (lambda x: x if x else x, "has no value"),
    ],
)
def test_mistakes_raise_while_building(mistake, words):
    with pytest.raises((RuntimeError, ValueError, TypeError, IndexError), match=words):
        xb.create_computation("bad", mistake, [xb.mkshape("f32", [3, 4])])


def proto(*fields):
    def varint(n):
        return bytes([n]) if n < 128 else bytes([n % 128 + 128]) + varint(n // 128)

    return b"".join(
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + varint(len(value)) + value
        for number, value in fields
    )


def negating_hlo_module():
    shape = proto((2, 11), (3, b"\x02"), (5, proto((1, b"\x00"))), (6, b"\x00"))
    signature = proto((1, shape), (2, shape), (3, b"x"))
    parameter = proto((1, b"x"), (2, b"parameter"), (3, shape), (35, 1))
    negate = proto((1, b"y"), (2, b"negate"), (3, shape), (35, 2), (36, b"\x01"))
    main = proto((1, b"main"), (2, parameter), (2, negate), (4, signature), (5, 3), (6, 2))
    return proto((1, b"negating"), (2, b"main"), (3, main), (4, signature), (6, 3))


NEGATING_TEXT = b"""
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = stablehlo.negate %x : tensor<2xf32>
  return %y : tensor<2xf32>
}"""


@pytest.mark.parametrize("code", [negating_hlo_module(), NEGATING_TEXT], ids=["hlo", "stablehlo"])
def test_a_serialized_module_runs_on_the_plugin(has_plugin, back_end, code):
    computation = _XLAC._xla_op_computation_from_module_proto("negating", code)
    assert "tensor<2xf32>" in _XLAC._xla_computation_text(computation)
    x = rushlight.tensor([1.0, -2.0], device="xla")
    assert (_XLAC._xla_user_computation("negating", [x * 2], computation)[0] + 1).tolist() == [
        -1,
        5,
    ]
    with pytest.raises(RuntimeError, match="must be tensor<2xf32>, but is tensor<2xi32>"):
        _XLAC._xla_user_computation("negating", [x.int()], computation)
    with pytest.raises(RuntimeError, match="could not compile"):
        _XLAC._xla_op_computation_from_module_proto("cut", code[:-9])


def greedy_suppression(boxes, scores, least_score, most_overlap):
    def overlap(a, b):
        shared = (torch.minimum(a[2:], b[2:]) - torch.maximum(a[:2], b[:2])).clamp(min=0).prod()
        return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)

    kept = []
    for i in scores.argsort(descending=True).tolist():
        if scores[i] > least_score and all(
            overlap(boxes[i], boxes[k]) <= most_overlap for k in kept
        ):
            kept.append(i)
    return kept


@pytest.mark.parametrize(("count", "output_size"), [(40, 5), (40, 50), (0, 2)])
def test_nms(back_end, count, output_size):
    torch.manual_seed(0)
    corners, scores = torch.rand(count, 2), torch.rand(count)
    boxes = torch.cat([corners, corners + torch.rand(count, 2)], 1)
    kept = greedy_suppression(boxes, scores, 0.2, 0.3)[:output_size]
    given = boxes[:, [2, 1, 0, 3]], scores, torch.tensor(0.2), torch.tensor(0.3)
    metrics.clear_all()
    indices, valid = _XLAC._xla_nms(
        *(rushlight.tensor(x.numpy()).to("xla") for x in given), output_size
    )
    assert not metrics.executed_fallback_ops()
    assert (indices.dtype, indices.shape, valid.item()) == (
        rushlight.int32,
        (output_size,),
        len(kept),
    )
    assert indices.tolist()[: len(kept)] == kept

"""The Tensor class, its argument parser, promotion, and the core's awkward inputs."""

import copy
import gc
import itertools
import pickle
import weakref

import numpy
import pytest

import rushlight
from tests.ops.table import ALL
from tests.programs import agrees, leaf, refused, run_child


@agrees
def test_promotion_between_tensors_scalars_and_numbers(t):
    def operands():
        for name in ALL:
            yield from (t.ones(shape, dtype=getattr(t, name)) for shape in ((1,), ()))

    results = []
    for a, b in itertools.product(operands(), [*operands(), True, 2, 2.5, 1j]):
        # PyTorch has a dtype for float16 with complex, which Rushlight lacks.
        if (
            t.float16 not in (a.dtype, getattr(b, "dtype", None))
            or not t.result_type(a, b).is_complex
        ):
            results.append((t.result_type(a, b), (a * b).dtype))
    return results


@agrees
def test_operators_with_a_number_on_either_side(t):
    x, n = t.tensor([1.5, -2.0]), t.tensor([5, 3])
    floats = [eval(f"(x {o} 2, 2 {o} x)", {"x": x}) for o in "+ - * / // % ** < >= ==".split()]
    integers = [eval(f"(n {o} 2, 2 {o} n)", {"n": n}) for o in "& | ^ << >> // % ** /".split()]
    return floats, integers, -x, +x, abs(x), ~n, x @ x, x == None, x != "a"  # noqa: E711


@agrees
def test_augmented_assignment_keeps_the_tensor(t):
    x = alias = t.tensor([5, 6])
    for symbol in "+ - * // % ** & | ^ << >>".split():
        exec(f"x {symbol}= 3", names := {"x": x})
        assert names["x"] is alias
    return x


@agrees
def test_numpy_operands(t):
    x, array = t.tensor([1.0, 2.0]), numpy.array([3, 4], "float32")
    return (
        x + numpy.float32(1),
        numpy.float64(2) * x,
        x + array,
        x.view(numpy.int64(2), 1),
        numpy.exp(x),
    )


@agrees
def test_argument_forms(t):
    x, two = t.arange(6.0).view(2, 3), t.tensor(2)
    return (
        x.view([3, -1]),
        x.view(size=(6,)),
        x.view(3, two),
        x.sum(axis=1, keepdims=True),
        t.sum(input=x, dim=[0]),
        t.add(x, other=x, alpha=two),
        x.where(x > 2, -x),
        x.var(False),
        x.to(float),
        x.to("cpu", t.int8),
        x.max(1).indices,
        t.zeros(two, 1, requires_grad=True).requires_grad,
    )


@agrees
def test_out_is_resized_and_returned(t):
    out, pair = t.empty(0), (t.empty(0), t.empty(0, dtype=t.int64))
    assert t.mul(t.ones(2, 1), t.arange(3), out=out) is out
    assert t.max(out, 1, out=pair).values is pair[0]
    return out, pair, t.zeros(2, out=t.ones(2, dtype=t.int8))


@agrees
def test_python_protocols(t):
    x = t.tensor([[1.5, 2.0], [3.0, 4.0]])
    one = x[0, 0]
    conversions = float(one), int(one), bool(one), complex(one), [7, 8][t.tensor(1)], f"{one:.2f}"
    return conversions, len(x), list(x), reversed(x), 3 in x, 5 in x, x.tolist(), {x: 1}[x]


@agrees
def test_sizes_devices_and_dtypes(t):
    size = t.ones(2, 3, 4).shape
    sizes = size, size[1:], size + (5,), size * 2, size[-1], size.numel(), size == (2, 3, 4)
    devices = t.device("cuda", 1), t.device("cpu") == t.ones(1).device, t.device("cuda:2").index
    limits = [
        (t.finfo(getattr(t, name)), t.finfo(getattr(t, name)).eps)
        for name in ("half", "bfloat16", "float", "double")
    ]
    return [*map(repr, sizes)], devices, limits, t.iinfo(t.int8).min, t.iinfo(t.uint8), t.long


@agrees
def test_legacy_types(t):
    x = t.LongTensor([1, 2])
    facts = x.type(), isinstance(x, t.LongTensor), isinstance(x, t.FloatTensor), t.typename(x)
    made = t.Tensor([1, 2]), x.type("torch.DoubleTensor"), x.new([3]), x.new_tensor([1.5])
    return facts, made, t.Tensor(2, 3).shape, t.Tensor().shape, x.new(4).shape


@agrees
def test_defaults_apply_in_their_scope(t):
    t.set_default_dtype(t.float64)
    try:
        with t.device("meta"):
            made = t.ones(2), t.tensor([1.5]), t.arange(3) / 2
    finally:
        t.set_default_dtype(t.float32)
    return [(x.dtype, x.device) for x in (*made, t.ones(1))]


@agrees
def test_copies_keep_sharing_gradients_and_attributes(t):
    base, x = t.arange(4.0), leaf(t, 2)
    x.grad, x.note = x.detach() * 2, [1]
    results = []
    for duplicate in (copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))):
        whole, part, y, *constants = duplicate(
            [base, base[1::2], x, t.int8, base.shape, base.device]
        )
        results.append((whole, part, y, y.requires_grad, y.note, constants))
    whole, part, y = copy.deepcopy([base, base[1::2], x])
    return results, whole.add_(1), part, y.grad, base


@agrees
def test_subclasses_propagate_and_intercept(t):
    calls = []

    class Logged(t.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            calls.append(func.__name__)
            return super().__torch_function__(func, types, args, kwargs)

    x = t.ones(2).as_subclass(Logged)
    results = x + 1, 2 - x, t.cat([t.ones(1), x]), x[0], x.max(0).values, x.float(), x.T
    return [type(result).__name__ for result in results], calls


def test_an_object_outlives_its_python_references_while_the_tensor_lives():
    class Marked(rushlight.Tensor):
        pass

    holder, grad = rushlight.ones(2), rushlight.ones(2).as_subclass(Marked)
    grad.itself = grad
    holder.grad = grad
    reference = weakref.ref(grad)
    del grad
    gc.collect()
    assert type(holder.grad) is Marked and holder.grad.itself is holder.grad
    del holder.grad.itself, holder
    assert reference() is None


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda t: t.ones(2, 3) + t.ones(4), r"add: .*\(2, 3\).*\(4,\)"),
        (lambda t: t.ones(2).sum(3), "sum: dimension 3"),
        (lambda t: t.ones(2)[2], "index 2"),
        (lambda t: t.ones(2)[0, 0], "too many"),
        (lambda t: t.ones(2)[1.5], "float"),
        (lambda t: t.ones(2)[::-1], "step"),
        (lambda t: t.ones(2).view(3), "invalid for input of size 2"),
        (lambda t: t.ones(2, dtype=t.int64).add_(0.5), "can't be cast"),
        (lambda t: t.ones(2).expand(2, 2).add_(1), "single memory location"),
        (lambda t: (x := t.ones(3))[1:].add_(x[:-1]), "single memory location"),
        (lambda t: t.ones(-1), "negative"),
        (lambda t: t.ones(2**40, 2**40), "overflow"),
        (lambda t: t.ones(2).as_strided((3,), (1,)), "storage"),
        (lambda t: t.ones(2).add("a"), "'other' must be Tensor, not str"),
        (lambda t: t.ones(2).neg(dim=0), "'dim'"),
        (lambda t: t.ones(2) + "a", "unsupported operand"),
        (lambda t: bool(t.ones(2)), "ambiguous"),
        (lambda t: t.ones(1, device="meta").item(), "meta"),
        (lambda t: t.ones(2, device="meta") + t.ones(2), "device"),
        (lambda t: t.device("gpu"), "'gpu'"),
        (lambda t: t.full((1,), 300, dtype=t.uint8), "overflow"),
    ],
)
def test_bad_input_is_named(mistake, words):
    refused(mistake, words)


def test_an_input_that_overlaps_the_output_is_read_first():
    a = rushlight.arange(1.0, 7).view(2, 3)
    a -= a[:, :1]
    assert a.tolist() == [[0, 1, 2], [0, 1, 2]]
    b = rushlight.arange(6.0).view(2, 3)
    b[:, 1:] = b[:, :-1]
    assert b.tolist() == [[0, 0, 1], [3, 3, 4]]


def test_what_cannot_be_allocated_raises():
    script = """
        rows = [[0] * 10**6] * 10**6
        for make, given in (torch.empty, 10**11), (torch.tensor, rows), (torch.empty, 2**50):
            try:
                make(given)
            except RuntimeError as error:
                print("cannot allocate" in str(error))
    """
    assert run_child(script).split() == ["True"] * 3


def test_a_forked_child_multiplies_with_threads():
    script = """
        import os
        torch.set_num_threads(3)
        a = torch.ones(400, 400)
        a @ a
        if os.fork() == 0:
            print((a @ a).mean().item(), len(os.listdir("/proc/self/task")), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_child(script) == "400.0 3"


def test_importing_loads_neither_numpy_nor_the_submodules():
    script = (
        "import sys; print([m for m in ('numpy', 'torch', 'rushlight.nn') if m in sys.modules])"
    )
    assert run_child(script) == "[]"

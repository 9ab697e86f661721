"""Custom operators from Python, and the one in C++ of docs/extending.md."""

import re
import subprocess
from pathlib import Path

import pytest

import rushlight
from rushlight import Tensor, library
from tests.deploy.programs import BUILD
from tests.programs import agrees, leaf, refused, run_child
from tests.test_python_dispatch import Boxed, recorder


def annotated(function, returns, **hints):
    function.__annotations__ = {**hints, "return": returns}
    return function


def scaled_sine(t, name="checks::scaled_sine"):
    def kernel(x, scale=2.0, *, shift=0):
        return t.from_numpy(x.detach().numpy().copy()).sin() * scale + shift

    op = t.library.custom_op(
        name, annotated(kernel, t.Tensor, x=t.Tensor, scale=float, shift=int), mutates_args=()
    )

    def setup_context(ctx, inputs, keyword_only_inputs, output):
        ctx.save_for_backward(inputs[0])
        ctx.scale = inputs[1]

    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0].cos() * ctx.scale, None

    op.register_autograd(backward, setup_context=setup_context)
    op.register_fake(lambda x, scale=2.0, *, shift=0: t.empty_like(x))
    return op


@agrees
def test_custom_op_with_derivatives_and_a_fake(t):
    op, x = scaled_sine(t), leaf(t, 3)
    y = op(x, shift=1) + t.ops.checks.scaled_sine(x, 3.0)
    (first,) = t.autograd.grad(y.sum(), x, create_graph=True)
    shape = op(t.empty(4, 5, device="meta")).shape
    schema = str(t.ops.checks.scaled_sine.default._schema).replace("2.0", "2.")
    return y, first, t.autograd.grad(first.sum(), x), tuple(shape), schema, repr(op)


def test_modes_and_subclasses_see_a_custom_op_once():
    op, x = scaled_sine(rushlight), leaf(rushlight, 3)
    with recorder() as mode:
        y = op(x)
    assert mode.names == ["checks.scaled_sine.default"]
    box = Boxed(x)
    (y.sum() + op(box).sum()).backward()
    assert rushlight.allclose(x.grad, 2 * x.cos())
    assert rushlight.equal(box.grad.inner, x.grad)


def test_transforms_see_a_custom_op():
    op, x, func = scaled_sine(rushlight), leaf(rushlight, 4, 3).detach(), rushlight.func
    per_sample = func.vmap(func.grad(lambda row: op(row).sum()))
    assert rushlight.allclose(per_sample(x), 2 * x.cos())
    batches = []

    @op.register_vmap
    def whole_batch(info, in_dims, x, scale, *, shift):
        batches.append(info.batch_size)
        return op(x, scale, shift=shift), in_dims[0]

    assert rushlight.allclose(func.vmap(op, in_dims=1)(x), 2 * x.sin().t())
    assert batches == [3]
    assert rushlight.allclose(per_sample(x), 2 * x.cos())


def test_vmap_loops_over_an_op_without_rules():
    @library.custom_op("checks::total", mutates_args=())
    def total(x: Tensor) -> Tensor:
        return x.new_tensor(sum(x.tolist()))

    x = leaf(rushlight, 4, 3)
    assert rushlight.allclose(rushlight.func.vmap(total)(x), x.sum(1))
    with pytest.raises(RuntimeError, match="checks::total"):
        total(x[0]).backward()
    with pytest.raises(NotImplementedError, match="register_fake"):
        total(x.to("meta"))


@agrees
def test_lists_of_tensors(t):
    def kernel(xs, weights):
        return [x * weight for x, weight in zip(xs, weights, strict=True)]

    hints = {"xs": list[t.Tensor], "weights": list[int]}
    op = t.library.custom_op(
        "checks::weigh", annotated(kernel, list[t.Tensor], **hints), mutates_args=()
    )
    op.register_autograd(
        lambda ctx, grads: (kernel(grads, ctx.weights), None),
        setup_context=lambda ctx, inputs, output: setattr(ctx, "weights", inputs[1]),
    )
    xs = [leaf(t, 2), leaf(t, 3)]
    ys = op(xs, [2, 5])
    return ys, t.autograd.grad(t.cat(ys).square().sum(), xs)


@agrees
def test_mutation(t):
    def kernel(x, amount):
        x.numpy()[:] += amount

    op = t.library.custom_op(
        "checks::raise_", annotated(kernel, None, x=t.Tensor, amount=float), mutates_args=["x"]
    )
    x = t.zeros(3)
    return op(x[1:], 2.0), x, x._version > 0, str(t.ops.checks.raise_.default._schema)


def test_a_mutating_op_is_functionalized():
    @library.custom_op("checks::double_", mutates_args=["x"])
    def double_(x: Tensor) -> None:
        x.numpy()[:] *= 2

    def program(x):
        y = x + 1
        double_(y[:1])
        return y

    assert rushlight.func.functionalize(program)(rushlight.ones(2)).tolist() == [4, 2]


@agrees
def test_library(t):
    with t.library._scoped_library("scoped", "DEF") as lib:
        name = lib.define("parts(Tensor x, int[] at=[1], str how='sum') -> (Tensor, Tensor)")
        lib.impl("parts", lambda x, at=(1,), how="sum": (x[: at[0]] * 1, getattr(x, how)()), "CPU")
        lib.impl("parts", lambda *args: None, "CUDA")
        lib.define("square(Tensor x) -> Tensor")
        lib.impl("square", lambda x: x * x, "CompositeImplicitAutograd")
        lib.define("square.count(int n) -> int")
        t.library.impl("scoped::square.count", "default", lambda n: n * n, lib=lib)
        ops, x = t.ops.scoped, leaf(t, 3)
        results = (
            ops.parts(x.detach(), how="max"),
            t.autograd.grad(ops.square(x).sum(), x),
            ops.square(7),
            ops.square.overloads(),
        )
    return name, results, hasattr(t.ops.scoped, "square")


@agrees
def test_infer_schema(t):
    def function(a, b, c, d=None, *, e="x", f=True):
        pass

    hints = {"a": t.Tensor, "b": list[t.Tensor], "c": list[int], "d": t.Tensor | None}
    annotated(function, tuple[t.Tensor, t.Tensor], **hints, e=str, f=bool)
    return [t.library.infer_schema(function, mutates_args=names) for names in (["b"], "unknown")]


def test_mistakes():
    def define(t, kernel, mutates_args=(), **hints):
        kernel = annotated(kernel, t.Tensor, **({"x": t.Tensor} | hints))
        return t.library.custom_op("checks::wrong", kernel, mutates_args=mutates_args)

    refused(lambda t: define(t, lambda x, y: x), "annotation")
    refused(lambda t: define(t, lambda x: x, x=dict), "unsupported type")
    refused(lambda t: define(t, lambda x: x, ["y"]), "not among")
    refused(lambda t: define(t, lambda x: x.view(-1))(t.ones(2)), "shares memory")
    refused(lambda t: define(t, lambda x: 3)(t.ones(2)), "returned int")
    refused(lambda t: define(t, lambda x: x + 1)("text"), "must be Tensor")
    refused(lambda t: t.library.define("checks::wrong", "(Tensor x) -> Tensor"), "already")
    refused(lambda t: t.library.define("checks::broken", "(Tensr x) -> Tensor"), "Tensr")
    refused(lambda t: t.library.define("plain", "(Tensor x) -> Tensor"), "namespace::name")
    refused(lambda t: t.library.register_fake("checks::absent", len), "does not exist")
    with pytest.raises(NotImplementedError, match="cannot be replaced"):
        library.Library("aten", "IMPL").impl("sin", len, "CPU")
    with pytest.raises(NotImplementedError, match="a single number"):
        library.define("checks::mixed", "(Tensor x) -> (Tensor, int)")


def test_load_library_refuses_what_needs_libtorch(tmp_path):
    (tmp_path / "extension.so").write_bytes(b"\x7fELF\0libc10.so\0libtorch_cpu.so\0")
    with pytest.raises(OSError, match="linked against libtorch"):
        rushlight.ops.load_library(tmp_path / "extension.so")
    (tmp_path / "empty.so").touch()
    with pytest.raises(OSError, match="Could not load"):
        rushlight.ops.load_library(tmp_path / "empty.so")


def test_the_manuals_cpp_operator_loads_into_python(tmp_path):
    root, library = Path(__file__).parent.parent, tmp_path / "cube.so"
    source = re.search(r"(?s)```cpp\n(.*?)```", (root / "docs/extending.md").read_text())[1]
    source += """
        Tensor quietly(const Tensor& x) {
          const NoGrad unrecorded;
          return x + 1;
        }
        const Op quiet = register_op(composite("demo::quiet(Tensor x) -> Tensor", quietly));
    """
    (tmp_path / "cube.cpp").write_text(source)
    flags = ["-std=c++20", "-shared", "-fPIC", "-I", root / "src", "-I", BUILD]
    subprocess.run(
        ["c++", *flags, tmp_path / "cube.cpp", rushlight._C.__file__, "-o", library], check=True
    )
    script = f"""
        torch.ops.load_library({str(library)!r})
        x = torch.tensor([1.0, 2.0], requires_grad=True)
        torch.ops.demo.cube(x, scale=2).sum().backward()
        print(x.grad.tolist(), torch.ops.demo.quiet(x).requires_grad)
    """
    assert run_child(script) == "[6.0, 24.0] False"

"""Symbolic gradients, and the plans that train, equal autograd's."""

import pytest

import rushlight as t
from rushlight import _C, nn
from rushlight.testing import assert_close
from rushlight.utils.checkpoint import checkpoint
from tests.graph.test_passes import kinds, run

F = nn.functional


def leaves(*shapes, dtype=t.float64):
    t.manual_seed(len(shapes))
    return [t.randn(shape, dtype=dtype).requires_grad_() for shape in shapes]


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def check_gradient(gradient, function, inputs):
    expected = as_tuple(function(*inputs))
    seeds = [t.randn_like(expected[i]) for i in gradient.df_input_vjps]
    wanted = t.autograd.grad([expected[i] for i in gradient.df_input_vjps], inputs, seeds)
    with t.no_grad():
        outputs = as_tuple(run(gradient.f, *inputs))
        captured = [inputs[i] for i in gradient.df_input_captured_inputs]
        captured += [outputs[i] for i in gradient.df_input_captured_outputs]
        found = as_tuple(run(gradient.df, *seeds, *captured))
    assert_close(outputs[: gradient.f_real_outputs], expected)
    assert gradient.df_output_vjps == [*range(len(inputs))]
    assert_close(found, wanted)


def arithmetic(x, y):
    return (x * y + x).tanh() / 2, x > 0


def layers(x, y):
    return t.softmax(t.matmul(x, y.t()), -1).mean(0), F.layer_norm(x + y, [x.size(1)]).max(1)[0]


def writes(x, y):
    z = x * 2
    z[0] += y[0]
    return t.where(z > 0, z, z.sin())


class TestDifferentiate:
    @pytest.mark.parametrize("function", [arithmetic, layers, writes])
    def test_at_any_size(self, function):
        graph = t.jit.script(function).graph
        before = str(graph)
        gradient = _C._jit_differentiate(graph)
        assert isinstance(gradient, _C.Gradient) and str(graph) == before
        check_gradient(gradient, function, leaves((3, 4), (3, 4)))
        check_gradient(gradient, function, leaves((5, 2), (1, 2)))

    def test_lists_of_tensors(self):
        def f(x, y):
            first, second = t.cat([x, y, x], 1).chunk(2, 1)
            return first.sin().sum() + second[1:].exp().sum()

        graph = t.jit.script(f).graph.copy()
        _C._jit_pass_canonicalize_ops(graph)
        check_gradient(_C._jit_differentiate(graph), f, leaves((3, 4), (3, 2)))

    def test_a_trace_at_other_sizes_and_dtypes(self):
        def f(x, y):
            return (x * y).sum(0).exp()

        gradient = _C._jit_differentiate(t.jit.trace(f, tuple(leaves((2, 2), (2, 2)))).graph)
        check_gradient(gradient, f, leaves((3, 4), (4,), dtype=t.complex128))
        check_gradient(gradient, f, leaves((3, 4), dtype=t.float32) + leaves((3, 1)))

    def test_only_what_requires_a_gradient(self):
        x, y = leaves((2,), (2,))
        gradient = _C._jit_differentiate(t.jit.trace(lambda x, y: x * y, (x.detach(), y)).graph)
        assert (gradient.df_output_vjps, gradient.df_input_captured_inputs) == ([1], [0])

    def test_refusals(self):
        def looping(x, n: int):
            for _ in range(n):
                x = x.sin()
            return x

        def writing(x):
            return x.add_(1)

        for function, words in [(looping, "prim::Loop"), (writing, "aten::add_")]:
            with pytest.raises(NotImplementedError, match=words):
                _C._jit_differentiate(t.jit.script(function).graph)

    def test_gradients_known_to_be_zero(self):
        def f(x):
            return x.sin(), x.exp()

        backward = _C._jit_differentiate(t.jit.script(f).graph).df
        zero = backward.prependNode(backward.create("prim::AutogradZero")).output()
        next(backward.inputs()).replaceAllUsesWith(zero)
        assert (kinds(backward)["GradientOf"], kinds(backward)["AutogradAdd"]) == (2, 1)
        _C._jit_pass_specialize_autogradzero(backward)
        assert (kinds(backward)["GradientOf"], kinds(backward)["AutogradAdd"]) == (1, 0)

    def test_subgraphs(self):
        def f(x, y):
            a = (x @ y).tanh()
            x.add_(1)
            return (a * x).sin(), a

        graph = t.jit.script(f).graph.copy()
        _C._jit_pass_create_autodiff_subgraphs(graph)
        left = kinds(graph)
        assert (left["DifferentiableGraph"], left["add_"], left["matmul"], left["sin"]) == (
            2,
            1,
            0,
            0,
        )
        x, y = (leaf.detach() for leaf in leaves((2, 2), (2, 2)))
        assert_close(run(graph, x.clone(), y), f(x.clone(), y))


def gate(x, b):
    return t.sigmoid(x * b + b) * x.sin() + 1


def gradients(function, inputs, order=1):
    results = [function(*inputs)]
    wanted = [x for x in inputs if x.requires_grad]
    for level in range(order):
        loss = sum((result * result).sum() for result in results[-len(wanted) :])
        results += t.autograd.grad(loss, wanted, create_graph=level + 1 < order)
    return results


class TestPlans:
    @pytest.mark.parametrize("order", [1, 2, 3])
    @pytest.mark.parametrize(
        "shapes", [[(3, 4), (4,)], [(1, 4), (3, 1)], [(), (2,)], [(), ()], [(0, 2), ()]]
    )
    def test_gradients_of_every_order(self, shapes, order):
        scripted, inputs = t.jit.script(gate), leaves(*shapes)
        assert scripted(*inputs).grad_fn.name() == "DifferentiableGraphBackward"
        assert_close(gradients(scripted, inputs, order), gradients(gate, inputs, order))

    def test_one_plan_serves_all_dtypes_and_needs(self):
        scripted = t.jit.script(gate)
        for first, second in [
            (t.float32, t.float64),
            (t.float64, t.int64),
            (t.complex128, t.float64),
            (t.bfloat16, t.bfloat16),
        ]:
            x, b = leaves((3, 4), dtype=first)[0], t.arange(4).to(second)
            for inputs in [(x, b), (x, b.clone().requires_grad_(b.is_floating_point()))]:
                seed = t.ones_like(gate(*inputs))
                wanted = [each for each in inputs if each.requires_grad]
                assert_close(
                    t.autograd.grad(scripted(*inputs), wanted, seed),
                    t.autograd.grad(gate(*inputs), wanted, seed),
                )

    def test_the_backward_graph_shows_in_the_debug_state(self):
        scripted = t.jit.script(gate)
        gradients(scripted, leaves((3, 4), (4,), dtype=t.float32))
        (plan,) = scripted.get_debug_state().execution_plans.values()
        (state,) = plan.code.grad_executor_states()
        assert kinds(state.graph)["sigmoid_backward"] == 1
        (backward,) = state.execution_plans.values()
        assert kinds(backward.graph)["FusionGroup"] >= 1

    def test_an_input_may_change_where_autograd_allows_it(self):
        def f(x, b):
            return (((x + b).sin() * 2 + 1).cos() * 3 + 1).tanh()

        def after_a_change(function):
            x, b = leaves((3,), (3,))
            x = x.detach()
            result = function(x, b)
            x.add_(1)
            return t.autograd.grad(result.sum(), b)

        assert t.jit.script(f)(*leaves((3,), (3,))).grad_fn.name() == "DifferentiableGraphBackward"
        assert_close(after_a_change(t.jit.script(f)), after_a_change(f))

    def test_and_not_where_it_does_not(self):
        def f(x, b):
            return (x * b).tanh().exp()

        x, b = leaves((3,), (3,))
        result = t.jit.script(f)(x, b)
        x.detach().add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            result.sum().backward()

    def test_an_input_that_is_only_compared_stays_out_of_backward(self):
        def f(x, b):
            return (x > 0) * b * b + 1

        x, b = leaves((3,), (3,))
        compared = x.exp()
        t.jit.script(f)(compared, b).sum().backward()
        compared.sum().backward()
        assert_close((x.grad, b.grad), (compared, (compared > 0) * b * 2))

    def test_a_result_is_on_the_path_to_those_made_from_it(self):
        def f(x):
            inner = (x.sin() * 2).cos()
            return inner, (inner.sin() * 3).exp()

        def slope(function):
            inner, outer = function(*leaves((3,)))
            return t.autograd.grad(outer.sum(), inner)

        assert_close(slope(t.jit.script(f)), slope(f))

    def test_under_checkpointing_and_transforms(self):
        scripted, inputs = t.jit.script(gate), leaves((3, 4), (4,))
        again = gradients(lambda *given: checkpoint(scripted, *given, use_reentrant=False), inputs)
        assert_close(again, gradients(gate, inputs))
        assert t.autograd.gradcheck(scripted, inputs, check_forward_ad=True)

    def test_a_module_trains_along_the_same_path(self):
        class Cell(nn.Module):
            def __init__(self):
                super().__init__()
                self.gates, self.norm = nn.Linear(4, 12), nn.BatchNorm1d(4)

            def forward(self, x):
                keep, add, new = self.gates(self.norm(x)).chunk(3, 1)
                return (
                    t.sigmoid(keep) * x
                    + t.sigmoid(add) * F.dropout(new, 0.25, self.training).tanh()
                )

        def train(compiled):
            t.manual_seed(0)
            model = compiled(Cell())
            optimizer = t.optim.SGD(model.parameters(), 0.1)
            for size in (8, 5, 3):
                optimizer.zero_grad()
                model(t.randn(size, 4)).square().mean().backward()
                optimizer.step()
            return dict(model.state_dict())

        assert_close(train(t.jit.script), train(lambda model: model))


UNARY = """abs acos asinh atan cos cosh erf exp expm1 log log1p log2 neg reciprocal relu rsqrt
sigmoid sign sin sinh sqrt tan tanh floor frac sinc lgamma erfinv"""
BINARY = "add sub mul div pow atan2 hypot maximum minimum fmod remainder logaddexp xlogy copysign"


@pytest.mark.parametrize("name", [*UNARY.split(), *BINARY.split()])
def test_each_formula_in_a_plan(name):
    operator = getattr(t, name)
    is_binary = name in BINARY.split()

    def f(x, y):
        x, y = x.clone(), y.clone()
        return (operator(x * 0.5, y) if is_binary else operator(x * 0.5)) * y + 1

    traced = t.jit.trace(f, (t.rand(2), t.rand(2)))
    for shapes in [[(3, 5), (5,)], [(1,), (2, 1)]]:
        inputs = [(t.rand(shape, dtype=t.float64) + 0.1).requires_grad_() for shape in shapes]
        assert_close(gradients(traced, inputs, 2), gradients(f, inputs, 2))
    # A step function's zeros are made for given sizes, so it runs operator by operator.
    is_fused = traced(*inputs).grad_fn.name() == "DifferentiableGraphBackward"
    assert is_fused == (name not in ("sign", "floor", "copysign"))

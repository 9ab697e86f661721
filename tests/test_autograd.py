"""The engine, views and in-place changes, hooks and custom Functions.

Most programs here run on both libraries, and must give the same values or the same kind of error.
"""

import gc
import threading
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rushlight
from tests.programs import agrees, leaf, refused, run_child


@agrees
def test_gradients_accumulate_through_broadcasting_and_promotion(t):
    a, b = leaf(t, 2, 3), leaf(t, 3, dtype=t.float32)
    for _ in range(2):
        (a * b + a).sum().backward()
    return a.grad, b.grad


@agrees
def test_fifth_derivative(t):
    x = leaf(t, 3)
    y = (x.sin() * x.exp()).sum()
    for _ in range(5):
        y = t.autograd.grad(y, x, create_graph=True)[0].sum()
    return y


@agrees
def test_grad_of_inner_tensors_leaves_the_rest_alone(t):
    a, unused = leaf(t, 3), leaf(t, 2)
    b = a * 2
    c = b * b
    grads = t.autograd.grad([c.sum(), b], [b, a, unused], [None, t.ones_like(b)], allow_unused=True)
    zeros = t.autograd.grad(a.sum(), unused, materialize_grads=True)
    return grads, zeros, a.grad


@agrees
def test_backward_into_chosen_inputs(t):
    a, b = leaf(t, 3), leaf(t, 3)
    inner = a * b
    (inner * inner).sum().backward(inputs=[a, inner])
    return a.grad, b.grad, inner.grad


@agrees
def test_a_gradient_is_laid_out_like_its_leaf_and_shares_nothing(t):
    a, b = leaf(t, 3, 2).detach().t().requires_grad_(), leaf(t, 2, 3)
    seed = t.ones(2, 3, dtype=t.float64)
    (a + b).backward(seed)
    b.grad += 1
    return a.grad, b.grad, seed, a.grad.stride()


@agrees
def test_flags(t):
    a = leaf(t, 3)
    with t.no_grad():
        quiet, view = a * 2, a[1:]
    results = a, a * 2, a.detach(), a.data, quiet, view, a > 0, a.long(), t.zeros_like(a)
    return [(x.requires_grad, x.is_leaf, x._base is a) for x in results]


@agrees
def test_the_graph_can_be_walked(t):
    a = leaf(t, 3)
    node = (a * 2 + a).grad_fn
    (product, _), (accumulator, _) = node.next_functions
    same = product.next_functions[0][0] is accumulator and accumulator.variable is a
    return type(node).__name__, product.name(), type(accumulator).__name__, same


@agrees
def test_versions_are_shared_by_views_and_detach_but_not_data(t):
    a = t.zeros(4)
    view, detached, data = a[1:], a.detach(), a.data
    view.add_(1)
    data.add_(1)
    return a._version, view._version, detached._version


@agrees
def test_changing_a_view_rewrites_the_history_of_its_base_and_siblings(t):
    a, b = leaf(t, 3, 4), leaf(t, 4)
    base = a * 1
    sibling = base.t()[1]
    base[1].mul_(b).sin_()
    first = t.autograd.grad((sibling * base.sum()).sum(), [a, b], create_graph=True)
    return first, t.autograd.grad(sum(g.square().sum() for g in first), [a, b])


@agrees
def test_a_plain_buffer_gains_a_history_through_its_view(t):
    a, buffer = leaf(t, 2), t.zeros(3, 2, dtype=t.float64)
    column = buffer[:, 0]
    buffer[1] = a * a
    column.sum().backward()
    return a.grad, column.requires_grad


@agrees
def test_changing_the_parts_of_a_complex_tensor(t):
    a = leaf(t, 3, 2)
    z = t.view_as_complex(a * 1) * 1j
    z.imag.mul_(a[:, 0])
    pairs = a * 2
    t.view_as_complex(pairs)[1:].mul_(z[:2])
    return t.autograd.grad(pairs.square().sum(), a)


VIEWS = ["x.t()", "x[1:]", "x[:, ::2]", "x.view_as(x)", "x.diagonal()[None]", "x[:1, None, 0]"]
CHANGES = [
    "x.mul_(w)",
    "x.add_(w * 2)",
    "x.mul_(3)",
    "x.zero_()",
    "x.copy_(w)",
    "x.t_()",
    "x.neg_()",
]


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 20), st.sampled_from(VIEWS + CHANGES)), max_size=8))
def test_random_programs_of_views_and_changes(steps):
    @agrees
    def program(t):
        a, w = leaf(t, 4, 4), leaf(t)
        tensors = [a * 1]
        for which, step in steps:
            tensors.append(eval(step, {"x": tensors[which % len(tensors)], "w": w}))
        loss = sum((i + 1) * x.sin().sum() for i, x in enumerate(tensors)) + w
        return tensors, t.autograd.grad(loss, [a, w])

    program()


def changed_after_saving(t):
    y = leaf(t, 3).exp()
    y.add_(1)
    y.sum().backward()


def second_backward(t):
    y = leaf(t, 3).exp().sum()
    y.backward()
    y.backward()


def no_grad_view_changed(t):
    base = leaf(t, 3) * 1
    with t.no_grad():
        view = base[1:]
    view.add_(1)


def inference_tensor(t):
    with t.inference_mode():
        return t.ones(3, dtype=t.float64)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (changed_after_saving, "modified by an inplace operation"),
        (second_backward, "retain_graph=True"),
        (no_grad_view_changed, "no_grad"),
        (lambda t: leaf(t, 3).add_(1), "leaf"),
        (lambda t: leaf(t, 3)[0].zero_(), "view of a leaf"),
        (lambda t: (leaf(t, 4) * 1).chunk(2)[0].add_(1), "several views"),
        (lambda t: (leaf(t, 3) * 2).backward(), "scalar outputs"),
        (lambda t: (leaf(t, 3) * 2).backward(t.ones(2)), r"\(2,\)"),
        (lambda t: t.ones(()).backward(), "does not require grad"),
        (lambda t: t.autograd.grad(leaf(t) * 2, leaf(t)), "allow_unused"),
        (lambda t: t.autograd.grad(leaf(t) * 2, t.ones(1)), "does not require grad"),
        (lambda t: t.ones(2, dtype=t.int64, requires_grad=True), "torch.int64"),
        (lambda t: (leaf(t) * 2).requires_grad_(False), "detach"),
        (lambda t: t.add(leaf(t, 2), 1, out=t.ones(2)), "out="),
        (lambda t: leaf(t, 2).numpy(), "detach"),
        (lambda t: leaf(t, 2).resize_(3), "requires grad"),
        (lambda t: setattr(leaf(t, 2), "grad", t.ones(3)), r"\(3,\)"),
        (lambda t: inference_tensor(t) * leaf(t, 3), "inference tensor"),
        (lambda t: inference_tensor(t).add_(1), "inference tensor"),
        (lambda t: inference_tensor(t).requires_grad_(), "inference tensor"),
    ],
)
def test_mistakes_are_named(mistake, words):
    refused(mistake, words)


@agrees
def test_tensor_hooks_run_in_order_and_can_be_removed(t):
    a, seen = leaf(t, 2), []
    b = a * 3
    b.retain_grad()
    b.register_hook(lambda g: g * 2)
    b.register_hook(seen.append)
    b.register_hook(lambda g: g * 100).remove()
    a.register_hook(lambda g: g + 1)
    a.register_post_accumulate_grad_hook(lambda p: seen.append(p.grad.clone()))
    b.mul_(5).sum().backward(retain_graph=True)
    return seen, a.grad, b.grad, t.autograd.grad(b.sum(), a)


@agrees
def test_node_hooks(t):
    a, b = leaf(t, 2), leaf(t, 2)
    c = a * b
    c.grad_fn.register_prehook(lambda outputs: (outputs[0] * 2,))
    c.grad_fn.register_hook(lambda inputs, outputs: (inputs[0] + outputs[0], None))
    c.sum().backward()
    return a.grad, b.grad


def test_an_error_in_a_hook_surfaces_and_leaves_grad_mode_on():
    a = leaf(rushlight)
    a.register_hook(lambda g: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (a * 2).backward()
    assert rushlight.is_grad_enabled()


def scale_function(t):
    class Scale(t.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor, y):
            out = x.exp() * factor
            ctx.save_for_backward(out, None)
            rank = y.argsort().double()
            ctx.mark_non_differentiable(rank)
            ctx.note = ctx.needs_input_grad
            return out, "text", rank, y

        @staticmethod
        def backward(ctx, g, text, g_rank, g_y):
            out, nothing = ctx.saved_tensors
            assert text is None and nothing is None and not g_rank.any()
            return g * out, None, -g_y

    return Scale


@agrees
def test_a_custom_function_to_second_order(t):
    x, y = leaf(t, 3), leaf(t, 3)
    out, text, rank, same = scale_function(t).apply(x, 2.0, y)
    facts = text, rank.requires_grad, same is y, out.grad_fn.note, type(out.grad_fn).__name__
    first = t.autograd.grad((out * same).sum(), [x, y], create_graph=True)
    return facts, first, t.autograd.grad(first[0].sum(), [x, y])


@agrees
def test_a_custom_function_that_changes_a_view(t):
    class Double(t.autograd.Function):
        @staticmethod
        def forward(x, times=2):
            return x.mul_(times)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.mark_dirty(inputs[0])
            ctx.times = inputs[1]

        @staticmethod
        def backward(ctx, g):
            return g * ctx.times, None

    a = leaf(t, 4)
    base = a * 1
    Double.apply(base[1:3])
    return t.autograd.grad(base.square().sum(), a)


@pytest.mark.parametrize(
    ("backward", "words"),
    [
        (lambda ctx, g: (g, g), "incorrect number"),
        (lambda ctx, g: g[:2], "invalid gradient"),
        (lambda ctx, g: 3, "int"),
    ],
)
def test_a_wrong_backward_is_named(backward, words):
    def mistake(t):
        methods = {
            "forward": staticmethod(lambda ctx, x: x + 1),
            "backward": staticmethod(backward),
        }
        type("Wrong", (t.autograd.Function,), methods).apply(leaf(t, 3)).sum().backward()

    refused(mistake, words)


def test_once_differentiable_refuses_a_second_derivative():
    class Square(rushlight.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        @rushlight.autograd.function.once_differentiable
        def backward(ctx, g):
            return 2 * g * ctx.saved_tensors[0]

    x = rushlight.tensor(3.0, requires_grad=True)
    (slope,) = rushlight.autograd.grad(Square.apply(x), x, create_graph=True)
    assert slope.item() == 6
    with pytest.raises(RuntimeError, match="twice"):
        slope.backward()


@agrees
def test_backward_inside_backward(t):
    a, inner = leaf(t, 2), leaf(t, 2)

    def hook(grad):
        with t.enable_grad():
            (inner * inner).backward(grad)

    b = a * 2
    b.register_hook(hook)
    (b * b).sum().backward()
    return a.grad, inner.grad


def test_backward_from_several_threads_loses_nothing():
    weight = rushlight.ones(200_000, requires_grad=True)

    def train():
        for _ in range(25):
            (weight * 2).sum().backward()

    threads = [threading.Thread(target=train) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert weight.grad.min().item() == weight.grad.max().item() == 200


@agrees
def test_grad_modes_as_scopes_and_decorators(t):
    @t.no_grad()
    def generator():
        yield t.is_grad_enabled()
        yield t.is_grad_enabled()

    seen = [(inside, t.is_grad_enabled()) for inside in generator()]
    seen += [mode(t.is_grad_enabled)() for mode in (t.no_grad, t.set_grad_enabled(False))]
    with t.inference_mode(), t.inference_mode(False):
        seen.append((t.is_grad_enabled(), t.is_inference_mode_enabled()))
    with t.no_grad():
        other = threading.Thread(target=lambda: seen.append(t.is_grad_enabled()))
        other.start()
        other.join()
    return seen, t.is_grad_enabled()


def test_cycles_through_hooks_and_contexts_are_collected():
    class Remembers(rushlight.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.out = x + 1
            return ctx.out

    def make():
        a = leaf(rushlight, 2)
        a.register_hook(lambda g: g * a)
        return weakref.ref(a), weakref.ref(Remembers.apply(leaf(rushlight, 2)))

    references = make()
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_backward_frees_saved_tensors_while_the_graph_lives():
    before = rushlight._C._memory_stats()["in_use"]
    x = rushlight.ones((), requires_grad=True)
    loss = x.expand(1 << 18).exp().sin().sum()
    assert rushlight._C._memory_stats()["in_use"] >= before + (1 << 20)
    loss.backward()
    assert rushlight._C._memory_stats()["in_use"] <= before


def test_a_million_nodes_run_and_free_on_a_small_stack():
    script = """
        import threading
        def chain():
            x = y = torch.ones((), dtype=torch.float64, requires_grad=True)
            for _ in range(500_000):
                y = -(y * x)
            y.backward(retain_graph=True)
            del y
            print(x.grad.item())
        threading.stack_size(256 * 1024)
        thread = threading.Thread(target=chain)
        thread.start()
        thread.join()
    """
    assert run_child(script) == "500001.0"


def test_ctrl_c_stops_a_backward_pass():
    script = """
        import signal
        x = y = torch.ones(1000, requires_grad=True)
        for _ in range(50_000):
            y = y * 1.0
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        y.register_hook(lambda g: signal.setitimer(signal.ITIMER_REAL, 0.001) and None)
        try:
            y.sum().backward()
        except KeyboardInterrupt:
            print(x.grad, torch.is_grad_enabled())
    """
    assert run_child(script) == "None True"

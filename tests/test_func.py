"""torch.func and forward mode: nesting, modules, custom Functions and mistakes."""

import itertools

import pytest

import rushlight
from tests.programs import agrees, assert_same, leaf, refused


def values(t, *shape):
    return leaf(t, *shape).detach()


def smooth(t):
    def function(x):
        buffer = x.clone()
        buffer[1:].mul_(x[:-1].sin())
        return (buffer.softmax(-1) * x.flip(-1)).cumsum(-1)

    return function


def wrappers(t):
    """Each turns a function from vectors to vectors of one length into another."""
    func = t.func
    return {
        "grad": lambda f: func.grad(lambda x: f(x).square().sum()),
        "jvp": lambda f: lambda x: func.jvp(f, (x,), (x.cos(),))[1],
        "vmap": lambda f: lambda x: func.vmap(f)(t.stack([x, x * x])).sum(0),
        "jacrev": lambda f: lambda x: func.jacrev(f)(x) @ x,
        "jacfwd": lambda f: lambda x: func.jacfwd(f)(x) @ x,
        "functionalize": func.functionalize,
    }


@pytest.mark.parametrize(
    "names", list(itertools.product(wrappers(rushlight), repeat=3)), ids="-".join
)
def test_transforms_nest_in_any_order(names):
    import torch

    def result(t, names):
        function = smooth(t)
        for name in names:
            function = wrappers(t)[name](function)
        x = leaf(t, 3)
        y = function(x)
        return y, t.autograd.grad(y.sum(), x)

    # Functionalizing changes no value, and PyTorch cannot do it in every position.
    assert_same(result(rushlight, names), result(torch, [n for n in names if n != "functionalize"]))


@agrees
def test_argnums_aux_and_nests(t):
    def function(scale, pair, mode):
        return (scale * pair["a"] @ pair["b"]).sum(), {"mode": pair["b"] * mode}

    args = values(t), {"a": values(t, 2, 3), "b": values(t, 3)}, 2
    transforms = t.func.grad, t.func.grad_and_value, t.func.jacrev, t.func.jacfwd
    return [transform(function, (1, 0), has_aux=True)(*args) for transform in transforms]


@agrees
def test_hessian_and_vjp(t):
    a, b = values(t, 2, 2), values(t, 2)
    hessian = t.func.hessian(lambda a, b: t.linalg.solve(a, b).tanh().sum(), (0, 1))(a, b)
    output, pull_back = t.func.vjp(lambda a, b: (a @ b, b.exp()), a, b)
    return hessian, output, pull_back((b, b)), pull_back((b * 2, -b))


@agrees
def test_no_grad_inside_and_outside(t):
    def function(x):
        with t.no_grad():
            frozen = x * x
        return (frozen * x).sum()

    x = leaf(t, 2)
    with t.no_grad():
        outside = t.func.grad(function)(x)
    return outside, outside.requires_grad, t.func.grad(lambda y: (x * y).sum())(x).requires_grad


@agrees
def test_vmap_dims_and_chunks(t):
    x, y = values(t, 2, 5), values(t, 3)

    def function(x, y, power=1):
        return {"outer": t.outer(x, y) ** power, "same": y}

    whole = t.vmap(function, (1, None), {"outer": 2, "same": 0})(x, y, power=2)
    return whole, t.vmap(function, (-1, None), chunk_size=2)(x, y), t.vmap(t.vmap(t.sin))(x)


def test_vmap_lets_a_function_fill_its_own_buffer():
    def function(x):
        buffer = rushlight.zeros(2, 2, dtype=x.dtype)
        column = buffer[:, 0]
        buffer[1] = x
        return column, rushlight.tensor([1.0, 2.0], dtype=x.dtype).add_(x)

    x = values(rushlight, 3, 2)
    for batched, *each in zip(rushlight.vmap(function)(x), *map(function, x), strict=True):
        assert batched.equal(rushlight.stack(each))


def test_vmap_randomness():
    def function(x):
        return rushlight.nn.functional.dropout(x, 0.5) + rushlight.rand(64)

    ones = rushlight.ones(3, 64)
    same, different = (rushlight.vmap(function, randomness=r)(ones) for r in ("same", "different"))
    assert same[0].equal(same[2]) and not different[0].equal(different[2])


@agrees
def test_per_sample_gradients_and_ensembles(t):
    t.manual_seed(0)
    nn = t.nn
    models = [
        nn.Sequential(
            nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3)
        ).double()
        for _ in range(2)
    ]
    x, y = values(t, 4, 1, 6, 6), t.tensor([0, 2, 1, 1])

    def loss(state, x, y):
        return nn.functional.cross_entropy(
            t.func.functional_call(models[0], state, x[None]), y[None]
        )

    per_sample = t.vmap(t.func.grad(loss), (None, 0, 0))(dict(models[1].named_parameters()), x, y)
    stacked = t.func.stack_module_state(models)
    ensemble = t.vmap(lambda *state: t.func.functional_call(models[0], state, x))(*stacked)
    return per_sample, ensemble, models[0](x)


@agrees
def test_functional_call_ties_weights_and_restores_them(t):
    model = t.nn.Sequential(t.nn.Linear(2, 2, bias=False), t.nn.Linear(2, 2, bias=False)).double()
    original = model[1].weight = model[0].weight
    result = t.func.functional_call(model, {"0.weight": values(t, 2, 2)}, values(t, 2))
    with pytest.raises(RuntimeError):
        t.func.functional_call(model, {"0.weight": values(t, 3, 3)}, values(t, 2))
    return result, model[0].weight is original, model[1].weight is original


def cube(t, **extra):
    class Cube(t.autograd.Function):
        generate_vmap_rule = not extra

        @staticmethod
        def forward(x):
            return x**3

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        # Both are wrong on purpose, to show that they are used.
        @staticmethod
        def backward(ctx, g):
            return g * 4 * ctx.saved_tensors[0] ** 2

        @staticmethod
        def jvp(ctx, tangent):
            return tangent * 5 * ctx.saved_tensors[0] ** 2

    return type("Cube", (Cube,), extra).apply


@agrees
def test_custom_functions_under_transforms(t):
    func, x = t.func, values(t, 3)
    own_rule = cube(t, vmap=staticmethod(lambda info, in_dims, x: (x * info.batch_size, 0)))
    return (
        func.vmap(func.grad(func.grad(cube(t))))(x),
        func.grad(lambda x: func.vmap(cube(t))(x).sum())(x),
        func.jacfwd(cube(t))(x),
        func.hessian(lambda x: cube(t)(x).square().sum())(x),
        func.vmap(own_rule)(x),
    )


@agrees
def test_dual_tensors_through_views_changes_and_backward(t):
    forward = t.autograd.forward_ad
    x, direction = leaf(t, 2, 3), values(t, 3, 2).t()
    with forward.dual_level():
        dual = forward.make_dual(x, direction)
        buffer = t.zeros(3, 3, dtype=t.float64)
        column = buffer[:, 1]
        buffer[1:] = dual.exp()
        buffer[2].mul_(dual[0])
        y = cube(t)(column).sum() + buffer.tanh().sum()
        (gradient,) = t.autograd.grad(y, dual, create_graph=True)
        results = [tuple(forward.unpack_dual(z)) for z in (column, y, gradient, x, dual.detach())]
    return results, forward.unpack_dual(dual).tangent, t.autograd.grad(results[1][1], x)


def test_dual_levels_end_in_reverse_order():
    core = rushlight._C
    assert (core._enter_dual_level(), core._enter_dual_level()) == (0, 1)
    for wrong in (0, -1):
        with pytest.raises(RuntimeError, match="reverse order"):
            core._exit_dual_level(level=wrong)
    core._exit_dual_level(level=1)
    core._exit_dual_level(level=0)


@agrees
def test_batched_cotangents(t):
    x, unused = leaf(t, 3), leaf(t, 1)
    seeds = t.eye(2, dtype=t.float64)
    return t.autograd.grad(
        x[1:] * x[:2], [x, unused], seeds, is_grads_batched=True, allow_unused=True
    )


def escape(t):
    kept = []
    t.vmap(lambda x: kept.append(x) or x)(t.ones(2))
    return kept[0] + 1


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (escape, "escaped from vmap"),
        (lambda t: t.vmap(t.add)(t.ones(2), t.ones(3)), r"\[2, 3\]"),
        (lambda t: t.vmap(t.sin)(t.ones(())), "in_dim 0"),
        (lambda t: t.vmap(lambda x: 1)(t.ones(2)), "out_dim None"),
        (lambda t: t.vmap(lambda x: x if x > 0 else -x)(t.ones(2)), "where"),
        (lambda t: t.vmap(lambda x: x + t.rand(()))(t.ones(2)), "randomness"),
        (lambda t: t.vmap(t.zeros(()).add_)(t.ones(2)), "out-of-place"),
        (lambda t: t.vmap(t.nonzero)(t.ones(2, 2).tril()), "depend"),
        (lambda t: t.func.grad(t.sin)(t.ones(2)), "scalar"),
        (lambda t: t.func.grad(t.sin, 1)(t.ones(())), "argnums"),
        (lambda t: t.func.grad(t.zeros(()).add_)(t.ones(())), "as an argument"),
        (lambda t: t.func.jvp(t.sin, (t.ones(2),), (t.ones(3),)), r"\(3,\)"),
    ],
)
def test_mistakes_are_named_and_leave_no_level_open(mistake, words):
    refused(mistake, words)
    assert rushlight._C._transforms.innermost() is None and rushlight.is_grad_enabled()


def test_tensors_print_inside_transforms():
    seen = []
    rushlight.vmap(rushlight.func.grad(lambda x: seen.append(repr(x)) or x))(rushlight.ones(2))
    assert seen == ["TrackedTensor(BatchedTensor(tensor([1., 1.])))"]


def test_transforms_differentiate_in_inference_mode():
    x = values(rushlight, 3)
    hessian = rushlight.func.hessian(lambda x: smooth(rushlight)(x).sum())
    assert rushlight.inference_mode()(hessian)(x).allclose(hessian(x))


def test_sparse_tensors_are_constants_or_refused():
    x, matrix = rushlight.arange(3.0), rushlight.eye(3).to_sparse()
    assert rushlight.func.grad(lambda x: (matrix @ x).square().sum())(x).tolist() == [0, 2, 4]
    with pytest.raises(NotImplementedError, match="sparse"):
        rushlight.func.grad(lambda x: x.to_sparse().to_dense().sum())(x)

"""autograd.functional agrees with PyTorch, and gradcheck tells right derivatives from wrong."""

import pytest

import rushlight
from rushlight.autograd import Function, gradcheck, gradgradcheck
from rushlight.autograd.gradcheck import GradcheckError
from tests.programs import agrees, leaf, refused

STRATEGIES = [(False, "reverse-mode"), (True, "reverse-mode"), (True, "forward-mode")]
either_speed = pytest.mark.parametrize("fast", [False, True])


def pair(a, b, unused):
    return (a @ b).sin(), b.exp().sum()


def number(*inputs):
    return pair(*inputs)[0].square().sum()


def inputs_for(t):
    return leaf(t, 2, 3), leaf(t, 3), leaf(t, 2)


@pytest.mark.parametrize("keeps", [False, True])
@pytest.mark.parametrize("name", ["vjp", "jvp", "vhp", "hvp"])
@agrees
def test_products(t, name, keeps):
    xs = inputs_for(t)
    v = pair(*xs) if name == "vjp" else tuple(x.cos() for x in xs)
    multiply = getattr(t.autograd.functional, name)
    value, product = multiply(number if "h" in name else pair, xs, v, create_graph=keeps)
    return value, product, product[0].requires_grad, multiply(t.sin, leaf(t, 1))


@pytest.mark.parametrize(("vectorize", "strategy"), STRATEGIES)
@agrees
def test_jacobians_and_hessians(t, vectorize, strategy):
    tools, options = t.autograd.functional, (False, False, vectorize, strategy)
    return (
        [*map(list, tools.jacobian(pair, inputs_for(t), *options))],
        tools.jacobian(t.sin, leaf(t, 2, 2), *options),
        [*map(list, tools.hessian(number, inputs_for(t), *options))],
        tools.hessian(lambda x: x.pow(3).sum(), leaf(t, 2), *options),
    )


def test_mistakes():
    refused(lambda t: t.autograd.functional.jacobian(pair, inputs_for(t), strict=True), "independ")
    refused(lambda t: t.autograd.functional.hessian(t.sum, leaf(t, 2), strict=True), "strict")
    refused(lambda t: t.autograd.functional.hessian(t.sin, leaf(t, 2)), "one number")
    refused(lambda t: t.autograd.functional.vjp(t.sin, leaf(t, 2), t.ones(3)), "shapes")
    refused(lambda t: t.autograd.functional.jvp(t.sin, 3), "tensor")
    refused(lambda t: t.autograd.gradcheck(t.sin, t.ones(2)), "requires_grad")


def sample(dtype=rushlight.float64):
    rushlight.manual_seed(0)
    return rushlight.randn(2, 2, dtype=dtype, requires_grad=True)


@either_speed
@pytest.mark.parametrize("dtype", [rushlight.float64, rushlight.complex128])
def test_right_derivatives_pass(fast, dtype):
    def function(x, scale, y):
        return (x @ y.conj()).abs() * scale, x.T.exp(), x.real.argmax()

    inputs, both = (sample(dtype), 2, sample(dtype)), dict(fast_mode=fast, check_batched_grad=True)
    assert gradcheck(
        function, inputs, check_forward_ad=True, check_batched_forward_grad=True, **both
    )
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, **both)
    assert gradcheck(
        lambda x: rushlight.autograd.functional.jacobian(rushlight.sin, x, True), sample()
    )


@pytest.mark.parametrize("masked", [False, True])
def test_sparse_inputs(masked):
    sparse = sample().detach().tril().to_sparse().requires_grad_()
    assert gradcheck(lambda x: x.to_dense(masked_grad=masked).sin(), sparse, masked=masked)
    assert not gradcheck(
        lambda x: x.to_dense() * x.to_dense().detach(), sparse, masked=masked, raise_exception=False
    )


def square_with(backward, slope=2, materializes=True):
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.save_for_forward(x)
            ctx.set_materialize_grads(materializes)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return backward(*ctx.saved_tensors, grad)

        @staticmethod
        def jvp(ctx, tangent):
            return slope * ctx.saved_tensors[0] * tangent

    return Square.apply


def right(x, grad):
    return 2 * x * grad


@either_speed
@pytest.mark.parametrize(
    ("check", "function", "dtype", "complaint"),
    [
        (gradcheck, square_with(lambda x, g: 2.1 * x * g), "float64", "Jacobian mismatch"),
        (gradcheck, square_with(lambda x, g: right(x, g).T), "float64", "Jacobian mismatch"),
        (gradcheck, square_with(lambda x, g: x * g * rushlight.nan), "float64", "mismatch"),
        (gradcheck, square_with(right), "complex128", "Jacobian mismatch"),
        (gradcheck, lambda x: x.detach() * 2, "float64", "Jacobian mismatch"),
        (
            gradcheck,
            square_with(lambda x, g: right(x, g) + 1e-9 * rushlight.rand(1)),
            "float64",
            "reentrant",
        ),
        (gradcheck, square_with(right, materializes=False), "float64", "None"),
        (gradgradcheck, square_with(lambda x, g: right(x.detach(), g)), "float64", "mismatch"),
    ],
)
def test_wrong_derivatives_are_caught(check, function, dtype, complaint, fast):
    with pytest.raises(GradcheckError, match=complaint):
        check(function, sample(getattr(rushlight, dtype)), fast_mode=fast)


@either_speed
def test_a_wrong_tangent_is_caught(fast):
    assert gradcheck(square_with(right), sample(), check_forward_ad=True, fast_mode=fast)
    with pytest.raises(GradcheckError, match="forward mode"):
        gradcheck(square_with(right, slope=3), sample(), check_forward_ad=True, fast_mode=fast)

"""Pointwise operators beyond plain arithmetic: functions, rounding, bounds, logic, activations."""

import operator
from math import inf, nan

from tests.ops.table import (
    ALL,
    BOOL,
    COMPLEX,
    FLOATING,
    FLOATS,
    HALVES,
    INTEGERS,
    NUMBERS,
    REAL,
    S,
    T,
    op,
)

# Eleven values and three vectors' worth of repeats put each one in many lanes and in the tail.
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-40, 1e6, inf, -inf, nan]


def exactly(values):
    """Awkward values, where derivatives are a matter of taste and so are left out."""
    return T(values=values, grad=False)


def singles(*extra, edges=EDGES, **limits):
    return [
        S(T(3, 37, **limits), *extra),
        S(T(**limits), *extra),
        S(T(0, 3), *extra),
        S(T(2, 3, 2, 2, channels_last=True, **limits), *extra),
        S(exactly(edges * 5), *extra).only(*FLOATS),
    ]


def pairs(left=None, right=None, edges=EDGES):
    left, right = left or {}, right or {}
    return [
        S(T(3, 37, **left), T(3, 37, **right)),
        S(T(2, 1, 4, **left), T(3, 1, **right)),
        S(T(**left), T(5, **right)),
        S(T(0, 3), T(3, **right)),
        S(exactly([[edge] for edge in edges]), exactly(edges)).only(*FLOATS),
    ]


def unary(names, *samples, low=None, high=None, edges=EDGES, dtypes=ALL, **options):
    large = [S(T(203, 301, low=low, high=high))]
    for name in names.split():
        usual = singles(edges=edges, low=low, high=high)
        op(name, *usual, *samples, dtypes=dtypes, large=large, **options)


def binary(names, *samples, left=None, right=None, edges=EDGES, dtypes=ALL, errors=(), **options):
    for name in names.split():
        mismatch = S(T(2, 3), T(4))
        usual = pairs(left, right, edges)
        op(name, *usual, *samples, dtypes=dtypes, errors=[mismatch, *errors], **options)


POSITIVE = {"low": 0.5, "high": 4}
ZERO = S(T(values=[0.0, 1.0, -1.0])).only(*FLOATS)
WITH_NUMBER = S(T(5, **POSITIVE), 3), S(T(5, **POSITIVE), 1.5)
FROM_NUMBER = (S(3, T(5, **POSITIVE)),)

unary("exp exp2 expm1 sin cos sinh cosh tanh atan asinh sigmoid")
unary("tan", high=1.4, low=-1.4)
unary("log log2 log10 log1p sqrt rsqrt reciprocal", low=0.1)
unary("asin acos atanh", low=-0.9, high=0.9)
unary("acosh", low=1.1)
unary("sinc", low=0.1, edges=[0.0, 1.0, -2.5, inf, nan], tolerance=4)
unary("abs sgn sign square positive deg2rad rad2deg", ZERO)
unary("angle", ZERO, without="strides")
unary("floor ceil trunc frac signbit frexp isnan isinf isfinite isposinf isneginf isreal")
unary("round", *(S(T(9, high=900), decimals=n).only(*FLOATS) for n in (-2, 0, 3)))
unary("nan_to_num", S(exactly(EDGES), 1.0, 2.0, -3.0).only(*FLOATING))
unary("logical_not")
unary("arccos arcsin arctan arctanh arcsinh absolute fix", low=-0.9, high=0.9, dtypes=FLOATS)
for name in ("exp", "expm1", "tanh", "sigmoid", "sin", "cos", "atan", "asinh"):
    op(
        f"{name}_wide",
        S(T(999, low=-110, high=110)),
        call=lambda lib, x, f=name: getattr(lib, f)(x),
    )

binary(
    "pow",
    *(S(T(37, **POSITIVE), y) for y in (0, 1, 2, 3, 4, 0.5, -0.5, -1.0, -2.0, 1.7, 2j)),
    *(S(exactly(EDGES), y).only(*FLOATS) for y in (0, 2, 3, 0.5, -0.5, -1, -2, 5, 1.5)),
    S(T(values=[0.0, 2.0]), T(values=[[0.0], [2.0]])).only(*FLOATS),
    S(T(values=[-2, -1, 1, 2]), T(values=[[-3], [-2], [5]])).only("int64"),
    *FROM_NUMBER,
    left=POSITIVE,
    right={"high": 3},
    errors=[S(T(3, dtype="int64"), -1)],
)
binary("float_power", *WITH_NUMBER, *FROM_NUMBER, left=POSITIVE)
binary("atan2 hypot logaddexp logaddexp2")
binary("nextafter", without="gradient")
binary("copysign", *WITH_NUMBER)
binary("ldexp", S(T(5), T(5, low=0, dtype="int32")).only(*FLOATS), edges=[0.0, 1.0, -2.5, inf, nan])
binary("heaviside", errors=[S(T(3), T(3, dtype="int64"))])
binary("xlogy special.xlog1py", *WITH_NUMBER, *FROM_NUMBER, right=POSITIVE)
binary("maximum minimum fmax fmin", S(T(values=[1, 2, 3]), T(values=[3, 2, 1])))
binary("complex polar", left=POSITIVE, dtypes=FLOATS, errors=[S(T(3), T(3, dtype="float64"))])

DIVISION = {
    "right": {"low": 1},
    "edges": [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e6, inf, -inf, nan],
    "dtypes": (*FLOATS, *INTEGERS),
    "errors": [S(T(3, dtype="int64"), 0)],
}
NEGATIVE_DIVISOR = S(T(37), T(37, high=-1)).only(*FLOATS, "int64", "int8")
binary("remainder", NEGATIVE_DIVISOR, *WITH_NUMBER, *FROM_NUMBER, **DIVISION)
binary("fmod floor_divide", NEGATIVE_DIVISOR, *WITH_NUMBER, **DIVISION)

binary("logical_and logical_or logical_xor", S(T(5), T(5, dtype="bool")))
binary(
    "isclose",
    S(T(37), T(37), 0.5, 0.25),
    S(exactly(EDGES), exactly(EDGES), equal_nan=True).only(*FLOATS),
)
binary("allclose", S(T(9), T(9), atol=100.0), without="meta")
op("equal", *pairs(), S(T(values=[1, 0]), T(values=[1, 0])), dtypes=ALL, without="meta")

WHOLE = INTEGERS + BOOL
op("bitwise_not", *singles()[:-1], dtypes=WHOLE, errors=[S(T(3, dtype="float32"))])
for name in ("gcd", "lcm"):
    op(name, *pairs()[:-1], dtypes=INTEGERS, errors=[S(T(3, dtype="float32"), T(3))])
for name in ("and", "or", "xor", "left_shift", "right_shift"):
    numbers = S(T(5), 3), S(3, T(5)), S(T(5), T(5, dtype="uint8")), S(T(300), T(300, high=70))
    op(f"bitwise_{name}", *pairs()[:-1], *numbers, dtypes=WHOLE)
for name in ("and_", "or_", "xor", "lshift", "rshift", "pow", "mod", "floordiv"):
    for form in (name, f"i{name.rstrip('_')}"):
        op(
            f"operator_{form}",
            S(T(5), T(5, low=1, high=4)),
            S(T(5), 2),
            S(7, T(5, low=1, high=4)),
            call=lambda lib, a, b, f=form: getattr(operator, f)(a, b),
            dtypes=("int64", "uint8"),
        )

op(
    "clamp",
    *singles(-1, 1),
    S(T(37), 0.5),
    S(T(37), max=1),
    S(T(37), 1, 0),
    S(T(5), nan, 1).only(*FLOATS),
    S(T(3, 9), T(9), T(3, 1)),
    S(T(9), None, T(3, 9)),
    dtypes=REAL,
    errors=[S(T(3))],
)
op("clip", S(T(9), -1, 1), S(T(9), T(9)))
binary("clamp_min clamp_max", *WITH_NUMBER, dtypes=REAL)
op(
    "lerp",
    S(T(3, 37), T(37), 0.3),
    S(T(3, 37), T(37), T(3, 1)),
    S(T(5), T(5), 0.1j).only(*COMPLEX),
    dtypes=FLOATING + COMPLEX,
)
for name in ("addcmul", "addcdiv"):
    op(name, S(T(3, 37), T(37), T(3, 1, low=1)), S(T(), T(5), T(5, low=1), value=2), dtypes=NUMBERS)


def activation(names, *arguments, inplace=True, **options):
    for name in names.split():
        samples = [S(T(37, low=-8, high=8), *extra) for extra in arguments]
        unary(f"nn.functional.{name}", *samples, ZERO, low=-8, high=8, **options)
        if inplace:
            op(
                f"{name}_inplace",
                S(T(37, low=-8, high=8)),
                call=lambda lib, x, f=name: getattr(lib.nn.functional, f)(x * 1, inplace=True),
                dtypes=("float32",),
            )


FINITE = [0.0, -0.0, 1.0, -2.5, 1e-40, 100.0, -100.0, 1e6, nan]
activation("relu relu6 selu hardswish silu mish")
# PyTorch's slope is a float32 sixth in every dtype.
activation("hardsigmoid", dtypes=("float32", *HALVES))
activation("leaky_relu elu celu", [0.3], [-2.0])
activation("hardtanh", [-2, 3], errors=[S(T(3), 1, 0)])
activation("rrelu", [0.1, 0.5], [0.1, 0.5, True], seeded=True, without="layouts strides")
activation("softsign tanhshrink", inplace=False)
activation("logsigmoid", inplace=False, without="strides")
activation("softplus", [2.0, 5.0], inplace=False)
activation("hardshrink", [2.0], inplace=False)
activation("softshrink", [2.0], inplace=False, errors=[S(T(3), -1.0)])
unary(
    "nn.functional.gelu",
    S(T(3, 37, low=-8, high=8), approximate="tanh"),
    S(exactly(FINITE * 5), approximate="tanh").only(*FLOATS),
    low=-8,
    high=8,
    edges=FINITE,
    errors=[S(T(3), approximate="fast")],
)
op("nn.functional.threshold", *singles(1, 5), dtypes=REAL)
op(
    "nn.functional.prelu",
    S(T(2, 3, 5), T(3)),
    S(T(2, 3, 4, 5, channels_last=True), T(3)),
    S(T(5), T(1)),
    S(T(), T()),
    dtypes=FLOATING,
    errors=[S(T(2, 3), T(4)), S(T(2, 3), T(1, 3)), S(T(), T(2)), S(T(3), T(1, dtype="float64"))],
)

# Several of PyTorch's float64 special functions are good to only seven digits or so.
SPECIAL = {"dtypes": (*FLOATING, "int64"), "edges": [0.0, 1.0, -1.0, 0.5, -2.5, nan]}
ROUGH = {**SPECIAL, "tolerance": 1000, "dtypes": ("float64", "int64")}
unary("erf erfc special.erfcx special.ndtr special.log_ndtr", dtypes=REAL)
unary("erfinv", low=-0.99, high=0.99, dtypes=REAL)
unary("logit", S(T(37), 0.1), low=0.01, high=0.99, dtypes=REAL)
unary("special.ndtri special.entr", low=0.01, high=0.99, dtypes=REAL)
unary("lgamma digamma special.gammaln special.psi", low=0.1, high=20, **SPECIAL)
unary("i0 special.i0e special.i1 special.i1e", ZERO, low=-10, high=10, **SPECIAL)
unary("special.airy_ai", low=-12, high=12, **{**ROUGH, "tolerance": 5000})
unary("special.spherical_bessel_j0", low=-12, high=12, **SPECIAL)
unary("special.expit special.exp2 special.expm1 special.log1p special.round", **SPECIAL)
for name in ("j0", "j1", "y0", "y1"):
    unary(f"special.bessel_{name}", low=0.1, high=30, **ROUGH)
for name in ("modified_bessel_i", "modified_bessel_k", "scaled_modified_bessel_k"):
    unary(f"special.{name}0 special.{name}1", low=0.1, high=30, **SPECIAL)
for name in ("polygamma", "special.polygamma"):
    orders = [S(n, T(19, low=0.1, high=30)) for n in range(4)]
    op(name, *orders, S(2, T(values=[-2.5, -0.25])), errors=[S(-1, T(3))], without="method inplace")
op("Tensor.polygamma", S(T(9, low=0.1), 2))
op("Tensor.polygamma_", S(T(9, low=0.1), 2), without="gradient")
op(
    "mvlgamma",
    S(T(9, low=2), 3),
    S(T(low=1), 1),
    S(T(3, low=160), 300).only("float64"),
    dtypes=REAL,
    errors=[S(T(3), 0)],
)
GAMMA = {"left": {"low": 0.1, "high": 30}, "right": {"low": 0.1, "high": 30}, "tolerance": 4}
binary("igamma igammac", edges=[0.0, 1.0, -1.0, inf], dtypes=FLOATING, without="gradient", **GAMMA)
for name in ("igamma", "igammac", "special.zeta"):
    op(
        f"{name}_slope",
        S(T(9, low=2, grad=False), T(9, low=0.5)),
        call=lambda lib, a, x, f=name: operator.attrgetter(f)(lib)(a, x),
    )
binary(
    "special.zeta",
    *WITH_NUMBER,
    *FROM_NUMBER,
    left={"low": 1.5},
    right=POSITIVE,
    edges=[0.0, 1.0, -1.0, 0.5, 2.0, -2.5],
    dtypes=(*FLOATS, "int64"),
)
for name in (
    *(f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"),
    *("hermite_polynomial_h", "hermite_polynomial_he"),
    *("laguerre_polynomial_l", "legendre_polynomial_p"),
):
    samples = S(T(3, 19), T(19, low=-2, high=12)), S(T(5), 3), S(0.5, T(5, low=0, high=9))
    op(f"special.{name}", *samples, dtypes=("float64", "int64"))

LIST = [T(3, low=1), T(2, 2, low=1)]
op("_foreach_sqrt", S(LIST), errors=[S([])], without="method out")
op("_foreach_norm", S(LIST), S(LIST, 1), without="method out")
for name in ("add", "mul", "div", "maximum", "pow"):
    samples = S(LIST, LIST), S(LIST, 2), S(LIST, [2, 3])
    op(f"_foreach_{name}", *samples, errors=[S(LIST, [T(3)])], without="method out")
op("_foreach_addcdiv", S(LIST, LIST, LIST, value=2), S(LIST, LIST, LIST, [2, 3]), without="out")
op("_foreach_lerp_", S(LIST, LIST, 0.25), without="gradient out meta")

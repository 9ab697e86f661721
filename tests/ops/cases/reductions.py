"""Sums, extremes, moments, norms, softmax and scans."""

from math import inf, nan

from tests.ops.table import (
    ALL,
    BOOL,
    COMPLEX,
    FLOATING,
    FLOATS,
    INTEGERS,
    REAL,
    Index,
    Lib,
    S,
    T,
    op,
)

INEXACT = FLOATING + COMPLEX
WITH_NAN = [[1.0, nan, 3.0, nan], [2.0, -inf, inf, 2.0], [nan, nan, nan, nan]]
BAD_DIM = [S(T(2, 3), 2), S(T(2, 3), -3)]


def along(**elements):
    """Calls with one dimension, which fill vectors and leave a tail in either direction."""
    return [
        S(T(3, 37, **elements), 1),
        S(T(19, 18, **elements), 0),
        S(T(2, 3, 4, 5, channels_last=True, **elements), -2),
        S(T(**elements), 0),
        S(T(0, 3), 1),
    ]


def over(**elements):
    """Calls with any number of dimensions."""
    return [
        *along(**elements),
        S(T(3, 4, 5, **elements)),
        S(T(3, 4, 5, **elements), (0, 2)),
        S(T(2, 3, 4, 5, channels_last=True, **elements), (0, -1), keepdim=True),
    ]


def large(**elements):
    return [
        S(T(3, 70_001, **elements), 1),
        S(T(1301, 203, **elements), 0),
        S(T(7, 150, 301, **elements), 1),
    ]


SUMS = {"large": [*large(low=0), S(T(9, 40, 700, low=0), (0, 2))], "tolerance": 2}
WIDENED = S(T(3, 5), 1, dtype=Lib("float64")).only(*REAL)
op("sum", *over(), S(T(0, 3), 0), WIDENED, dtypes=ALL, errors=[*BAD_DIM, S(T(3), (0, 0))], **SUMS)
op("mean", *over(), S(T(0, 3), 0), WIDENED, dtypes=ALL, errors=BAD_DIM, **SUMS)
for name in ("nansum", "nanmean"):
    op(name, *over(), S(T(values=WITH_NAN[:1]), 1), dtypes=FLOATING)
op("prod", *along(low=0.5, high=1.5), S(T(2, 3)), S(T(0)), dtypes=FLOATS + COMPLEX + INTEGERS)
op(
    "prod_with_zeros",
    S(T(values=[[0.0, 2.0, 3.0], [0.0, 5.0, 0.0], [1.0, 2.0, 3.0]])),
    call=lambda lib, x: (x.prod(), x.prod(0), x.prod(1, keepdim=True), x.cumprod(1)),
)
op("trace", S(T(3, 3)), S(T(2, 5)), dtypes=FLOATS + INTEGERS + COMPLEX, errors=[S(T(3))])

EMPTY = S(T(0, 3), 0)
for name in ("amax", "amin"):
    TIES = S(T(values=[[1, 3, 3], [0, 0, 2]]), 1)
    op(name, *over(), TIES, dtypes=REAL + BOOL, errors=[EMPTY, S(T(0))], large=large())
for name in ("max", "min", "argmax", "argmin"):
    op(
        name,
        *along(),
        S(T(3, 4, 5)),
        S(T(3, 4), 1, True),
        S(T(values=WITH_NAN), 0).only(*FLOATING),
        S(T(values=WITH_NAN), 1).only(*FLOATING),
        dtypes=REAL + BOOL,
        errors=[EMPTY, S(T(0)), *BAD_DIM],
        large=large(),
    )
op("max_of_two", S(T(3, 4), T(4)), call=lambda lib, a, b: (lib.max(a, b), a.min(b)))
op("aminmax", S(T(3, 4)), S(T(3, 4), dim=1), S(T(3, 4), dim=0, keepdim=True), dtypes=REAL)
for name in ("any", "all"):
    op(name, *over(), EMPTY, S(T(0)), S(T(2, 3), ()), dtypes=ALL, errors=BAD_DIM, large=large())
op("count_nonzero", *along(), S(T(3, 4)), S(T(3, 4, 5), (0, 2)), dtypes=ALL)

for name in ("var", "std", "var_mean", "std_mean"):
    op(
        name,
        S(T(3, 37), 1),
        S(T(19, 18), 0, False, True),
        S(T(3, 4, 5)),
        S(T(3, 4, 5), False),
        S(T(2, 3, 4, 5, channels_last=True), (0, 3), correction=0.5, keepdim=True),
        dtypes=ALL,
        errors=BAD_DIM,
        large=large(low=1),
    )
op(
    "cov",
    S(T(3, 7)),
    S(T(7), correction=0),
    S(T(3, 4), fweights=Index(values=[1, 2, 0, 3]), aweights=T(4, low=0.5, grad=False)).only(
        *FLOATS
    ),
    dtypes=FLOATS + COMPLEX,
    errors=[S(T(2, 2, 2)), S(T(2, 2), fweights=Index(values=[1, -1])), S(T(2, 2), aweights=T(3))],
)
op("corrcoef", S(T(3, 7)), S(T(7)), dtypes=FLOATS + COMPLEX, without="gradient")

ORDERS = (2, 1, 0, 0.5, 3, -1.5, inf, -inf)
op(
    "linalg.vector_norm",
    *(S(T(3, 4, 5, low=0.2), order, (0, 2)) for order in ORDERS),
    *(S(T(3, 18), order, 1, True) for order in (2, 1, inf)),
    S(T()),
    S(T(0, 3), 2, 0),
    S(T(3), dtype=Lib("float64")),
    dtypes=INEXACT,
    errors=[S(T(0), inf), S(T(3), dtype=Lib("float16")), S(Index(3))],
    large=[S(T(300, 500), 2, dim) for dim in (0, 1)],
)
op(
    "norm",
    S(T(3, 4)),
    S(T(3, 4), 1, 1, True),
    S(T(3, 4, 5), "fro", (0, 2)),
    S(T(3, 4), "nuc"),
    dtypes=FLOATS + COMPLEX,
    tolerance=10,
)
op("norm_except_dim", S(T(3, 4, 5)), S(T(3, 4), 1, 1), S(T(3), 2, 0), S(T(3, 4), 2, -1))
op("dist", S(T(3, 4), T(4)), S(T(3, 4), T(3, 4), 3), dtypes=FLOATS + COMPLEX)
op("renorm", S(T(4, 3, 2), 2, 0, 2.5), S(T(4, 3), 1, -1, 4), errors=[S(T(3), 2, 0, 1)])

for name in ("softmax", "log_softmax"):
    op(
        name,
        *along(),
        S(T(3, 5), 1, Lib("float64")),
        S(T(2, 70, 3), 1),
        S(T(values=[[1000.0, -inf, 0.0], [1.0, nan, 2.0], [-inf, -inf, -inf]]), 1),
        dtypes=FLOATING,
        errors=BAD_DIM,
        large=large(),
    )
for name in ("special.softmax", "special.log_softmax", "special.logsumexp"):
    op(name, S(T(3, 5), 1))
for name in ("softmax", "log_softmax", "softmin"):
    op(f"nn.functional.{name}", S(T(3, 5), 1), S(T(3, 5), dim=0, dtype=Lib("float64")))
op(
    "logsumexp",
    *along(),
    S(T(3, 4, 5, low=500), (0, 2), True),
    EMPTY,
    dtypes=REAL,
    errors=BAD_DIM,
    large=large(),
)

op("cumsum", *along(), WIDENED, dtypes=ALL, errors=BAD_DIM, large=large(low=0))
op("cumprod", *along(low=0.5, high=1.5), dtypes=FLOATS + COMPLEX + INTEGERS, errors=BAD_DIM)
op("logcumsumexp", *along(), S(T(9, low=-900, high=900), 0).only("float64"), dtypes=FLOATING)
for name in ("cummax", "cummin"):
    op(name, *along(), S(T(values=WITH_NAN), 1).only(*FLOATS), dtypes=REAL + BOOL, errors=BAD_DIM)

op(
    "diff",
    S(T(3, 5)),
    S(T(5, 3), 2, 0),
    S(T(3), 7),
    S(T(3, 4), prepend=T(3, 1), append=T(3, 2)),
    dtypes=ALL,
    errors=[S(T()), S(T(3), -1), S(T(3, 4), prepend=T(3))],
)
COORDINATES = T(values=[0.0, 0.5, 2.0, 2.25, 4.0])
op(
    "gradient",
    S(T(4, 5)),
    S(T(4, 5), spacing=0.5, dim=1, edge_order=2),
    S(T(4, 5), spacing=[2, 0.5]),
    *(S(T(4, 5), spacing=[COORDINATES], dim=[1], edge_order=order) for order in (1, 2)),
    errors=[S(T(1)), S(T(4), edge_order=3), S(T(4), spacing=[1, 2])],
    tolerance=5,
)
for name in ("trapezoid", "trapz", "cumulative_trapezoid"):
    op(
        name,
        S(T(3, 5)),
        S(T(5, 3), T(5), dim=0),
        S(T(3, 5), T(3, 5)),
        S(T(3, 5), dx=0.5, dim=0),
        dtypes=FLOATS + COMPLEX + ("int64",),
        errors=[S(T(3, 5), T(4))],
    )
op(
    "segment_reduce",
    *(S(T(6, 2), how, lengths=Index(values=[2, 1, 3])) for how in ("sum", "mean", "max", "prod")),
    S(T(2, 4), "min", offsets=Index(values=[[0, 1, 4], [0, 4, 4]]), axis=1, initial=1),
    errors=[S(T(6), "sum", lengths=Index(values=[2, 1])), S(T(6), "sum")],
    without="second",
)

"""Sorting, order statistics, searches and histograms."""

from math import inf, nan

from tests.ops.table import BOOL, FLOATING, FLOATS, REAL, Index, S, T, op

ORDERED = REAL + BOOL
# The dtypes with room for a few hundred distinct values.
ROOMY = (*FLOATS, "int64", "int32", "int16")
EDGES = T(values=[1.0, nan, -0.0, inf, 0.0, -inf, nan, -1.0])


def distinct(*shape):
    return T(*shape, distinct=True)


def ascending(torch, tensor):
    return tensor.sort().values


for name in ("sort", "argsort"):
    op(
        name,
        S(distinct(3, 5)),
        S(distinct(5, 3), 0, True),
        S(T()),
        S(T(0, 3)),
        S(T(2, 90), stable=True),
        S(T(50, 2), stable=True, dim=0, descending=True),
        *(S(EDGES, stable=True, descending=down).only(*FLOATING) for down in (False, True)),
        dtypes=ORDERED,
        errors=[S(T(3), 1)],
        large=[S(T(100_003), stable=True), S(T(300, 301), stable=True, dim=0)],
    )
op("msort", S(distinct(5, 3)), S(T()), dtypes=REAL)
op(
    "topk",
    *(S(distinct(2, 150), k) for k in (0, 3, 40, 140)),
    S(distinct(7, 3), 2, 0, False),
    S(T(), 1),
    dtypes=ROOMY,
    errors=[S(T(3), 4), S(T(3), -1)],
    large=[S(distinct(30, 3001), 10), S(distinct(90_001), 1000)],
)
op(
    "kthvalue",
    S(distinct(2, 150), 100),
    S(distinct(7, 3), 2, 0, True),
    S(T(), 1),
    dtypes=ROOMY,
    errors=[S(T(3), 0), S(T(3), 4), S(T(0), 1)],
)
for name in ("median", "nanmedian"):
    op(
        name,
        S(T(3, 4)),
        S(T(2, 150), 1),
        S(T(6, 3), 0, True),
        S(T(values=[1.0, nan, 3.0, 2.0]), 0).only(*FLOATING),
        dtypes=REAL,
        errors=[S(T(0, 3), 0)],
    )
op("mode", S(T(values=[[2, 1, 2, 1, 0], [3, 3, 5, 3, 5]])), S(distinct(4, 3), 0, True), dtypes=REAL)
for name in ("quantile", "nanquantile"):
    op(
        name,
        S(T(3, 5), 0.4),
        S(T(values=[[1.0, nan, 3.0], [4.0, 2.0, 0.0]]), 0.3, 1),
        *(
            S(T(6, 3), T(values=[0.1, 0.55, 0.95]), 0, True, interpolation=how)
            for how in ("linear", "lower", "higher", "midpoint", "nearest")
        ),
        errors=[S(T(3), 1.5), S(T(0), 0.5), S(T(3), 0.5, interpolation="cubic")],
    )

ROWS = T(values=[[1, 2], [0, 5], [0, 5], [1, 2], [1, 0]])
for name in ("unique", "unique_consecutive"):
    op(
        name,
        S(T(4, 20)),
        S(T(0)),
        S(T(), return_inverse=True),
        *(S(ROWS, return_inverse=True, return_counts=True, dim=dim) for dim in (None, 0, 1)),
        dtypes=ORDERED,
        without="gradient meta",
    )

op(
    "searchsorted",
    S(T(9, make=ascending), T(3, 4)),
    S(T(2, 9, make=ascending), T(2, 5), right=True, out_int32=True),
    S(T(9, make=ascending), 1, side="right"),
    S(T(values=[3, 1, 2]), T(5), sorter=Index(values=[1, 2, 0])),
    S(T(0), T(3)),
    S(T(5, make=ascending), EDGES).only(*FLOATS),
    dtypes=REAL,
    errors=[S(T(2, 3), T(3, 3)), S(T(3), 1, side="up"), S(T(1), T(1), sorter=Index(values=[1]))],
    large=[S(T(1000, make=ascending), T(50_000))],
)
op(
    "bucketize",
    S(T(3, 4), T(9, make=ascending)),
    S(0.5, T(9, make=ascending), right=True),
    dtypes=REAL,
    errors=[S(T(3), T(2, 2))],
)
op(
    "isin",
    S(Index(3, 9, below=20), T(30)),
    S(T(3, 9), T(0), invert=True),
    S(T(9), 2),
    S(2, T(9)),
    dtypes=("int64", "int8", "float32"),
)

COUNTED = {"without": "gradient meta"}
op(
    "bincount",
    S(Index(30, below=7)),
    S(Index(30, below=7), T(30), minlength=9),
    S(Index(0), minlength=2),
    errors=[S(Index(values=[1, -1])), S(Index(2, 2, below=2)), S(Index(3, below=2), T(2))],
    **COUNTED,
)
op(
    "histc",
    S(T(5, 40)),
    S(T(200), 7, -1, 1),
    S(T(values=[2.0, 2.0]), 4),
    errors=[S(T(3), 0), S(T(3), 2, 1, 0), S(EDGES)],
    **COUNTED,
)
op(
    "histogram",
    S(T(5, 40), 9),
    S(T(200), 5, range=(-1.0, 1.0), weight=T(200, low=0), density=True),
    S(T(200), T(6, make=ascending)),
    errors=[S(T(3), 0), S(T(3), 2, weight=T(2))],
    **COUNTED,
)
op(
    "histogramdd",
    S(T(90, 2), 3),
    S(T(9, 10, 2), [2, 4], weight=T(9, 10, low=0), density=True),
    S(T(90, 2), [T(4, make=ascending), T(3, make=ascending)]),
    errors=[S(T(3), 2), S(T(3, 2), [2])],
    **COUNTED,
)

"""Operators that read or write the elements that an index or a mask chooses."""

from tests.ops.table import ALL, FLOATS, REAL, Index, Mask, S, T, mostly_zero, op

CUBE = T(2, 3, 4)
BIG = T(301, 257)
# Elements are only moved, so one dtype of each size is enough.
SIZES = (*FLOATS, "bfloat16", "bool", "complex128")
SUMMED = (*FLOATS, "int64", "int32", "uint8", "bool", "complex64", "complex128")
ALL_OF = slice(None)

op(
    "index",
    S(CUBE, (Index(5, below=2),)),
    S(CUBE, (ALL_OF, Index(2, 1, below=3), Index(3, below=4, dtype="int32"))),
    S(CUBE, (Index(values=[-1, 0]), ALL_OF, Index(values=[-4, 3]))),
    S(CUBE, (Mask(2, 3),)),
    S(CUBE, (..., Mask(4))),
    S(T(2, 3, 4, 5, channels_last=True), (Index(3, below=2),)),
    S(T(0, 3), (Index(0, below=1),)),
    call=lambda lib, x, index: x[index],
    dtypes=SIZES,
    errors=[
        S(CUBE, (Index(values=[2]),)),
        S(CUBE, (Index(values=[-3]),)),
        S(CUBE, (Mask(3),)),
        S(CUBE, (T(2),)),
        S(CUBE, (Index(2, below=2), Index(3, below=2))),
        S(T(0, 3), (Index(values=[0]),)),
    ],
    large=[
        S(BIG, (Index(400, below=301),)),
        S(BIG, (ALL_OF, Index(400, below=257))),
        S(BIG, (Index(50000, below=301), Index(50000, below=257))),
        S(BIG, (Mask(301, 257),)),
    ],
)
op(
    "index_put",
    S(CUBE, (Index(values=[1, 0]), Index(values=[-1, 1])), T(2, 4)),
    S(CUBE, (Index(9, below=2),), T(3, 1), True),
    S(CUBE, (Mask(2, 3),), T(4)),
    S(CUBE, (Mask(2, 3, 4),), T(), True),
    dtypes=SUMMED,
    errors=[
        S(CUBE, (Index(values=[2]),), T()),
        S(CUBE, (Index(values=[1]),), T(5)),
        S(CUBE, (Index(values=[1]),), T(4, dtype="int64")),
    ],
    large=[S(T(50, 40), (Index(2000, below=50),), T(2000, 40), True)],
    tolerance=4,
)
op(
    "gather",
    S(CUBE, 1, Index(2, 5, 3, below=3)),
    S(CUBE, -1, Index(1, 2, 6, below=4, dtype="int32")),
    S(T(), 0, Index(below=1)),
    S(T(), 0, Index(3, below=1)),
    S(T(3), 0, Index(below=3)),
    S(CUBE, 0, Index(0, below=1)),
    dtypes=SIZES,
    errors=[
        S(T(3), 0, Index(values=[3])),
        S(T(3), 0, Index(values=[-1])),
        S(T(3), 0, T(2)),
        S(T(3), 1, Index(values=[0])),
        S(CUBE, 0, Index(2, below=2)),
        S(CUBE, 0, Index(2, 4, 4, below=2)),
    ],
    large=[S(BIG, 0, Index(200, 257, below=301)), S(BIG, 1, Index(301, 200, below=257))],
)

DISTINCT = Index(values=[[2, 0], [1, 2]])
CROWDED = [
    S(T(3, 4), 0, Index(5, 4, below=3), T(5, 4)),
    S(T(3, 4), -1, Index(2, 6, below=3), T(2, 6)),
    S(T(), 0, Index(below=1), T()),
    S(T(3), 0, Index(0, below=1), T(0)),
]
BAD_SCATTERS = [
    S(T(3), 0, Index(values=[3]), T(1)),
    S(T(3), 0, Index(values=[0, 1]), T(1)),
    S(T(3), 0, Index(values=[0]), T(1, dtype="int64")),
    S(T(3, 1), 0, Index(2, 2, below=3), T(2, 2)),
]
op(
    "scatter",
    S(T(3, 4), 1, DISTINCT, T(2, 2)),
    S(T(3, 4), 0, DISTINCT, T(3, 3)),
    S(T(3, 4), 1, DISTINCT, 1),
    S(T(3, 4), 1, Index(3, 5, below=4), 1, reduce="add"),
    S(T(3, 4), 1, Index(3, 5, below=4), T(3, 5), reduce="multiply").only(*FLOATS),
    dtypes=SIZES,
    errors=[*BAD_SCATTERS, S(T(3), 0, Index(values=[0]), 1, reduce="mean")],
)
op(
    "scatter_add",
    *CROWDED,
    dtypes=SUMMED,
    errors=BAD_SCATTERS,
    large=[S(BIG, dim, Index(301, 257, below=200), BIG) for dim in (0, 1)],
)
op(
    "scatter_reduce",
    *(
        S(*sample.args, reduce, include_self=included)
        for sample in CROWDED
        for reduce in ("sum", "prod", "mean", "amax", "amin")
        for included in (True, False)
    ),
    S(T(3, 4, make=mostly_zero), 0, Index(2, 4, below=3), T(2, 4, make=mostly_zero), "prod"),
    dtypes=(*FLOATS, "int64", "int8"),
    errors=[S(*CROWDED[0].args, "median")],
    large=[S(BIG, 1, Index(301, 257, below=200), BIG, "amax")],
)

op(
    "index_select",
    *(S(CUBE, dim, Index(5, below=2)) for dim in range(3)),
    S(CUBE, 1, Index(below=3, dtype="int32")),
    S(CUBE, 1, Index(0, below=1)),
    S(T(), 0, Index(1, below=1)),
    dtypes=SIZES,
    errors=[S(T(3), 0, Index(values=[3])), S(T(3), 0, Index(2, 2, below=3)), S(T(3), 0, T(1))],
    large=[S(BIG, dim, Index(400, below=257)) for dim in (0, 1)],
)
op(
    "index_add",
    S(CUBE, 1, Index(5, below=3), T(2, 5, 4)),
    S(CUBE, -1, Index(2, below=4, dtype="int32"), T(2, 3, 2), alpha=2),
    S(T(), 0, Index(1, below=1), T()),
    dtypes=SUMMED,
    errors=[
        S(T(3), 0, Index(values=[3]), T(1)),
        S(T(3), 0, Index(values=[0]), T(2)),
        S(CUBE, 0, Index(values=[0]), T(1, 3, 3)),
    ],
    large=[S(T(50, 40), 0, Index(2000, below=50), T(2000, 40))],
    tolerance=4,
)
op(
    "index_copy",
    S(CUBE, 2, Index(values=[3, 0]), T(2, 3, 2)),
    S(T(3), 0, Index(values=1), T()),
    dtypes=SIZES,
    errors=[S(T(3), 0, Index(values=[3]), T(1)), S(T(3), 0, Index(values=[0]), T(2))],
)
op(
    "index_fill",
    S(CUBE, 1, Index(values=[-1, 0, 0]), 1),
    S(CUBE, 2, Index(values=[1, 1, 3]), T()),
    S(T(), 0, Index(values=[0]), 1),
    dtypes=SIZES,
    errors=[S(T(3), 0, Index(values=[3]), 1), S(T(3), 0, Index(values=[0]), T(1))],
)
op(
    "index_reduce",
    *(
        S(CUBE, 1, Index(4, below=2), T(2, 4, 4), reduce, include_self=included)
        for reduce in ("prod", "mean", "amax", "amin")
        for included in (True, False)
    ),
    S(T(), 0, Index(1, below=1), T(), "mean"),
    dtypes=(*FLOATS, "int64"),
    errors=[S(T(3), 0, Index(values=[0]), T(1), "sum")],
)
op(
    "take",
    S(CUBE, Index(values=[[-24, 23], [5, 5]])),
    S(T(), Index(below=1)),
    dtypes=SIZES,
    errors=[S(T(3), Index(values=[3])), S(T(0), Index(values=[0])), S(T(3), T(1))],
)
op(
    "put",
    S(CUBE, Index(values=[[-24, 23], [5, 6]]), T(4)),
    S(CUBE, Index(9, below=4), T(3, 3), True),
    dtypes=SUMMED,
    errors=[S(T(3), Index(values=[3]), T(1)), S(T(3), Index(values=[0]), T(2))],
)
op(
    "take_along_dim",
    S(CUBE, Index(2, 1, 5, below=4), 2),
    S(T(1, 3), Index(4, 2, below=3), 1),
    S(T(5), Index(3, below=5)),
    errors=[S(CUBE, Index(2, below=2), 0), S(T(3), T(1), 0)],
)
op(
    "unravel_index",
    S(Index(2, 3, below=24), (2, 3, 4)),
    S(Index(below=5), 5),
    dtypes=["int64"],
    errors=[S(Mask(2), (2,)), S(Index(2, below=2), (-2,))],
    without="strides aliasing",
)

SPARSE = [S(T(*shape, make=mostly_zero)) for shape in [(3, 4, 5), (40,), (1,), (), (0, 2)]]
op("nonzero", *SPARSE, dtypes=ALL, large=[S(T(301, 257, make=mostly_zero))])
op("argwhere", *SPARSE)
op("where", *SPARSE, dtypes=("bool", "float32"), without="out method")
op(
    "nonzero_static",
    *(S(*sample.args, size=size, fill_value=7) for sample in SPARSE for size in (0, 2, 50)),
    dtypes=REAL[:1],
    errors=[S(CUBE, size=-1)],
)
op(
    "masked_select",
    S(CUBE, Mask(2, 3, 4)),
    S(T(3, 1), Mask(2, 1, 4)),
    S(T(), Mask(values=True)),
    S(T(), Mask(values=False)),
    dtypes=SIZES,
    errors=[S(CUBE, CUBE), S(CUBE, Mask(5))],
    large=[S(BIG, Mask(301, 257))],
)
op(
    "masked_scatter",
    S(CUBE, Mask(2, 3, 4), T(5, 5)),
    S(CUBE, Mask(4), T(24)),
    S(T(4), Mask(3, 4), T(12)),
    S(T(), Mask(values=True), T(2)),
    dtypes=SIZES,
    errors=[S(T(2), Mask(values=[True, True]), T(1)), S(T(2), T(2), T(2))],
)

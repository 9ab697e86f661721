from math import nan

from tests.ops.table import ALL, COMPLEX, FLOATING, FLOATS, HALVES, NUMBERS, S, T, op

# (rows, depth, columns), chosen to reach each loop of the GEMM and to cross each of its edges.
EDGES = [
    (1, 17, 64),  # dot products with a ragged head
    (3, 4101, 7),  # ... in two slices
    (1, 16000, 17),  # ... where a thread is left with one column
    (7, 5, 9),  # two bands of four rows, and a ragged vector
    (13, 33, 65),  # one more than a tile each way
    (16, 130, 515),  # few rows: the transposed product
    (17, 400, 83),  # the right operand read in place, with its last panel packed
    (101, 390, 190),  # several blocks of depth and of columns, and copied rows
    (1100, 9, 70),  # several blocks of a transposed result
    (2, 70, 301),  # sweeps
    (5, 20001, 3),  # summed in parts
]


def Positive(*shape, **options):
    """Long sums of these do not cancel, so that a relative tolerance stays tight."""
    return T(*shape, low=0, high=1, **options)


def transposed(tensor):
    return tensor.mT


def in_every_layout(rows, depth, columns):
    lefts = Positive(rows, depth), Positive(depth, rows, convert=transposed)
    rights = Positive(depth, columns), Positive(columns, depth, convert=transposed)
    return [S(left, right) for left in lefts for right in rights]


def repeated(*sizes):
    return lambda tensor: tensor.expand(sizes)


op(
    "mm",
    S(T(3, 4), T(4, 5)),
    S(T(7, 19), T(19, 21)),
    S(T(2, 35), T(9, 35, convert=transposed)),
    S(T(13, 14), T(14, 15)),
    S(T(30, 17, convert=transposed), T(30, 3)),
    S(T(1, 19), T(19, 77)),
    S(T(5, 1), T(1, 77)),
    S(T(1, 1), T(1, 1)),
    S(T(0, 4), T(4, 5)),
    S(T(3, 0), T(0, 5)),
    S(T(1, 9, convert=repeated(8, 9)), T(9, 1, convert=repeated(9, 20))),
    dtypes=NUMBERS,
    large=[sample for shape in EDGES for sample in in_every_layout(*shape)],
    errors=[S(T(2, 3), T(4, 5)), S(T(3), T(3, 2)), S(T(2, 2), T(2, 2, dtype="float64"))],
)
op(
    "bmm",
    S(T(2, 3, 4), T(2, 4, 5)),
    S(T(0, 3, 4), T(0, 4, 5)),
    S(T(2, 3, 0), T(2, 0, 5)),
    S(T(3, 7, 9), T(9, 18, convert=repeated(3, 9, 18))),
    dtypes=NUMBERS,
    large=[S(T(3000, 3, 3), T(3000, 3, 3)), S(T(3, 70, 90), T(3, 90, 110))],
    errors=[S(T(2, 3, 4), T(1, 4, 5)), S(T(3, 4), T(4, 5)), S(T(2, 3, 4), T(2, 5, 4))],
)


def blends(left, right, *result):
    return [
        S(T(*result), left, right),
        S(T(result[-1]), left, right, beta=2, alpha=3),
        S(T(*result[:-1], 1), left, right, beta=0.5, alpha=-1.5).only(*FLOATING),
        S(T(), left, right, beta=1j, alpha=2 - 1j).only(*COMPLEX),
        S(T(values=nan), left, right, beta=0).only(*FLOATS),
        S(T(*result), left, right, alpha=0),
    ]


op(
    "addmm",
    *blends(T(7, 10), T(10, 19), 7, 19),
    S(T(3, 5), T(3, 0), T(0, 5), beta=2),
    dtypes=NUMBERS,
    large=[
        S(addend, *sample.args, beta=0.5, alpha=2)
        for rows, depth, columns in EDGES[3:7]
        for sample in in_every_layout(rows, depth, columns)[:2]
        for addend in (T(rows, 1), T(columns, rows, convert=transposed))
    ],
    errors=[S(T(4), T(2, 3), T(3, 5)), S(T(2, 2, dtype="float64"), T(2, 2), T(2, 2))],
)

HALF_EDGES = [
    (1, 37, 1001),  # widened in registers, by dots or by sweeps
    (3, 4101, 70),  # ... in two slices
    (15, 300, 131),  # many rows of dots
    (203, 50, 3),  # the transposed product
    (33, 801, 523),  # widened by panels
    (391, 17, 70),  # two cells of rows
]
for dtype in HALVES:
    op(
        f"addmm_{dtype}",
        *blends(T(3, 17), T(17, 35), 3, 35)[:3],
        call=lambda lib, *args, **kwargs: lib.addmm(*args, **kwargs),
        dtypes=[dtype],
        without="gradient second",
        large=[
            S(Positive(columns), *sample.args, beta=0.5, alpha=0.3)
            for rows, depth, columns in HALF_EDGES
            for sample in in_every_layout(rows, depth, columns)
        ],
    )
op("baddbmm", *blends(T(2, 3, 4), T(2, 4, 5), 2, 3, 5), dtypes=NUMBERS)
# PyTorch's addbmm_ alone resizes its tensor, where ours raises as every other in-place form does.
op("addbmm", *blends(T(2, 3, 4), T(2, 4, 5), 3, 5), dtypes=NUMBERS, without="inplace")
op("addbmm_", S(T(3, 5), T(2, 3, 4), T(2, 4, 5)), call=lambda lib, x, a, b: x.clone().addbmm_(a, b))
op("addmv", *blends(T(5, 9), T(9), 5), dtypes=NUMBERS, errors=[S(T(5, 1), T(5, 9), T(9))])
op("addr", *blends(T(3), T(4), 3, 4), dtypes=ALL, errors=[S(T(2, 2), T(3), T(4))])

op(
    "matmul",
    *(
        S(T(*left), T(*right))
        for left in [(4,), (3, 4), (2, 3, 4), (5, 1, 3, 4)]
        for right in [(4,), (4, 6), (2, 4, 6), (1, 2, 4, 1)]
    ),
    S(T(2, 0, 4), T(4, 3)),
    S(T(2, 1, 18, 17), T(3, 17, 2)).only(*HALVES),
    S(T(2, 3, 0), T(0)),
    dtypes=NUMBERS,
    large=[
        S(T(4, 33, 3, 20, convert=lambda x: x.transpose(1, 2)), T(4, 3, 20, 40)),
        S(T(300, 500), T(500)),
        S(T(500), T(500, 301)),
    ],
    errors=[S(T(), T(3)), S(T(3), T(4)), S(T(2, 3, 4), T(3, 4, 5))],
)
op("linalg.matmul", S(T(2, 3, 4), T(4, 5)))
op("mv", S(T(5, 11), T(11)), S(T(3, 0), T(0)), dtypes=NUMBERS, errors=[S(T(3), T(3))])
for name in ("dot", "vdot"):
    op(
        name,
        S(T(19), T(19)),
        S(T(0), T(0)),
        dtypes=NUMBERS,
        large=[S(T(70001), T(70001))],
        errors=[S(T(3), T(4)), S(T(1, 3), T(3))],
    )
op(
    "nn.functional.linear",
    S(T(3, 4), T(5, 4), T(5)),
    S(T(2, 3, 9), T(17, 9), T(17)),
    S(T(2, 3, 4), T(5, 4), T(3, 5)),
    S(T(4), T(5, 4), T(5)),
    S(T(2, 3, 4), T(4)),
    S(T(4), T(4)),
    S(T(0, 4), T(5, 4), T(5)),
    S(T(3, 0), T(5, 0), T(5)),
    S(T(2, 3, 300), T(250, 300), T(250)).only(*HALVES),
    dtypes=NUMBERS,
    large=[
        S(Positive(rows, depth), Positive(columns, depth), T(columns))
        for rows, depth, columns in EDGES
    ],
    errors=[
        S(T(3, 4), T(5, 3)),
        S(T(3, 4), T(5, 4), T(4)),
        S(T(3, 4), T(2, 5, 4)),
        S(T(), T(1, 1)),
    ],
)
op(
    "nn.functional.bilinear",
    S(T(2, 3, 4), T(2, 3, 5), T(6, 4, 5), T(6)),
    S(T(4), T(5), T(6, 4, 5)),
    S(T(0, 4), T(0, 5), T(6, 4, 5)),
    dtypes=FLOATING,
    tolerance=4,
    without="strides",
    errors=[S(T(2, 4), T(3, 5), T(6, 4, 5)), S(T(2, 4), T(2, 5), T(6, 5, 4))],
)

op("outer", S(T(3), T(4)), S(T(0), T(4)), dtypes=ALL, errors=[S(T(3, 1), T(4))])
op("ger", S(T(3), T(4)))
op(
    "inner",
    S(T(2, 3, 4), T(5, 4)),
    S(T(4), T(4)),
    S(T(), T(3)),
    dtypes=NUMBERS,
    errors=[S(T(2, 3), T(2, 1))],
)
op("kron", S(T(2, 3), T(4, 2)), S(T(1, 1, 2), T(3)), S(T(), T(2)), S(T(0, 2), T(2, 2)), dtypes=ALL)
op(
    "tensordot",
    S(T(2, 3, 4), T(3, 4, 5)),
    S(T(2, 3), T(4), 0),
    S(T(2, 3, 4), T(4, 5, 2), ([0, -1], [2, 0])),
    S(T(2, 1), T(3, 4), 1),
    dtypes=NUMBERS,
    errors=[S(T(2, 3), T(4, 2), 1), S(T(2), T(2), -1), S(T(2), T(2), ([1], [0]))],
)
op("linalg.vecdot", S(T(2, 3), T(3)), S(T(4, 3), T(4, 1), dim=0), dtypes=FLOATING + COMPLEX)
op(
    "linalg.multi_dot",
    S([T(2, 9), T(9, 1), T(1, 7), T(7, 3)]),
    S([T(4), T(4, 3), T(3)]),
    S([T(2, 4), T(4)]),
    dtypes=FLOATS + COMPLEX,
    errors=[S([T(2, 2)]), S([T(2, 3), T(3), T(3, 2)]), S([T(2, 3), T(4, 2)])],
)
op("chain_matmul", S(T(2, 3), T(3, 4), T(4, 2)), S(T(2, 3)), without="out")
op(
    "einsum",
    S("ij,jk", T(2, 3), T(3, 4)),
    S("bhqd,bhkd->bqhk", T(2, 3, 4, 5), T(2, 3, 6, 5)),
    S("ii", T(3, 3)),
    S("iji->ji", T(3, 2, 3)),
    S("iii->i", T(3, 3, 3)),
    S("...ij, ...jk -> ...ik", T(2, 1, 3, 4), T(5, 4, 2)),
    S("a...b->b", T(2, 3, 4, 5)),
    S("bA", T(2, 3)),
    S("ij,ij->i", T(3, 1), T(3, 4)),
    S("i,j,->ji", T(2), T(3), T()),
    S("bn,anm,bm->ba", [T(2, 5), T(3, 5, 4), T(2, 4)]),
    S("ij,jk", T(2, 0), T(0, 4)),
    S(T(2, 3, 4), [..., 0, 1], T(4), [1], [0, ...]),
    dtypes=(*FLOATS, *COMPLEX, "int64"),
    without="layout_strides",
    errors=[
        S("ij,jk", T(2, 3)),
        S("ij,jk", T(2, 3), T(4, 2)),
        S("ii", T(2, 3)),
        S("i->ii", T(2)),
        S("i->j", T(2)),
        S("i", T(2, 2)),
        S("i1", T(2, 2)),
        S("..i", T(2, 2)),
        S(T(2), [52]),
    ],
)

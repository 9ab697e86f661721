"""Operators that join, split, repeat and rearrange tensors, and constructors of patterns."""

from tests.ops.table import ALL, COMPLEX, DTYPE, FLOATING, FLOATS, REAL, Index, Lib, S, T, op

CUBE = T(2, 3, 4)
IMAGES = T(2, 3, 4, 5, channels_last=True)
BIG = T(301, 257)
# Elements are only moved, so one dtype of each size is enough.
SIZES = (*FLOATS, "bfloat16", "bool", "complex128")


def mover(name, *samples, dtypes=SIZES, **options):
    op(name, *samples, dtypes=dtypes, **options)


mover(
    "cat",
    S([T(2, 3), T(1, 3), T(0, 3)]),
    S([CUBE, T(2, 1, 4), CUBE], -2),
    S([T(0), T(2, 3), T(0), T(2, 1)], 1),
    S([T(0), T(0)]),
    S([T(40, 1), T(40, 2, dtype="int64"), T(40, 3, dtype="float64")], 1),
    *(S([IMAGES, IMAGES], dim) for dim in range(4)),
    S([IMAGES, T(2, 3, 4, 5)], 1),
    errors=[S([]), S([T()]), S([T(2, 3), T(2, 4)]), S([T(2, 3), T(3)]), S([CUBE], 3)],
    large=[S([BIG, BIG]), S([BIG, T(301, 3), BIG], 1), S([T(3, 30000), T(3, 9001)], 1)],
)
mover(
    "stack",
    *(S([CUBE, CUBE], dim) for dim in (0, 1, -1)),
    *(S([IMAGES, IMAGES], dim) for dim in (0, 2, 4)),
    S([T(), T(), T(dtype="float64")]),
    S([T(0, 2)], 1),
    errors=[S([]), S([T(2), T(3)]), S([T(2)], 2)],
    large=[S([BIG, BIG], -1)],
)
for name in ("hstack", "vstack", "dstack", "column_stack"):
    mover(name, *(S([part, part]) for part in (T(), T(3), T(2, 3), CUBE)), errors=[S([])])
mover(
    "tensor_split",
    S(CUBE, 3, 2),
    S(CUBE, 5),
    S(CUBE, [3, 1, -1, 9], -1),
    S(T(0), 2),
    errors=[S(CUBE, 0), S(T(), 1), S(CUBE, T(2)), S(CUBE, Index(1, 1, below=2))],
)
mover(
    "tensor_split_by_tensor",
    S(CUBE, Index(values=[1, 3]), 2),
    S(CUBE, Index(values=2), 1),
    call=lambda lib, *args: lib.tensor_split(*args),
    without="meta vmap",
)
for name in ("hsplit", "vsplit", "dsplit"):
    mover(name, S(T(4, 2, 6), 2), S(CUBE, [1, 3]), errors=[S(T(), 1), S(CUBE, 5), S(CUBE, 0)])
mover("narrow", S(CUBE, 2, Index(values=-3), 2), errors=[S(CUBE, 2, T(), 1)], without="meta vmap")
mover(
    "movedim",
    S(CUBE, 0, -1),
    S(CUBE, (2, 0), (0, 1)),
    S(T(), 0, 0),
    errors=[S(CUBE, (0, 0), (1, 2)), S(CUBE, (0,), (1, 2)), S(CUBE, 3, 0)],
)
mover("broadcast_to", S(T(3, 1), (2, 3, 4)), errors=[S(T(3), (4,))])
mover("broadcast_tensors", S(T(3, 1), T(4), CUBE), S(T()), errors=[S(T(2), T(3))])
op(
    "broadcast_shapes",
    S((3, 1), 4, ()),
    S((1, 0), (2, 1)),
    S(),
    dtypes=["float32"],
    errors=[S((2,), (3,)), S((-1,))],
)
for rank in (1, 2, 3):
    mover(f"atleast_{rank}d", S(T()), S(T(3)), S(T(2, 3), CUBE), S([T(), T(2)]))
mover(
    "meshgrid",
    S(T(2), T(3), T(), indexing="ij"),
    S([T(2), T(3), T(4)], indexing="xy"),
    S(T(2)),
    errors=[S(CUBE, indexing="ij"), S(T(2), indexing="yx"), S(T(2), Index(2), indexing="ij")],
)
mover("cartesian_prod", S(T(2), T(3), T(2)), S(T(3)), S(T(0), T(2)), errors=[S(CUBE)])
mover(
    "combinations",
    *(S(T(4), r, again) for r in (0, 1, 2, 3, 5) for again in (False, True)),
    S(T(0), 2, True),
    errors=[S(CUBE), S(T(3), -1)],
)

mover(
    "flip",
    *(S(CUBE, dims) for dims in [(0,), (-1, 1), ()]),
    S(IMAGES, (3,)),
    S(T(2, 13, 3), (1,)),
    S(T(), (0,)),
    S(T(0, 2), (0, 1)),
    errors=[S(CUBE, (0, 0)), S(CUBE, (3,))],
    large=[S(BIG, (0,)), S(BIG, (1,))],
)
mover("fliplr", S(CUBE), errors=[S(T(3))])
mover("flipud", S(CUBE), errors=[S(T())])
mover(
    "roll",
    S(CUBE, 5),
    S(CUBE, -7, 2),
    S(CUBE, (1, 2, 3), (1, -1, 1)),
    S(IMAGES, (1, 1), (2, 3)),
    S(T(), 1),
    S(T(0, 2), 1, 0),
    errors=[S(CUBE, (1, 2)), S(CUBE, (1, 2), 0), S(CUBE, 1, 3), S(CUBE, ())],
    large=[S(BIG, (100, -3), (0, 1))],
    without="layout_strides",
)
mover(
    "rot90",
    *(S(CUBE, turns, (2, 0)) for turns in range(-2, 3)),
    errors=[S(T(3)), S(CUBE, 1, (0, -3)), S(CUBE, 1, (0,)), S(CUBE, 1, (0, 3))],
)
mover(
    "Tensor.repeat",
    S(CUBE, 2, 1, 3),
    S(T(3), (2, 2, 1)),
    S(T(), ()),
    S(T(2, 3), 0, 2),
    errors=[S(CUBE, 2), S(T(2), -1), S(T(4), 2**62)],
    large=[S(T(31, 17), 9, 11), S(T(6000, 3), 1, 4), S(T(6000, 3), 2, 1, 2)],
)
mover("tile", S(CUBE, (2,)), S(T(3), (2, 2)))
mover(
    "repeat_interleave",
    S(CUBE, 2),
    S(CUBE, 3, 1),
    S(T(), 2),
    S(CUBE, Index(values=[2, 0, 1]), 1),
    S(CUBE, Index(values=[2]), -1, output_size=8),
    S(Index(values=[1, 0, 3])),
    errors=[
        S(CUBE, -1),
        S(CUBE, Index(values=[1, 2]), 1),
        S(T(2), Index(values=[1, -1])),
        S(T(2), Index(values=[1, 2]), output_size=2),
    ],
)

for name in ("tril", "triu"):
    mover(
        name,
        *(S(CUBE, diagonal) for diagonal in (0, 1, -1, 9, -9, 2**62)),
        S(T(5, 2)),
        S(T(0, 2)),
        errors=[S(T(3))],
        large=[S(BIG, 3)],
    )
    op(
        f"{name}_indices",
        *(S(4, 3, offset, dtype=DTYPE) for offset in (0, 1, -2, 7, -7)),
        S(0, 3),
        S(3, 0),
        dtypes=("int64", "int32"),
        errors=[S(-1, 2)],
    )
op("eye", S(3), S(2, 4, dtype=DTYPE), S(4, 2, dtype=DTYPE), S(0), dtypes=ALL, errors=[S(-1)])
mover("diag", S(T(3)), S(T(3), -2), S(T(3, 4), 1), S(T(3, 4), 9), errors=[S(CUBE), S(T())])
mover("diagflat", S(T(2, 2), 1), S(T()))
mover("diag_embed", S(CUBE), S(T(2, 3), -1, 2, 0), errors=[S(CUBE, 0, 1, 1), S(CUBE, 0, 0, 4)])
mover("block_diag", S(T(2, 3), T(), T(2), T(0, 1), T(1, 1, dtype="float64")), errors=[S(CUBE)])
op("vander", S(T(4)), S(T(3), 5, True), S(T(3), 0), dtypes=(*FLOATS, "int32"), errors=[S(CUBE)])
mover(
    "fill_diagonal_",
    S(T(3, 4), 1),
    S(T(8, 3), 1, True),
    S(T(8, 3), 1),
    S(T(2, 2, 2), 1),
    call=lambda lib, x, *args: x.clone().fill_diagonal_(*args),
    errors=[S(T(3), 1), S(CUBE, 1)],
)

# PyTorch keeps the gaps of a strided input, by copying its whole storage.
for name, sample, error in [
    ("slice", S(CUBE, T(2, 3, 2), 2, 1, None, 2), S(CUBE, T(4))),
    ("select", S(CUBE, T(2, 4), 1, -1), S(CUBE, T(4), 1, 0)),
    ("diagonal", S(CUBE, T(2, 3), 1, 1, 2), S(CUBE, T(2))),
]:
    mover(f"{name}_scatter", sample, errors=[error], without="layout_strides")
# PyTorch's gradient for the input is wrong, so test_strides.py holds ours.
mover(
    "as_strided_scatter",
    S(T(3, 4), T(2, 2), (2, 2), (1, 4), 1),
    errors=[S(T(3), T(4), (4,), (1,)), S(T(3), T(1), (2,), (1,))],
    without="layouts gradient",
)
for name, *args in [
    ("alias",),
    ("diagonal", 1),
    ("expand", (2, 2, 3, 4)),
    ("narrow", 1, 1, 2),
    ("permute", (2, 0, 1)),
    ("select", 1, 2),
    ("slice", 2, 1, 4, 2),
    ("split", 2, 1),
    ("split_with_sizes", (1, 3), 2),
    ("squeeze",),
    ("transpose", 0, 2),
    ("unbind", 1),
    ("unfold", 2, 2, 1),
    ("unsqueeze", 1),
    ("view", (6, 4)),
]:
    op(f"{name}_copy", S(CUBE, *args), without="layouts")
op("as_strided_copy", S(CUBE, (2, 2), (3, 1), 1), without="layouts")
op("t_copy", S(T(2, 3)))
op("view_as_real_copy", S(CUBE), dtypes=COMPLEX)
op("view_as_complex_copy", S(T(3, 2)), without="layouts")

op(
    "arange",
    S(5),
    S(2.5),
    S(0),
    S(1, 2, 0.1),
    S(2**60, 2**60 + 5, 2),
    S(9, 2, -3, dtype=DTYPE),
    S(0.5, 4.5, 1.5, dtype=DTYPE),
    dtypes=REAL,
    errors=[S(0, 1, 0), S(1, 0), S(float("inf")), S(0, 1e30), S(3, dtype=Lib("bool"))],
    large=[S(0, 1000, 0.01)],
)
op("range", S(1, 4), S(1, 2, 0.25), S(9, 2, -3, dtype=DTYPE), errors=[S(0, 1, 0)])
for name in ("linspace", "logspace"):
    op(
        name,
        *(S(0.5, 2, steps, dtype=DTYPE) for steps in (0, 1, 2, 7)),
        S(1j, 2, 4),
        S(T(), T(), 4),
        S(T(), 1.0, 4),
        dtypes=(*FLOATING, *COMPLEX, "int64"),
        errors=[S(0, 1, -1), S(1j, 2, 3, dtype=DTYPE), S(T(2), T(2), 3)],
        large=[S(-1, 1, 50001)],
        without="gradient",
    )
for name in ("hann", "hamming", "blackman", "bartlett", "kaiser"):
    op(
        f"{name}_window",
        *(
            S(points, periodic, dtype=DTYPE)
            for points in (0, 1, 8, 9)
            for periodic in (True, False)
        ),
        errors=[S(-1), S(4, dtype=Lib("int64"))],
    )
for name, options in [
    *((name, {}) for name in ("bartlett", "blackman", "cosine", "hamming", "hann", "nuttall")),
    ("exponential", {"tau": 2.0}),
    ("gaussian", {"std": 1.5}),
    ("kaiser", {"beta": 5.0}),
    ("general_cosine", {"a": [0.5, 0.3, 0.2]}),
    ("general_hamming", {"alpha": 0.7}),
]:
    op(
        f"signal.windows.{name}",
        *(S(M, sym=sym, dtype=DTYPE, **options) for M in (0, 1, 8, 9) for sym in (True, False)),
        errors=[S(-1, **options), S(4, dtype=Lib("int64"), **options)],
        without="out",
    )

"""Operators that give another view of the same memory."""

from tests.ops.table import COMPLEX, FLOATS, Lib, S, T, op

CUBE = T(2, 3, 4)
# Views never look at elements, so one dtype of each size and kind is enough.
SOME = (*FLOATS, "bfloat16", "int64", "bool", "complex128")


def view_op(name, *samples, dtypes=SOME, **options):
    op(name, *samples, dtypes=dtypes, **options)


RESHAPES = [S(CUBE, (6, 4)), S(CUBE, (-1,)), S(CUBE, (2, 1, 3, 2, 2)), S(T(), (1, 1)), S(T(1), ())]
RESHAPES += [S(T(0, 3), (3, 0, 5))]
BAD_RESHAPES = [S(CUBE, (5, 5)), S(CUBE, (-1, -1)), S(CUBE, (-2, 12)), S(T(0, 3), (0, -1))]
view_op("Tensor.view", *RESHAPES, S(CUBE, 4, -1), errors=BAD_RESHAPES)
view_op("reshape", *RESHAPES, errors=BAD_RESHAPES)
view_op("Tensor.view_as", S(CUBE, T(4, 6)), errors=[S(CUBE, T(5))])
view_op("Tensor.reshape_as", S(CUBE, T(4, 6)), errors=[S(CUBE, T(5))])
view_op(
    "view_dtype",
    *(S(CUBE, Lib(dtype)) for dtype in ("int32", "uint8", "int64")),
    call=lambda lib, x, dtype: x.view(dtype),
    dtypes=("float32", "int64"),
    errors=[S(T(3), Lib("int64"))],
)
view_op(
    "as_strided",
    S(T(12), (2, 3), (3, 1)),
    S(T(12), (3, 3), (1, 2), 2),
    S(T(12), (2, 4), (0, 1)),
    errors=[S(T(4), (3, 3), (3, 1)), S(T(4), (2,), (-1,)), S(T(4), (2, 2), (1,))],
    without="layouts",
)
view_op(
    "permute",
    S(CUBE, (2, 0, 1)),
    S(CUBE, (-1, 1, 0)),
    S(T(), ()),
    errors=[S(CUBE, (0, 1)), S(CUBE, (0, 0, 1)), S(CUBE, (0, 1, 3))],
)
view_op("transpose", S(CUBE, 0, 2), S(CUBE, -1, -1), S(T(), 0, -1), errors=[S(CUBE, 0, 3)])
view_op("t", S(T(2, 3)), S(T(3)), S(T()), errors=[S(CUBE)])
view_op("Tensor.T", S(T(2, 3)), S(T(3)))
view_op("Tensor.mT", S(CUBE), errors=[S(T(3))])
# Conjugation is done at once, so a complex result is a copy.
view_op("Tensor.mH", S(CUBE), errors=[S(T(3))], without="aliasing")
view_op(
    "Tensor.expand",
    S(T(3, 1), 2, 3, 4),
    S(T(3, 1), (-1, 0)),
    S(T(), (2,)),
    errors=[S(T(3), 4), S(T(3, 1), 3), S(T(3), -1, 3)],
)
view_op("Tensor.expand_as", S(T(3, 1), CUBE))
view_op(
    "squeeze",
    *(S(T(1, 3, 1), *dims) for dims in [(), (0,), (1,), ((0, -1),)]),
    S(T(), 0),
    errors=[S(CUBE, 3), S(T(1, 1), (0, 0))],
)
view_op("unsqueeze", S(CUBE, 0), S(CUBE, -1), S(CUBE, 2), S(T(), 0), errors=[S(CUBE, 4)])
view_op(
    "select", S(CUBE, 1, 2), S(CUBE, -1, -4), S(T(3), 0, 1), errors=[S(CUBE, 0, 2), S(T(), 0, 0)]
)
view_op(
    "slice",
    S(CUBE, (slice(None), slice(1, None))),
    S(CUBE, (..., slice(-3, 100, 2))),
    S(CUBE, slice(2, 1)),
    S(CUBE, (1, None, slice(None), -1)),
    call=lambda lib, x, index: x[index],
    errors=[S(CUBE, slice(None, None, -1)), S(CUBE, 2), S(CUBE, (0, 0, 0, 0))],
)
view_op(
    "narrow",
    S(CUBE, 2, 1, 2),
    S(CUBE, -2, -2, 2),
    S(CUBE, 0, 2, 0),
    errors=[S(CUBE, 0, 1, 2), S(CUBE, 0, 0, -1), S(CUBE, 0, 3, 0), S(T(), 0, 0, 1)],
)
view_op(
    "split",
    S(CUBE, 3, 2),
    S(CUBE, [1, 0, 2], 1),
    S(T(0), 2),
    errors=[S(CUBE, [1, 2]), S(CUBE, 0), S(T(), 1)],
)
view_op("split_with_sizes", S(CUBE, [3, 1], -1), errors=[S(CUBE, [3, -1])])
view_op("chunk", S(CUBE, 2, 1), S(CUBE, 3, -1), S(CUBE, 5), S(T(0), 3), errors=[S(CUBE, 0)])
view_op("unbind", S(CUBE), S(CUBE, -1), S(T(0, 2)), errors=[S(CUBE, 3), S(T())])
view_op(
    "diagonal",
    S(T(3, 4)),
    S(CUBE, 1, 1, 2),
    S(CUBE, -1, 2, 0),
    S(T(3, 4), 9),
    errors=[S(CUBE, 0, 1, 1), S(T(3))],
)
view_op(
    "Tensor.unfold",
    S(T(7), 0, 3, 2),
    S(CUBE, 1, 2, 1),
    S(T(), 0, 1, 1),
    errors=[S(T(3), 0, 4, 1), S(T(3), 0, 1, 0)],
)
view_op("flatten", S(CUBE), S(CUBE, 1), S(CUBE, 0, -2), S(T()), errors=[S(CUBE, 2, 1)])
view_op(
    "unflatten",
    S(CUBE, 2, (2, 2)),
    S(CUBE, -2, (-1, 1)),
    errors=[S(CUBE, 2, (3, 2)), S(CUBE, 0, ())],
)
view_op("detach", S(CUBE))
view_op("view_as_real", S(CUBE), S(T()), dtypes=COMPLEX, errors=[S(T(2, dtype="float32"))])
view_op("view_as_complex", S(T(3, 2)), S(T(2)), dtypes=FLOATS, errors=[S(T(2, 3))])
view_op("real", S(CUBE), dtypes=COMPLEX + FLOATS)
view_op("imag", S(CUBE), dtypes=COMPLEX, errors=[S(T(2, dtype="float32"))])

"""Operators that allocate, fill, copy and convert."""

from tests.ops.table import ALL, DTYPE, Lib, S, T, op

CUBE = T(2, 3, 4)
IMAGE = T(2, 3, 4, 5, channels_last=True)
LARGE = T(301, 403)
SHAPES = [S((2, 3), dtype=DTYPE), S((), dtype=DTYPE), S((0, 2), dtype=DTYPE), S(2, 3)]
BAD_SHAPES = [S((-1, 2)), S((2**40, 2**40))]
LIKE = [S(CUBE), S(IMAGE), S(CUBE, dtype=Lib("int32")), S(T())]
LIKE += [S(IMAGE, memory_format=Lib("contiguous_format"))]

for name, without in [("empty", "values"), ("zeros", ""), ("ones", "")]:
    op(name, *SHAPES, dtypes=ALL, errors=BAD_SHAPES, without=without)
    op(f"{name}_like", *LIKE, dtypes=ALL, without=without)
    op(f"Tensor.new_{name}", S(CUBE, (2, 2)), S(CUBE, 3, dtype=Lib("int8")), without=without)
op("empty_strided", S((2, 3), (1, 4), dtype=DTYPE), errors=[S((2,), (1, 1))], without="values")
op(
    "full",
    S((2, 3), 3, dtype=DTYPE),
    *(S((2,), value) for value in (True, 2, 2.5, 1j)),
    dtypes=ALL,
    errors=[S((2,), 300, dtype=Lib("int8"))],
)
op("full_like", S(CUBE, 3), S(IMAGE, 1.5), dtypes=ALL)
op("Tensor.new_full", S(CUBE, (2,), 3), dtypes=ALL)

op(
    "Tensor.copy_",
    S(T(2, 3, 4, grad=False), CUBE),
    S(T(2, 3, 4, grad=False), T(3, 1)),
    S(T(2, 3, 4, 5, grad=False), IMAGE),
    S(T(5, grad=False), T(5, low=0, dtype="float64")),
    dtypes=ALL,
    errors=[S(T(3), T(4)), S(T(3), T(2, 3))],
    large=[S(T(301, 403, grad=False), LARGE)],
)
op("clone", S(CUBE), S(IMAGE), S(T()), S(T(0)), dtypes=ALL, large=[S(LARGE)])
op(
    "Tensor.contiguous",
    S(CUBE),
    S(IMAGE),
    S(T(2, 3, 4, 5), memory_format=Lib("channels_last")),
    dtypes=ALL,
    errors=[S(CUBE, memory_format=Lib("channels_last"))],
    large=[S(LARGE), S(T(4, 33, 31, 29, channels_last=True))],
)
op(
    "Tensor.to",
    *(S(T(37, low=0, high=100), Lib(dtype)) for dtype in ALL),
    S(IMAGE, T(1, dtype="float64")),
    S(CUBE, "cpu"),
    S(CUBE, "meta", Lib("float16")).only("int64"),
    S(CUBE, DTYPE, copy=True),
    dtypes=ALL,
    large=[S(LARGE, Lib("bfloat16")), S(LARGE, Lib("float16"))],
)
op("Tensor.type_as", S(CUBE, T(1, dtype="float64")), dtypes=ALL)
op(
    "Tensor.fill_",
    S(T(2, 3, grad=False), 3),
    S(T(2, 3, grad=False), T()),
    dtypes=ALL,
    errors=[S(CUBE, T(2))],
)
op("Tensor.zero_", S(T(2, 3, grad=False)), dtypes=ALL)
op(
    "Tensor.resize_",
    S(CUBE, (3, 2)),
    S(CUBE, 0),
    without="gradient layouts vmap",
    errors=[S(CUBE, -1)],
)
op("Tensor.set_", S(T(2), CUBE), without="gradient vmap")
op("Tensor.item", S(T()), S(T(1, 1)), dtypes=ALL, errors=[S(CUBE), S(T(0))], without="gradient")
op("Tensor.tolist", S(CUBE), S(T()), S(T(2, 0)), dtypes=ALL, without="gradient")

"""Pooling layers."""

from tests.ops.table import FLOATING, FLOATS, Index, S, T, op

NAN, INF = float("nan"), float("inf")


def image(*shape):
    return T(*shape, channels_last=True)


def unpooled(axes):
    def call(lib, x, *window):
        functional = lib.nn.functional
        values, indices = getattr(functional, f"max_pool{axes}d")(x, *window, return_indices=True)
        return getattr(functional, f"max_unpool{axes}d")(
            values, indices, *window, output_size=x.shape
        )

    return call


op(
    "nn.functional.max_pool1d",
    S(T(2, 3, 40), 3, 2, 1),
    S(T(3, 70), 4, 3, 2, 2, True, True),
    S(T(1, 4, values=[[1, NAN, -INF, -INF]]), 2, return_indices=True),
    errors=[S(T(2, 3), 5), S(T(2, 3), 2, 0), S(T(3), 1)],
)
op(
    "nn.functional.max_pool2d",
    *[
        S(x, *window, return_indices=indexed)
        for x in (T(2, 3, 7, 37), image(2, 19, 6, 7))
        for window in [(2,), (3, 2, 1), ((2, 3), 1, (1, 0), 2), (3, 3, 1, 1, True)]
        for indexed in (False, True)
    ],
    S(T(3, 5, 5), 2, ceil_mode=True),
    S(T(0, 3, 4, 4), 2),
    S(
        T(1, 2, 4, values=[[[NAN, 1, -INF, -INF], [2, NAN, -INF, -INF]]]),
        3,
        1,
        1,
        return_indices=True,
    ).only(*FLOATS),
    dtypes=(*FLOATING, "int64", "uint8"),
    errors=[S(T(1, 0, 4), 1), S(T(1, 4, 4), 2, 2, 2), S(T(1, 4, 4), (1, 1, 1))],
    large=[S(T(8, 16, 28, 28), 2), S(T(1, 16, 57, 57), 3, 2, 1), S(image(4, 40, 20, 20), 3, 2, 1)],
    without="layout_strides",
)
op(
    "nn.functional.max_pool3d",
    S(T(2, 2, 5, 6, 7), 3, 2, 1, return_indices=True),
    S(T(2, 4, 5, 6), (1, 2, 3), ceil_mode=True),
    without="layout_strides",
)
op("nn.functional.adaptive_max_pool1d", S(T(2, 3, 10), 4, True), S(T(3, 4), 6))
op(
    "nn.functional.adaptive_max_pool2d",
    S(T(2, 3, 7, 9), (3, None), True),
    S(image(2, 3, 7, 9), 4),
    errors=[S(T(2, 2), (2, 2)), S(T(1, 2, 2), (-1, 2))],
    without="layout_strides",
)
op(
    "nn.functional.adaptive_max_pool3d",
    S(T(2, 2, 5, 4, 7), (2, 3, 4), True),
    without="layout_strides",
)
for axes in (2, 3):
    op(
        f"nn.functional.fractional_max_pool{axes}d",
        S(T(2, 3, *[9] * axes), 2, 5, None, True, T(2, 3, axes, low=0, high=1, grad=False)),
        S(
            T(2, *[8] * axes),
            3,
            None,
            (0.5,) * axes,
            False,
            T(1, 2, axes, low=0, high=1, grad=False),
        ),
        errors=[S(T(1, *[4] * axes), 3, 3), S(T(1, *[4] * axes), 2)],
    )
for axes in (1, 2, 3):
    shape = (2, 3, *(7, 6, 5)[:axes])
    op(
        f"max_unpool{axes}d of max_pool",
        S(T(*shape), 2),
        call=unpooled(axes),
        without="layout_strides",
    )
    op(
        f"nn.functional.avg_pool{axes}d",
        S(T(*shape), 2),
        S(T(*shape), 3, 2, 1, True),
        S(T(*shape[1:]), 4, 3, 1, True, False),
        S(T(*shape), 1, None),
        dtypes=(*FLOATS, "int64"),
        errors=[S(T(*shape), 2, 2, 2), S(T(*shape), 9)],
        without="layout_strides",
    )
    op(
        f"nn.functional.adaptive_avg_pool{axes}d",
        S(T(*shape), 4),
        S(T(*shape), 1),
        S(T(*shape[1:]), 9),
        errors=[S(T(*shape), -1)],
        without="layout_strides",
    )
    op(
        f"nn.functional.lp_pool{axes}d",
        S(T(*shape), 2, 2),
        S(T(*shape, low=0.1), 1.5, 3, 2, True),
        S(T(*shape), INF, 2),
        without="layout_strides",
    )
op(
    "avg_pool2d in other forms",
    S(image(2, 5, 7, 6), 3, 2, 1),
    S(T(2, 7, 6), 3, 2, 1, divisor_override=5),
    S(T(1, 3, 300), (1, 100), (1, 7)),
    S(T(1, 3, 300), (1, 2), (1, 5)),
    call=lambda lib, *args, **options: lib.nn.functional.avg_pool2d(*args, **options),
    dtypes=FLOATING,
    errors=[S(T(1, 4, 4), 2, divisor_override=0)],
    large=[S(T(4, 16, 45, 45), 3, 2, 1), S(image(4, 20, 30, 30), 2)],
    without="layout_strides",
)
op(
    "nn.functional.max_unpool2d",
    S(T(1, 1, 2), Index(values=[[[1, 6]]]), 2),
    errors=[S(T(1, 1, 2), Index(values=[[[1, 8]]]), 2), S(T(1, 1, 2), Index(1, 1, 1, below=2), 2)],
)

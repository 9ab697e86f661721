from tests.ops.table import COMPLEX, FLOATING, FLOATS, S, T, op

DTYPES = (*FLOATING, *COMPLEX, "int64")
# Rounding errors follow the largest value of a square, and a sum that cancels is far smaller.
WINOGRAD_TOLERANCE = 16


def last(*shape):
    return T(*shape, channels_last=True)


op(
    "nn.functional.conv1d",
    S(T(2, 3, 9), T(4, 3, 3), T(4)),
    S(T(4, 11), T(6, 2, 3), None, 2, 3, 2, 2),
    S(T(2, 3, 7), T(4, 3, 4), T(4), padding="same"),
    S(T(2, 3, 7), T(4, 3, 2), padding="valid", stride=3),
    S(T(0, 3, 7), T(4, 3, 2), T(4)),
    dtypes=DTYPES,
    without="layout_strides",
    large=[
        S(T(1, 3, 20000), T(5, 3, 7), T(5), dilation=30),
        S(T(2, 20, 600), T(20, 1, 300), groups=20),
    ],
    errors=[
        S(T(2, 3, 9), T(4, 2, 3)),
        S(T(2, 3, 2), T(4, 3, 3)),
        S(T(2, 3, 9), T(4, 3, 3), T(3)),
        S(T(2, 3, 9), T(4, 3, 3), stride=0),
        S(T(2, 3, 9), T(4, 3, 3), padding=-1),
        S(T(2, 3, 9), T(4, 3, 3), dilation=0),
        S(T(2, 3, 9), T(4, 3, 3), groups=0),
        S(T(2, 3, 9), T(4, 1, 3), groups=3),
        S(T(2, 3, 9), T(4, 3, 3), padding="full"),
        S(T(2, 3, 9), T(4, 3, 3), padding="same", stride=2),
        S(T(2, 3, 9), T(4, 3, 3, dtype="float64")),
        S(T(2, 3, 9), T(4, 3)),
        S(T(9), T(4, 3, 3)),
        S(T(2, 3, 0), T(4, 3, 1), padding=1),
    ],
)
op(
    "nn.functional.conv2d",
    S(T(2, 3, 6, 7), T(5, 3, 3, 2), T(5)),
    S(T(2, 4, 7, 8), T(6, 2, 3, 3), T(6), (2, 3), (1, 2), (2, 1), 2),
    S(T(3, 6, 7), T(4, 3, 2, 4), padding="same", dilation=(3, 1)),
    S(T(2, 5, 6, 6), T(10, 1, 3, 3), T(10), padding=1, groups=5),
    S(T(2, 7, 6, 6), T(7, 1, 3, 3), T(7), stride=2, groups=7),
    S(T(2, 3, 7, 7), T(4, 3, 1, 1), T(4), stride=2),
    S(T(1, 3, 2, 2), T(4, 3, 1, 1), T(4), stride=3, padding=2),
    S(last(2, 3, 6, 7), T(5, 3, 3, 3), T(5)).only(*FLOATING),
    S(T(2, 3, 6, 7), last(5, 3, 3, 3), T(5)).only(*FLOATING),
    dtypes=DTYPES,
    without="layout_strides",
    tolerance=WINOGRAD_TOLERANCE,
    large=[
        # Winograd: kept filters, ragged squares, long rows, ragged channels, partial sums.
        S(T(3, 32, 21, 70), T(40, 32, 3, 3), T(40), padding=1),
        S(last(40, 20, 14, 14), last(33, 20, 3, 3), padding=(0, 2)),
        S(T(1, 260, 14, 14), T(140, 130, 3, 3), T(140), padding=1, groups=2),
        S(T(1, 130, 7, 7), T(150, 130, 3, 3), padding=1),
        # Gathered products: several samples to a chunk, and several blocks of depth.
        S(T(21, 1, 12, 12), T(32, 1, 3, 3), T(32), padding=1),
        S(T(1, 3, 64, 64), T(20, 3, 7, 7), stride=2, padding=3),
        S(last(3, 64, 15, 15), T(70, 64, 3, 3), T(70), stride=2, padding=1),
        S(T(2, 24, 30, 70), T(2, 24, 5, 5), T(2), padding=2),
        S(T(2, 1, 90, 300), T(1, 1, 5, 5)),
        # Pointwise and depthwise.
        S(T(3, 70, 9, 9), T(50, 35, 1, 1), T(50), groups=2),
        S(last(3, 70, 9, 9), T(50, 70, 1, 1), T(50)),
        S(last(2, 64, 19, 19), T(64, 1, 3, 3), T(64), padding=1, groups=64),
        S(T(5, 70, 19, 19), T(70, 1, 5, 5), T(70), padding=2, groups=70),
        S(last(3, 40, 19, 19), T(60, 2, 3, 3), T(60), stride=2, groups=20),
        # Depthwise in strips of rows, the last one short, and some wholly in the padding.
        S(last(2, 64, 37, 45), T(64, 1, 3, 3), T(64), padding=1, groups=64),
        S(T(1, 40, 41, 150), T(40, 2, 3, 3), stride=2, padding=(25, 1), dilation=2, groups=20),
    ],
    errors=[S(T(2, 3, 5, 5), T(4, 3, 3)), S(T(2, 3, 5, 5), T(4, 3, 3, 3), stride=(1, 1, 1))],
)
op(
    "nn.functional.conv3d",
    S(T(2, 2, 4, 5, 6), T(3, 2, 2, 3, 2), T(3), (1, 2, 1), (1, 0, 2), (2, 1, 1)),
    S(T(4, 3, 4, 4), T(4, 1, 2, 2, 3), padding="same", groups=4),
    S(last(2, 2, 4, 4, 4), T(3, 2, 2, 2, 2)).only("float32"),
    dtypes=DTYPES,
    without="layout_strides",
    tolerance=2,
    large=[S(T(2, 8, 9, 10, 11), T(20, 8, 3, 3, 3), T(20), padding=1)],
)
op(
    "nn.functional.conv_transpose1d",
    S(T(2, 3, 5), T(3, 4, 3), T(4)),
    S(T(4, 5), T(4, 3, 2), T(6), 3, 1, 2, 2, 2),
    S(T(2, 3, 5), T(3, 4, 3), None, 1, 0, 2, 1, 3),
    S(T(2, 3, 5), T(3, 4, 3), T(4), stride=4, dilation=2),
    dtypes=DTYPES,
    without="layout_strides",
    errors=[
        S(T(2, 3, 5), T(3, 4, 3), output_padding=1),
        S(T(2, 3, 5), T(3, 4, 3), padding=4),
        S(T(2, 3, 5), T(4, 3, 3)),
    ],
)
op(
    "nn.functional.conv_transpose2d",
    S(T(2, 4, 3, 4), T(4, 3, 3, 2), T(6), (2, 3), (1, 0), (1, 2), 2),
    S(T(2, 6, 3, 3), T(6, 1, 4, 4), T(6), 2, 1, groups=6),
    S(last(2, 3, 4, 4), T(3, 2, 3, 3)).only(*FLOATING),
    dtypes=DTYPES,
    without="layout_strides",
    tolerance=WINOGRAD_TOLERANCE,
    large=[
        S(T(4, 40, 9, 9), T(40, 24, 4, 4), T(24), 2, 1),
        S(T(4, 40, 20, 20), T(40, 3, 4, 4), T(3), 2, 1),
        S(T(2, 32, 16, 16), T(32, 32, 3, 3), T(32)),
    ],
)
op(
    "nn.functional.conv_transpose3d",
    S(T(2, 2, 3, 2, 3), T(2, 3, 2, 3, 2), T(3), (2, 1, 2), (0, 1, 1), (1, 0, 0)),
    dtypes=DTYPES,
    without="layout_strides",
)
op(
    "convolution",
    S(T(2, 3, 5, 5), T(4, 3, 2, 2), T(4), [2], [1], [1], False, [0], 1),
    S(T(2, 4, 5), T(4, 3, 2), None, [2], [1], [1], True, [1], 2),
    without="layout_strides out",
)
op("conv_tbc", S(T(7, 2, 3), T(3, 3, 4), T(4), 1), dtypes=FLOATS, without="out layouts")
op(
    "nn.grad.conv2d_input",
    S((2, 3, 7, 7), T(4, 3, 3, 3), T(2, 4, 3, 3), 2),
    without="layout_strides",
)
op("nn.grad.conv1d_weight", S(T(2, 3, 7), (4, 3, 3), T(2, 4, 3), 2), without="layout_strides")

from math import inf

from tests.ops.table import FLOATING, FLOATS, HALVES, Mask, S, T, op


def operands(lead, queries, keys, size, value_size=None):
    return T(*lead, queries, size), T(*lead, keys, size), T(*lead, keys, value_size or size)


def by_token(*shape):
    return T(*shape, convert=lambda x: x.transpose(1, 2))


SMALL = operands((2, 3), 3, 4, 5)
HIDDEN_ROW = [[True, False, True, True], [False] * 4, [False, True, False, False]]

op(
    "nn.functional.scaled_dot_product_attention",
    S(*SMALL),
    S(*SMALL, is_causal=True, scale=0.3),
    S(*operands((2, 1), 5, 2, 4), is_causal=True),
    S(*operands((), 3, 4, 5, 2)),
    S(*operands((2,), 3, 4, 5), Mask(2, 1, 4, values=[[[True] * 4], [[False, True] * 2]])),
    S(*operands((2, 2, 2), 3, 4, 5), T(2, 1, 3, 4, grad=False)),
    S(*SMALL, Mask(values=HIDDEN_ROW)),
    S(*SMALL, T(values=[[0, -inf, 1, 2], [-inf] * 4, [0] * 4], grad=False)).only(*FLOATS),
    S(*SMALL, T(2, 1, 3, 4)),
    S(T(2, 4, 3, 5), T(2, 2, 6, 5), T(2, 2, 6, 5), enable_gqa=True, is_causal=True),
    S(T(2, 6, 1, 5), T(2, 2, 6, 5), T(2, 2, 6, 3), T(6, 1, 6, grad=False), enable_gqa=True),
    S(T(4, 3, 5), T(2, 6, 5), T(1, 6, 5), enable_gqa=True),
    S(T(2, 3, 3, 5), T(1, 3, 4, 5), T(1, 1, 4, 5)),
    S(*operands((2, 3), 3, 0, 5)),
    S(*operands((0, 3), 3, 4, 5)),
    S(*SMALL, dropout_p=1.0),
    dtypes=FLOATING,
    # PyTorch's own tiled kernel has no second derivative.
    without="second layout_strides",
    tolerance=2,
    large=[
        S(*(by_token(3, 70, 4, 32) for _ in range(3)), is_causal=True),
        S(*operands((1, 2), 150, 530, 17)),
        S(*operands((1, 3), 300, 300, 8), is_causal=True),
        S(*operands((2, 2), 1, 600, 64), Mask(2, 1, 1, 600)),
        S(*operands((1, 2), 40, 300, 8), T(300, 40, grad=False, convert=lambda x: x.mT)),
    ],
    errors=[
        S(T(3), T(3), T(3)),
        S(T(2, 3, 4), T(2, 3, 5), T(2, 3, 4)),
        S(T(2, 3, 4), T(2, 3, 4), T(2, 5, 4)),
        S(T(3, 4), T(3, 4, dtype="float64"), T(3, 4)),
        S(*SMALL, T(3, 5)),
        S(*SMALL, T(3, 4, dtype="int64")),
        S(*SMALL, dropout_p=2.0),
        S(T(1, 4, 3, 5), T(1, 3, 3, 5), T(1, 3, 3, 5), enable_gqa=True),
    ],
)


def with_cache(queries, heads, keys, size):
    """The cache has two heads, and room for more tokens."""
    cache = T(2, 2, keys + 9, size, grad=False, convert=lambda x: x[:, :, :keys])
    return T(2, heads, queries, size, grad=False), cache, cache


for dtype in ("float32", *HALVES):
    op(
        f"decoding_{dtype}",
        S(*with_cache(1, 4, 5, 3), enable_gqa=True),
        call=lambda lib, *args, **kwargs: lib.nn.functional.scaled_dot_product_attention(
            *args, **kwargs
        ),
        dtypes=[dtype],
        without="gradient second layout_strides",
        tolerance=2,
        large=[
            S(*with_cache(1, 2, 513, 64), Mask(2, 1, 1, 513)),
            S(*with_cache(1, 16, 301, 41), Mask(2, 16, 1, 301), enable_gqa=True),
            S(*with_cache(1, 14, 70, 32), is_causal=True, enable_gqa=True),
            S(*with_cache(3, 6, 300, 40), T(3, 300, grad=False), enable_gqa=True),
            S(*with_cache(40, 2, 300, 24)),
        ],
    )

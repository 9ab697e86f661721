"""The four operations, comparisons and selection by a mask."""

import operator
from math import inf, nan

from tests.ops.table import ALL, FLOATING, REAL, Mask, S, T, op


def pairs(**right):
    """Broadcasting, promotion and layouts; `right` limits the second operand's elements."""
    return [
        S(T(3, 37), T(3, 37, **right)),
        S(T(2, 1, 4), T(3, 1, **right)),
        S(T(), T(5, **right)),
        S(T(0, 3), T(3, **right)),
        S(T(2, 3, 4, 5, channels_last=True), T(3, 1, 1, **right)),
        S(T(5), T(5, dtype="int32", **right)),
        S(T(5), T(dtype="float64", **right)),
        S(T(5), 3),
        S(T(5), 1.5),
    ]


EDGES = [0.0, -0.0, 1.0, -2.0, inf, -inf, nan]
SPECIAL = S(T(values=[[edge] for edge in EDGES]), T(values=EDGES)).only(*FLOATING)
BINARY = {
    "dtypes": ALL,
    "errors": [S(T(2, 3), T(4)), S(T(2), "text")],
    "large": [S(T(301, 403), T(403, low=1))],
}

for name in ("add", "sub", "rsub"):
    op(name, *pairs(), SPECIAL, S(T(5), T(5), alpha=2), S(T(5), 2, alpha=0.5), **BINARY)
op("mul", *pairs(), SPECIAL, **BINARY)
op(
    "div",
    *pairs(low=1),
    SPECIAL,
    *(S(T(37), T(37, low=1), rounding_mode=mode).only(*REAL) for mode in ("floor", "trunc")),
    *(S(T(37), -2, rounding_mode=mode).only("float32", "int64") for mode in ("floor", "trunc")),
    **BINARY,
)
for name in ("eq", "ne", "lt", "le", "gt", "ge"):
    op(name, *pairs(), SPECIAL, **BINARY)
for name in ("add", "sub", "mul", "truediv", "lt", "eq"):
    op(
        f"operator_{name}",
        S(T(5), T(5, low=1)),
        S(T(5), 2),
        S(2.5, T(5, low=1)),
        call=lambda lib, a, b, name=name: getattr(operator, name)(a, b),
        dtypes=REAL,
    )

op("neg", S(T(3, 37)), S(T()), dtypes=ALL, large=[S(T(301, 403))])
# Conjugation is done at once, so a complex result is a copy.
op("conj", S(T(3, 4)), dtypes=ALL, without="aliasing")
# A real input is copied, where PyTorch returns it.
op("conj_physical", S(T(3, 4)), dtypes=ALL, without="aliasing layout_strides")
op(
    "where",
    S(Mask(3, 37), T(3, 37), T(3, 37)),
    S(Mask(3, 1), T(4), T()),
    S(Mask(5), T(5), 1),
    S(Mask(5), 0.5, T(5)),
    S(Mask(5), 1, 2.0),
    dtypes=ALL,
    errors=[S(T(3), T(3), T(3)), S(Mask(3), T(4), T(3))],
    large=[S(Mask(301, 403), T(301, 403), T(403))],
    without="method",
)
op(
    "masked_fill",
    S(T(3, 37), Mask(3, 37), 1),
    S(T(3, 4), Mask(4), T()),
    S(T(3, 4), Mask(3, 1), -inf).only(*FLOATING),
    dtypes=ALL,
    errors=[S(T(3), T(3), 1), S(T(3), Mask(4), 1), S(T(3), Mask(3), T(2))],
)

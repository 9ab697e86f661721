from tests.ops.table import Index, S, T, op

OFFSETS = Index(values=[4, 4, 12], dtype="int32", convert=lambda offsets: offsets.contiguous())


def aligned(*shape):
    """PyTorch takes only rows that start at multiples of 16 bytes."""
    return T(*shape, convert=lambda x: x.contiguous())


op(
    "nn.functional.grouped_mm",
    S(aligned(12, 8), aligned(3, 8, 4), offs=OFFSETS),
    S(aligned(3, 4, 8), aligned(8, 12), offs=OFFSETS),
    S(aligned(4, 12), aligned(12, 8), offs=OFFSETS),
    S(aligned(3, 4, 8), aligned(3, 8, 4)),
    dtypes=["float32"],
    errors=[S(T(12, 8), T(3, 8, 4)), S(T(12, 8), T(2, 8, 4), offs=OFFSETS)],
    without="meta second",
)

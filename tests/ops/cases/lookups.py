"""Embeddings, distances between vectors, and the layers that fit no other file."""

from tests.ops.table import FLOATING, Index, S, T, op

POWERS = (2, 1, 0, 0.5, 3, float("inf"))


def renormed(lib, indices, table, **options):
    table = table.clone()
    return lib.nn.functional.embedding(indices, table, **options), table


op(
    "nn.functional.embedding",
    S(Index(2, 7, below=4), T(5, 19)),
    S(Index(9, below=4, dtype="int32"), T(4, 3), -1),
    S(Index(below=4), T(4, 3)),
    S(Index(0, below=4), T(4, 3)),
    dtypes=FLOATING,
    errors=[
        S(Index(values=[4]), T(4, 3)),
        S(Index(values=[-1]), T(4, 3)),
        S(T(2), T(4, 3)),
        S(Index(1, below=1), T(4)),
    ],
    large=[S(Index(900, below=50), T(50, 70))],
    tolerance=4,
)
op(
    "embedding scaled by frequency",
    S(Index(9, below=4), T(4, 3), scale_grad_by_freq=True),
    call=renormed,
    without="second",
)
op(
    "embedding with max_norm",
    S(Index(values=[0, 2, 2]), T(4, 3, grad=False), max_norm=1.0, norm_type=1.5),
    call=renormed,
    without="gradient meta",
)
op(
    "nn.functional.embedding_bag",
    *[
        S(*bags, mode=mode, **options)
        for mode in ("sum", "mean", "max")
        for bags, options in [
            ((Index(3, 4, below=5), T(5, 19)), {}),
            ((Index(8, below=4), T(4, 3), Index(values=[0, 3, 3, 7])), {"padding_idx": 1}),
            ((Index(6, below=4), T(4, 3), Index(values=[0, 2, 6])), {"include_last_offset": True}),
        ]
    ],
    S(Index(6, below=4), T(4, 3), Index(values=[0, 2]), mode="sum", per_sample_weights=T(6)),
    dtypes=FLOATING,
    errors=[
        S(Index(3, below=4), T(4, 3), Index(values=[1])),
        S(Index(values=[[4]]), T(4, 3)),
        S(Index(3, below=4), T(4, 3)),
    ],
    large=[S(Index(100, 9, below=50), T(50, 70), mode=mode) for mode in ("mean", "max")],
    without="second meta",
    tolerance=4,
)
op(
    "nn.functional.one_hot",
    S(Index(2, 3, below=4)),
    S(Index(below=4), 6),
    S(Index(0, below=4), 2),
    dtypes=["int64"],
    errors=[S(Index(values=[3]), 3), S(Index(values=[-1])), S(Index(0, below=1))],
    without="meta",
)
op(
    "cdist",
    *[S(T(2, 3, 19), T(4, 19), p) for p in POWERS],
    S(T(30, 4), T(2, 5, 4)),
    S(T(3, 0), T(2, 0)),
    S(T(0, 3), T(2, 3), 1),
    errors=[S(T(3), T(2, 3)), S(T(2, 3), T(2, 4)), S(T(2, 3), T(2, 3), -1)],
    large=[S(T(40, 20), T(300, 20), 1)],
    without="second",
    tolerance=10,
)
op(
    "pdist",
    *[S(T(5, 19), p) for p in POWERS],
    S(T(4, 2)),
    S(T(1, 3)),
    errors=[S(T(3))],
    large=[S(T(90, 20))],
    without="second layouts",
    tolerance=4,
)
op("pairwise_distance", S(T(3, 4), T(4)), S(T(3, 4), T(3, 4), 1.5, 0.1, True), dtypes=FLOATING)
op(
    "cosine_similarity",
    S(T(3, 4), T(3, 4)),
    S(T(2, 1, 4), T(3, 4), -1),
    S(T(3, 1), T(3, 4), 1, 2.5),
    dtypes=FLOATING,
    errors=[S(T(3), T(3))],
    without="layout_strides",
)
op(
    "nn.functional.glu",
    S(T(3, 8)),
    S(T(4, 3), 0),
    dtypes=FLOATING,
    errors=[S(T(3)), S(T())],
    without="layout_strides",
)
op(
    "nn.functional.gumbel_softmax",
    S(T(3, 5), 0.7),
    S(T(3, 5), hard=True, dim=0),
    seeded=True,
    without="layout_strides",
)
for name in ("dropout", "dropout1d", "alpha_dropout", "feature_alpha_dropout"):
    op(
        f"nn.functional.{name}",
        S(T(2, 3, 4), 0.5, False),
        S(T(2, 3, 4), 0.0, True),
        S(T(2, 3, 4), 1.0, True),
        errors=[S(T(2, 3), 1.5)],
    )

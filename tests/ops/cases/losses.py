"""Loss functions."""

from tests.ops.table import FLOATING, Index, S, T, op

REDUCTIONS = ("mean", "sum", "none")


def loss(name, *samples, without="", **options):
    """Each sample is tried with each reduction."""
    reduced = [S(*s.args, **s.kwargs, reduction=how) for s in samples for how in REDUCTIONS]
    op(f"nn.functional.{name}", *reduced, without=f"layout_strides {without}", **options)


def weights(*shape):
    return T(*shape, low=0.5, grad=False)


def probabilities(*shape, **options):
    return T(*shape, low=0.05, high=0.95, **options)


def signs(count):
    return T(values=[(-1.0) ** i for i in range(count)], grad=False)


CLASSES = [
    S(T(5, 19), Index(5, below=19)),
    S(T(6, 3), Index(values=[0, 1, 2, 1, 0, 2]), weights(3), ignore_index=1),
    S(T(2, 4, 3, 2), Index(2, 3, 2, below=4), weights(4)),
    S(T(4), Index(below=4)),
    S(T(0, 4), Index(0, below=4)),
]
BAD_CLASSES = [
    S(T(2, 3), Index(values=[0, 3])),
    S(T(2, 3), Index(values=[0, -1])),
    S(T(2, 3), Index(3, below=3)),
    S(T(2, 3), Index(2, below=3), weights(2)),
    S(T(2, 3), Index(2, below=3, dtype="int32")),
    S(T(2, 3, 4), Index(2, 5, below=3)),
    S(T(2, 3), Index(2, below=3), reduction="most"),
]
loss("nll_loss", *CLASSES, errors=BAD_CLASSES, dtypes=FLOATING)
loss(
    "cross_entropy",
    *CLASSES,
    S(T(4, 3), Index(values=[0, 1, 2, 1]), weights(3), ignore_index=2, label_smoothing=0.2),
    S(T(2, 3, 2), probabilities(2, 3, 2), weights(3), label_smoothing=0.1),
    S(T(values=[[1000, -float("inf"), 0]]), Index(values=[2])),
    errors=BAD_CLASSES,
    dtypes=FLOATING,
    large=[S(T(400, 257), Index(400, below=257)), S(T(8, 9000), Index(8, below=9000))],
)
loss(
    "linear_cross_entropy",
    S(T(4, 3), T(5, 3), Index(4, below=5), linear_bias=T(5)),
    S(T(4, 3), T(5, 2, 3), Index(4, 2, below=5)),
)
for name in ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"):
    loss(
        name,
        S(T(3, 7), T(3, 7)),
        S(T(), T()),
        dtypes=FLOATING,
        errors=[S(T(3), T(4))],
        large=[S(T(300, 200), T(300, 200))],
    )
for name, options in [
    ("mse_loss", {"weight": weights(3, 7)}),
    ("l1_loss", {"weight": weights(3, 7)}),
    ("huber_loss", {"weight": weights(3, 7), "delta": 0.4}),
    ("smooth_l1_loss", {"beta": 0.4}),
]:
    op(
        f"{name} with options",
        S(T(3, 7), T(3, 7), **options),
        call=lambda lib, *args, name=name, **given: getattr(lib.nn.functional, name)(
            *args, **given
        ),
    )
loss(
    "binary_cross_entropy",
    S(probabilities(3, 4), probabilities(3, 4, grad=False), weights(4)),
    S(T(values=[0.0, 1.0], grad=False), T(values=[1.0, 1.0], grad=False)),
    errors=[S(T(values=[1.5]), probabilities(1)), S(probabilities(2), probabilities(3))],
)
loss(
    "binary_cross_entropy_with_logits",
    S(T(3, 4, low=-30, high=30), probabilities(3, 4)),
    S(T(3, 4), probabilities(3, 4), weights(3, 1), pos_weight=weights(4)),
    dtypes=FLOATING,
)
loss("kl_div", S(T(3, 4), probabilities(3, 4)), S(T(3, 4), T(3, 4), log_target=True))
loss("poisson_nll_loss", S(T(9), T(9, low=0.1, high=4), full=True), S(T(4, low=0.1), T(4), False))
loss(
    "gaussian_nll_loss",
    S(T(3, 4), T(3, 4), T(3, low=0.1), True),
    S(T(4), T(4), 0.5),
    errors=[S(T(3), T(3), T(3, high=-1)), S(T(3), T(3), T(2, low=1))],
)
loss("soft_margin_loss", S(T(4), signs(4)), errors=[S(T(5, 4), T(5))])
loss("multilabel_soft_margin_loss", S(T(3, 4), probabilities(3, 4), weights(4)))
loss("hinge_embedding_loss", S(T(3, 4), signs(4), 0.5))
loss("margin_ranking_loss", S(T(6), T(6), signs(6), 0.5), errors=[S(T(2, 2), T(2, 2), signs(2))])
loss("cosine_embedding_loss", S(T(6, 3), T(6, 3), signs(6), -0.2))
loss(
    "triplet_margin_loss",
    S(T(5, 3), T(5, 3), T(5, 3), p=3, swap=True),
    errors=[S(T(3), T(3), T(3), -1.0)],
)
loss("triplet_margin_with_distance_loss", S(T(5, 3), T(5, 3), T(5, 3), swap=True))
loss(
    "multi_margin_loss",
    S(T(5, 4), Index(5, below=4), 2, 0.5, weights(4)),
    S(T(4), Index(below=4)),
    errors=[S(T(1, 4), Index(values=[4]))],
    without="second meta",
)
loss(
    "multilabel_margin_loss",
    S(T(2, 4), Index(values=[[3, 0, -1, 1], [-1, 2, 2, 2]])),
    S(T(3), Index(values=[1, 1, -1])),
    errors=[S(T(2), Index(values=[2, 0]))],
    without="second meta",
)


def ctc(lib, scores, *args, **options):
    return lib.nn.functional.ctc_loss(scores.log_softmax(-1), *args, **options)


op(
    "ctc_loss of log_softmax",
    *[S(T(9, 3, 5), Index(3, 4, below=4), [9, 8, 5], [4, 0, 2], 4, how) for how in REDUCTIONS],
    S(T(6, 2, 4), Index(values=[1, 1, 2, 3]), Index(values=[6, 4]), Index(values=[3, 1])),
    S(T(2, 2, 4), Index(values=[[1, 1], [2, 3]]), [2, 2], [2, 2], zero_infinity=True),
    S(T(6, 4), Index(values=[1, 2]), [6], [2], reduction="none"),
    call=ctc,
    errors=[
        S(T(3, 1, 4), Index(1, 2, below=4), [4], [2]),
        S(T(3, 1, 4), Index(1, 2, below=4), [3], [3]),
    ],
    large=[S(T(40, 8, 9), Index(8, 10, below=8), [40] * 8, [10] * 8, 8)],
    # PyTorch misreads strided targets.
    without="second meta layouts",
    tolerance=4,
)


def with_linear_layer(lib, x, target):
    return lib.nn.LinearCrossEntropyLoss(3, 4, out_features=(2,), bias=True, dtype=x.dtype)(
        x, target
    )


op(
    "LinearCrossEntropyLoss",
    S(T(5, 3), Index(5, 2, below=4)),
    call=with_linear_layer,
    seeded=True,
    without="meta",
)

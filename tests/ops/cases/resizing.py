"""Layers that resize, pad, sample or rearrange images."""

from tests.ops.table import FLOATING, FLOATS, NUMBERS, S, T, op


def image(*shape, **options):
    return T(*shape, channels_last=True, **options)


def layer(name, *samples, **options):
    op(f"nn.functional.{name}", *samples, without="layout_strides", **options)


SHAPES = {1: (2, 3, 9), 2: (2, 3, 5, 7), 3: (1, 2, 3, 4, 5)}
BLENDS = [("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)]
SCALES = [
    {"size": 3},
    {"size": 11},
    {"scale_factor": 1.7},
    {"scale_factor": 0.6, "recompute_scale_factor": True},
]

layer(
    "interpolate",
    *[
        S(T(*shape), mode=mode, **scale)
        for shape in SHAPES.values()
        for mode in ("nearest", "nearest-exact", "area")
        for scale in SCALES
    ],
    *[
        S(T(*SHAPES[axes]), mode=mode, align_corners=align, **scale)
        for mode, axes in BLENDS
        for align in (False, True)
        for scale in SCALES
    ],
    *[
        S(x, size, mode=mode, antialias=True)
        for x in (T(1, 2, 13, 40), image(1, 3, 13, 40))
        for mode in ("bilinear", "bicubic", "lanczos")
        for size in [(4, 9), (20, 40)]
    ],
    errors=[
        S(T(1, 1, 4), 2, 2.0),
        S(T(1, 1, 4), 0),
        S(T(1, 1, 4), 2, mode="bilinear"),
        S(T(1, 1, 4), 2, align_corners=True),
        S(T(1, 1, 4), (2, 2)),
    ],
    large=[
        S(T(2, 8, 40, 50), scale_factor=2, mode="bilinear"),
        S(image(2, 20, 40, 50), (33, 70), mode="bicubic"),
    ],
    tolerance=4,
)
op(
    "interpolate of bytes",
    *[
        S(image(1, 3, 13, 17, low=0, high=256), size, mode=mode, antialias=smooth)
        for mode, smooth in [
            ("nearest", False),
            ("bilinear", False),
            ("bilinear", True),
            ("bicubic", False),
            ("bicubic", True),
            ("lanczos", True),
        ]
        for size in [(5, 7), (13, 30)]
    ],
    call=lambda lib, *args, **options: lib.nn.functional.interpolate(*args, **options),
    dtypes=["uint8"],
    without="layout_strides",
)
layer(
    "grid_sample",
    *[
        S(T(*SHAPES[axes]), T(SHAPES[axes][0], *(2, 3, 7)[-axes:], axes), mode, padding, align)
        for mode, axes in [("bilinear", 2), ("nearest", 2), ("bicubic", 2), ("bilinear", 3)]
        for padding in ("zeros", "border", "reflection")
        for align in (False, True)
    ],
    errors=[
        S(T(1, 1, 3, 3), T(2, 2, 2, 2)),
        S(T(1, 1, 3, 3), T(1, 2, 2, 3)),
        S(T(1, 1, 3, 3), T(1, 2, 2, 2), "cubic"),
    ],
    large=[S(T(3, 5, 20, 20), T(3, 41, 41, 2, low=-1.1, high=1.1), align_corners=False)],
    tolerance=10,
)
layer(
    "affine_grid",
    S(T(2, 2, 3), [2, 1, 3, 4], False),
    S(T(1, 3, 4), [1, 1, 2, 1, 3], True),
    errors=[S(T(2, 3, 3), [2, 1, 3, 4], False)],
)
layer(
    "pad",
    S(T(3, 4), [1, 2]),
    S(T(3, 4, 2), [1, -1, -1, 2, 0, 1], value=3),
    S(image(2, 3, 4, 4), [1, 1, 2, 0]),
    S(T(), []),
    *[
        S(x, amounts, mode)
        for mode in ("reflect", "replicate", "circular")
        for x, amounts in [
            (T(2, 5), [2, 3]),
            (T(2, 2, 6), [-1, 2]),
            (image(2, 3, 4, 5), [1, 2, 3, 0]),
            (T(1, 2, 3, 4, 3), [1, 2, 0, 1, 2, 1]),
        ]
    ],
    dtypes=NUMBERS,
    errors=[
        S(T(3), [1]),
        S(T(3), [-2, -2]),
        S(T(2, 3), [3, 0], "reflect"),
        S(T(2, 3), [4, 0], "circular"),
        S(T(3), [1, 1], "replicate"),
        S(T(2, 3), [1, 1], "reflect", 1.0),
    ],
    large=[S(T(4, 8, 40, 40), [2, 2, 3, 3], "reflect")],
)
layer(
    "unfold",
    S(T(2, 3, 5, 6), 2),
    S(T(2, 7, 6), (3, 2), 2, (3, 1), (2, 3)),
    dtypes=(*FLOATING, "complex64"),
    errors=[S(T(1, 1, 2, 2), 3), S(T(1, 2, 2), 0)],
    large=[S(T(4, 8, 20, 20), 3, padding=1)],
)
layer(
    "fold",
    S(T(2, 8, 20), (5, 6), 2),
    S(T(12, 10), (7, 6), (3, 2), 2, (3, 1), (2, 3)),
    dtypes=(*FLOATS, "complex64"),
    errors=[S(T(1, 8, 19), (5, 6), 2), S(T(1, 7, 20), (5, 6), 2)],
    large=[S(T(4, 72, 400), 20, 3, padding=1)],
)
layer(
    "pixel_shuffle",
    S(T(2, 8, 3, 2), 2),
    S(image(2, 18, 2, 2), 3),
    S(T(4, 1, 3), 2),
    S(T(0, 4, 1, 1), 2),
    errors=[S(T(1, 3, 2, 2), 2), S(T(1, 4, 2, 2), 0)],
)
layer("pixel_unshuffle", S(T(2, 2, 4, 6), 2), S(image(2, 2, 3, 6), 3), errors=[S(T(1, 3, 2), 2)])
layer("channel_shuffle", S(T(2, 6, 3), 2), S(image(2, 6, 2, 2), 3), errors=[S(T(2, 6, 3), 4)])

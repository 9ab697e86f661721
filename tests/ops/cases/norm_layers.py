"""Normalisation layers."""

from tests.ops.table import FLOATING, S, T, op


def image(*shape):
    return T(*shape, channels_last=True)


def running(channels):
    return T(channels, grad=False), T(channels, low=0.5, grad=False)


def with_statistics(name):
    """Returns the running statistics too, which the layer updates."""

    def call(lib, x, mean, var, *args):
        mean, var = mean.clone(), var.clone()
        return getattr(lib.nn.functional, name)(x, mean, var, *args), mean, var

    return call


op(
    "nn.functional.layer_norm",
    S(T(3, 37), [37], T(37), T(37)),
    S(T(2, 3, 5), [3, 5], T(3, 5)),
    S(T(20, 64), [64], None, T(64), 0.1),
    S(T(5), [5]),
    S(T(0, 4), [4], T(4), T(4)),
    dtypes=FLOATING,
    errors=[S(T(2, 3), [2]), S(T(2, 3), []), S(T(2, 3), [3], T(2))],
    large=[S(T(300, 130), [130], T(130), T(130)), S(T(9, 5000), [5000], T(5000))],
    tolerance=4,
)
op(
    "native_layer_norm",
    S(T(2, 3, 5), [5], T(5), T(5), 1e-5),
    S(T(2, 0), [0], None, None, 1e-5),
    without="out",
    tolerance=4,
)
op(
    "nn.functional.rms_norm",
    S(T(3, 37), [37], T(37)),
    S(T(2, 3, 5), [3, 5], eps=0.1),
    dtypes=FLOATING,
    errors=[S(T(2, 3), [2])],
    large=[S(T(300, 130), [130], T(130))],
    without="layout_strides",
    tolerance=4,
)
op(
    "batch_norm with statistics",
    *[
        S(x, *running(5), T(5), T(5), training, 0.3)
        for x in (T(7, 5), T(3, 5, 4), T(2, 5, 3, 7), image(2, 5, 3, 4))
        for training in (True, False)
    ],
    S(T(3, 5, 4), *running(5), None, None, True),
    S(T(0, 5, 4), *running(5), T(5), T(5), True),
    call=with_statistics("batch_norm"),
    dtypes=FLOATING,
    errors=[S(T(1, 5), *running(5), None, None, True), S(T(3, 4), *running(5))],
    large=[
        S(x, *running(19), T(19), T(19), True)
        for x in (T(40, 19, 11, 11), T(2, 19, 70, 70), image(8, 19, 20, 20))
    ],
    tolerance=10,
)
op(
    "nn.functional.batch_norm",
    S(T(4, 3, 2), None, None, training=True),
    errors=[S(T(4, 3), None, None)],
    tolerance=4,
)
op(
    "native_batch_norm",
    S(T(4, 3, 2), T(3), T(3), None, None, True, 0.1, 1e-5),
    S(T(4, 3, 2), T(3), None, *running(3), False, 0.1, 1e-5),
    without="out meta",
    tolerance=4,
)
op(
    "nn.functional.group_norm",
    S(T(2, 6, 5), 3, T(6), T(6)),
    S(T(3, 6), 1, None, T(6)),
    S(image(2, 6, 3, 4), 2, T(6), T(6)),
    S(T(0, 6, 2), 6),
    dtypes=FLOATING,
    errors=[S(T(2, 7, 4), 2), S(T(4), 1), S(T(2, 4, 3), 2, T(3))],
    large=[S(x, 4, T(20), T(20)) for x in (T(4, 20, 25, 25), image(4, 20, 25, 25))],
    tolerance=10,
)
op(
    "instance_norm with statistics",
    S(T(2, 3, 7), *running(3), T(3), T(3), True, 0.3),
    S(T(2, 3, 4, 3), *running(3), T(3), None, False),
    call=with_statistics("instance_norm"),
    errors=[S(T(2, 3, 1), *running(3))],
    tolerance=4,
)
op(
    "nn.functional.local_response_norm",
    S(T(2, 5, 3), 3, 0.5),
    S(T(1, 6, 2, 3), 4, 0.5, 0.6, 2),
    errors=[S(T(2, 3), 2)],
    without="layout_strides",
)
op(
    "nn.functional.normalize",
    S(T(3, 4)),
    S(T(3, 4), 1.5, 0),
    S(T(values=[[0.0, 0.0]], grad=False)),
    without="out",
)

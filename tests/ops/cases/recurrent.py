from tests.ops.table import FLOATS, Index, S, T, op

# PyTorch reads the sizes as if they were contiguous.
STEPS = Index(values=[3, 2, 2, 1], convert=lambda sizes: sizes.contiguous())


def weights(gates, inputs, biases=True, hidden=3):
    return [T(gates * 3, inputs), T(gates * 3, hidden), *[T(gates * 3) for _ in range(2 * biases)]]


def state(name, *leading):
    return [T(*leading, 3), T(*leading, 3)] if name == "lstm" else T(*leading, 3)


for name, gates in {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}.items():
    op(
        f"{name}_cell",
        S(T(2, 4), state(name, 2), *weights(gates, 4)),
        S(T(0, 4), state(name, 0), *weights(gates, 4, biases=False)),
        errors=[
            S(T(2, 4), state(name, 1), *weights(gates, 4)),
            S(T(2, 5), state(name, 2), *weights(gates, 4)),
        ],
        without="layout_strides",
        tolerance=4,
    )
    one_way = weights(gates, 2), True, 1, 0.0, False, False
    both_ways = [w for inputs in (2, 2, 6, 6) for w in weights(gates, inputs, biases=False)]
    op(
        name,
        S(T(4, 2, 2), state(name, 1, 2), *one_way, False),
        S(T(2, 3, 2), state(name, 4, 2), both_ways, False, 2, 0.5, False, True, True),
        S(T(8, 2), STEPS, state(name, 1, 3), *one_way),
        S(T(8, 2), STEPS, state(name, 4, 3), both_ways, False, 2, 0.0, True, True),
        errors=[S(T(0, 2, 2), state(name, 1, 2), *one_way, False)],
        dtypes=FLOATS[::-1],
        without="layout_strides meta",
        tolerance=10,
    )

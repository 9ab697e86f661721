"""Random operators, which give PyTorch's numbers from a seed."""

from tests.ops.table import COMPLEX, DTYPE, FLOATING, FLOATS, REAL, Lib, S, T, op

# Normals take another path from 16 elements up, and a last group that is not whole overlaps.
SHAPES = [(), (0,), (3, 5), (16,), (5, 9), (1030,)]
INPUTS = [*(T(*shape) for shape in SHAPES), T(2, 3, 4, 5, channels_last=True)]


def draw(name, *samples, **options):
    op(name, *samples, seeded=True, **options)


def draw_in_place(name, *arguments, errors, **options):
    draw(
        name,
        *(S(x, *args) for x in INPUTS for args in arguments),
        call=lambda lib, x, *args: getattr(x.clone(), name)(*args),
        errors=[S(T(3), *args) for args in errors],
        **options,
    )


for name in ("rand", "randn"):
    draw(
        name,
        *(S(shape, dtype=DTYPE) for shape in SHAPES),
        S(2, 3),
        dtypes=FLOATING + COMPLEX,
        errors=[S(-1), S(3, dtype=Lib("int64"))],
        large=[S(301, 257)],
    )
    draw(f"{name}_like", *map(S, INPUTS), dtypes=FLOATING + COMPLEX)
draw(
    "randint",
    S(7, (3, 5)),
    *(S(high, (50,), dtype=DTYPE).only("bfloat16", "float32") for high in (998, 1000, 2**31)),
    S(2, 90, (1030,), dtype=DTYPE),
    *(S(-5, high, (9,)) for high in (2**28 - 6, 2**28 - 5, 2**63 - 1)),
    dtypes=REAL,
    errors=[S(3, 3, (2,)), S(300, (2,), dtype=Lib("uint8"))],
)
draw("randint_like", S(T(3, 5), 7), S(T(3, 5), 2, 9), dtypes=REAL)
draw(
    "randperm",
    *(S(n) for n in (0, 1, 2, 2500)),
    S(50, dtype=DTYPE),
    dtypes=("int64", "int32", "float32"),
    errors=[S(-1)],
)
draw_in_place(
    "uniform_", (), (-0.3, 0.71), errors=[(1, 0), (-3e38, 3e38)], dtypes=FLOATING + COMPLEX
)
draw_in_place("normal_", (), (2, 0.5), errors=[(0, -1)], dtypes=FLOATS + COMPLEX)
draw_in_place("random_", (), (5,), (3, 9), (1, None), errors=[(3, 3)], dtypes=REAL)
draw_in_place("bernoulli_", (), (0.1,), errors=[(1.5,)], dtypes=(*REAL, "bool"))
draw_in_place("exponential_", (), (2.5,), errors=[(0,)], dtypes=FLOATING)
draw_in_place("cauchy_", (), (1, 2), errors=[(0, 0)])
draw_in_place("log_normal_", (), (0, 0.5), errors=[(0, 0)])
draw_in_place("geometric_", (0.3,), errors=[(0,), (1,)], dtypes=REAL)
draw(
    "normal",
    S(T(5, 9), T(9, low=0)),
    S(T(3, 2), 0.5),
    S(1.0, T(5, 9, low=0)),
    S(1.0, 2.0, (5, 9), dtype=DTYPE),
    errors=[S(T(3), T(3, high=-1)), S(T(3), -1.0), S(T(3), T(2, low=0))],
)
draw(
    "bernoulli",
    S(T(40, 30, low=0, high=1)),
    S(T(5, 9), 0.3),
    dtypes=FLOATING,
    errors=[S(T(3, low=1.5))],
)
WEIGHTS = T(4, 30, low=0)
draw(
    "multinomial",
    *(S(WEIGHTS, count, again) for count in (1, 7, 30) for again in (False, True)),
    S(T(values=[0.0, 2.0, 0.0, 1.0]), 50, True),
    errors=[
        S(WEIGHTS, 31),
        S(WEIGHTS, 0),
        S(T(2, 2, 2, low=0), 1),
        S(T(values=[1.0, -1.0]), 1),
        S(T(values=[0.0, 0.0]), 2, True),
        S(T(values=[1.0, float("nan")]), 1),
    ],
    large=[S(T(64, 1000, low=0), 5)],
)
draw("poisson", S(T(200, low=0, high=30)), S(T(values=[0.0])), errors=[S(T(3, high=-1))])
draw(
    "binomial",
    S(T(values=[0.0, 5.0, 30.0, 1000.0]), T(50, 4, low=0, high=1)),
    errors=[S(T(2, dtype="int64"), T(2))],
    without="gradient layouts",
)
# PyTorch's gradient is an approximation, so test_random.py holds ours to the definition.
draw("_standard_gamma", S(T(200, low=0.1, high=9)), dtypes=["float32"], without="gradient")
draw("_sample_dirichlet", S(T(20, 4, low=0.1, high=9)), without="gradient layouts")

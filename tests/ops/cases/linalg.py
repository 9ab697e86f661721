"""Linear algebra. Vectors that are known only up to a sign or a phase are compared without it."""

from math import inf

from tests.ops.table import COMPLEX, FLOATS, Index, Lib, S, T, invertible, op, positive_definite

LAPACK = FLOATS + COMPLEX


def matrices(*shape):
    return T(*shape, make=invertible)


def definite(*shape):
    return T(*shape, make=positive_definite)


def triangles(*shape):
    return T(*shape, make=lambda torch, a: a / max(shape[-1], 1) + torch.eye(shape[-1]))


def separated(*shape):
    """Eigenvalues well apart, in either triangle and in the whole."""
    return T(*shape, make=lambda torch, a: a / 4 + 2 * torch.arange(1, shape[-1] + 1).diag())


def packed(part, *shape):
    """One part of the LU factorisation of a fixed matrix."""

    def make(torch, _):
        fixed = torch.rand(shape, generator=torch.Generator().manual_seed(1), dtype=torch.float64)
        return torch.linalg.lu_factor(invertible(torch, fixed - 0.5))[part]

    if part == 0:
        return T(*shape, make=make)
    return T(*shape[:-2], min(shape[-2:]), make=make, dtype="int32")


def linalg(name, *samples, tolerance=10, **options):
    op(name, *samples, dtypes=LAPACK, tolerance=tolerance, **options)


SQUARES = [(4, 4), (2, 3, 3), (1, 1), (0, 0), (0, 2, 2)]
OBLONGS = [(4, 4), (5, 3), (3, 5), (2, 4, 3), (0, 3), (3, 0), (0, 2, 2)]
INVERTIBLE = [S(matrices(*shape)) for shape in SQUARES]
FULL_RANK = [S(matrices(*shape)) for shape in OBLONGS]
DEFINITE = [S(definite(*shape)) for shape in SQUARES]
SEPARATED = [S(separated(*shape)) for shape in SQUARES]
NOT_MATRICES = [S(T(3)), S(Index(2, 2))]
NOT_SQUARE = [*NOT_MATRICES, S(T(2, 3))]
SINGULAR = T(values=[[1.0, 2.0], [2.0, 4.0]])
MANY = [S(matrices(300, 4, 4)), S(matrices(300, 300))]

for name in ("linalg.inv", "inverse"):
    linalg(name, *INVERTIBLE, errors=[*NOT_SQUARE, S(SINGULAR)])
linalg("linalg.inv_ex", *INVERTIBLE, large=MANY, errors=[S(SINGULAR, check_errors=True)])
for name in ("linalg.det", "det", "linalg.slogdet", "slogdet"):
    linalg(name, *INVERTIBLE, errors=NOT_SQUARE)
linalg("logdet", *DEFINITE, S(T(values=[[0.0, 1.0], [1.0, 0.0]])).only(*FLOATS))

SYSTEMS = [
    S(matrices(4, 4), T(4, 2)),
    S(matrices(2, 3, 3), T(3)),
    S(matrices(2, 3, 3), T(2, 3)),
    S(matrices(2, 1, 3, 3), T(4, 3, 2)),
    S(matrices(3, 3), T(2, 3), left=False),
    S(matrices(3, 3), T(3, 0)),
]
BAD_SYSTEMS = [S(T(3, 3), T(2, 2)), S(T(3, 3), T(3, 2, dtype="float64")), S(SINGULAR, T(2))]
linalg(
    "linalg.solve",
    *SYSTEMS,
    errors=BAD_SYSTEMS,
    large=[S(matrices(200, 200), T(200, 300))],
    without="strides",
)
linalg("linalg.solve_ex", *SYSTEMS, without="strides")
linalg(
    "linalg.solve_triangular",
    *(
        S(triangles(2, 3, 3), T(3, 3), upper=upper, left=left, unitriangular=unit)
        for upper, left, unit in [(True, True, False), (False, False, False), (False, True, True)]
    ),
    large=[S(triangles(150, 150), T(300, 150), upper=True, left=False)],
    without="strides",
)
linalg(
    "triangular_solve",
    S(T(3, 2), triangles(2, 3, 3)),
    S(T(3, 2), triangles(3, 3), False, True, True),
    without="gradient",
)
linalg(
    "linalg.tensorinv",
    S(T(4, 2, 2, make=lambda t, a: invertible(t, a.view(4, 4)).view(4, 2, 2)), 1),
)
linalg(
    "linalg.tensorsolve",
    S(T(2, 2, 4, make=lambda t, a: invertible(t, a.view(4, 4)).view(2, 2, 4)), T(2, 2)),
    S(T(4, 2, 2, make=lambda t, a: invertible(t, a.view(4, 4)).view(4, 2, 2)), T(2, 2), dims=(0,)),
)

for name in ("linalg.lu_factor", "linalg.lu_factor_ex", "lu"):
    linalg(name, *FULL_RANK, errors=NOT_MATRICES[:1])
linalg("linalg.lu", *FULL_RANK, without="strides")
linalg(
    "lu_unpack",
    *(S(packed(0, *shape), packed(1, *shape)) for shape in OBLONGS[:4]),
    without="strides",
)
linalg(
    "linalg.lu_solve",
    *(
        S(packed(0, 2, 3, 3), packed(1, 2, 3, 3), T(3, 3), left=left, adjoint=adjoint)
        for left in (True, False)
        for adjoint in (True, False)
    ),
    errors=[S(T(2, 2), Index(values=[1, 3], dtype="int32"), T(2, 1))],
)
linalg("lu_solve", S(T(2, 3, 2), packed(0, 3, 3), packed(1, 3, 3)))

for name in ("linalg.cholesky", "linalg.cholesky_ex", "cholesky"):
    refused = [] if name.endswith("_ex") else [S(T(values=[[1.0, 2.0], [2.0, 1.0]]))]
    linalg(name, *DEFINITE, S(definite(3, 3), upper=True), errors=[S(T(2, 3)), *refused])
LOWER = T(2, 3, 3, make=lambda torch, a: torch.linalg.cholesky(positive_definite(torch, a)))
UPPER = T(3, 3, make=lambda torch, a: torch.linalg.cholesky(positive_definite(torch, a)).mH)
linalg("cholesky_solve", S(T(3, 2), LOWER), S(T(2, 3, 2), UPPER, True))
linalg("cholesky_inverse", S(LOWER), S(UPPER, True))
for name in ("linalg.ldl_factor", "linalg.ldl_factor_ex"):
    linalg(name, *DEFINITE, S(definite(3, 3), hermitian=True), without="gradient")
linalg(
    "ldl_factor_and_solve",
    S(T(2, 4, 4, make=lambda torch, a: (a + a.mH) * (1 - torch.eye(4))), T(4, 2)),
    call=lambda lib, a, b: lib.linalg.ldl_solve(
        *lib.linalg.ldl_factor(a, hermitian=True), b, hermitian=True
    ),
    tolerance=100,
    without="gradient",
)

linalg("linalg.qr", *FULL_RANK, S(T(3, 4), "complete"), errors=[*NOT_MATRICES, S(T(2, 2), "raw")])
linalg("qr", S(matrices(4, 3)), S(matrices(4, 3), False))
linalg(
    "qr_r_only", S(T(4, 3), "r"), call=lambda lib, *args: lib.linalg.qr(*args), without="gradient"
)
linalg("geqrf", *FULL_RANK, without="gradient")
REFLECTORS = [S(T(2, 4, 3, low=-1, high=1), T(2, k, low=0.2, high=0.4)) for k in (3, 2, 0)]
linalg("linalg.householder_product", *REFLECTORS, errors=[S(T(2, 3), T(2)), S(T(3, 2), T(3))])
linalg("orgqr", REFLECTORS[0])
linalg(
    "ormqr",
    *(
        S(*REFLECTORS[0].args, T(2, 4, 4), left, transpose)
        for left in (True, False)
        for transpose in (True, False)
    ),
    errors=[S(T(3, 2), T(2), T(2, 2))],
)


def without_phases(name):
    return lambda lib, *args, **kwargs: [abs(x) for x in getattr(lib.linalg, name)(*args, **kwargs)]


def sorted_spectrum(lib, a):
    values, vectors = lib.linalg.eig(a)
    order = (values.real + values.imag / 100).argsort(-1)
    return values.gather(-1, order), vectors.gather(-1, order[..., None, :].expand(a.shape)).abs()


ROTATION = T(values=[[1.0, -2.0, 0.5], [3.0, 1.5, 0.2], [0.1, 0.3, 5.0]])
linalg("linalg.eigvalsh", *SEPARATED, S(separated(3, 3), "U"), errors=[S(T(2, 3)), S(T(2, 2), "X")])
linalg(
    "eigh",
    *SEPARATED,
    S(separated(3, 3), "U"),
    call=without_phases("eigh"),
    large=[S(separated(400, 5, 5))],
)
linalg("linalg.eigvals", *SEPARATED[2:], S(ROTATION).only(*FLOATS), errors=NOT_SQUARE)
linalg("eig", *SEPARATED, S(ROTATION), call=sorted_spectrum)
linalg("linalg.svdvals", *FULL_RANK, errors=NOT_MATRICES)
linalg("thin_svd", *(S(*sample.args, False) for sample in FULL_RANK), call=without_phases("svd"))
linalg("full_svd", S(matrices(4, 3)), S(matrices(2, 3, 4)), call=without_phases("svd"))
linalg("svd", S(matrices(4, 3), compute_uv=False), without="strides")

LOW_RANK = T(4, 3, make=lambda torch, a: a[:, :2] @ a[:2])
linalg(
    "linalg.pinv",
    *FULL_RANK,
    S(LOW_RANK, rtol=1e-4),
    S(matrices(4, 3), atol=1.5),
    S(matrices(2, 3, 3), T(values=[0.1, 0.5], grad=False, dtype="float32")),
    S(definite(3, 3), hermitian=True),
    tolerance=30,
)
linalg("pinverse", *FULL_RANK)
linalg(
    "linalg.matrix_rank",
    *FULL_RANK,
    S(LOW_RANK),
    S(matrices(4, 3), 1.5),
    S(matrices(4, 3), atol=0.5, rtol=0.5),
    S(definite(3, 3), hermitian=True),
)
linalg(
    "linalg.lstsq",
    *(
        S(matrices(*shape), T(*shape[:-1], 2), driver=driver)
        for shape in [(2, 5, 3), (3, 5)]
        for driver in (None, "gels", "gelsd", "gelss")
    ),
    S(matrices(5, 3), T(5)),
    errors=[S(T(3, 2), T(4, 1)), S(T(3, 2), T(3, 1), driver="fast")],
    without="strides",
)

ORDERS = [1, -1, 2, -2, inf, -inf, "fro", "nuc"]
linalg(
    "linalg.matrix_norm",
    *(S(matrices(2, 4, 3), order) for order in ORDERS),
    S(T(3, 2, 4), 1, (2, 0), True),
    S(T(3, 2), dtype=Lib("float64")).only(*FLOATS),
    errors=[S(T(3)), S(T(2, 2), 3), S(T(2, 2), "max"), S(T(2, 2), 1, (0, 0))],
)
linalg(
    "linalg.norm",
    S(T(2, 3, 4)),
    S(T(5), 3),
    S(T(3, 4), 1),
    S(T(3, 4), "fro"),
    S(T(2, 3, 4), None, (0, 2), True),
    errors=[S(T(2, 3, 4), 2), S(T(3), "fro")],
)
linalg("linalg.cond", *(S(matrices(2, 3, 3), order) for order in [None, *ORDERS]))

for name in ("linalg.matrix_power", "matrix_power"):
    linalg(
        name,
        *(S(matrices(2, 3, 3), n) for n in (0, 1, 2, 5, -1, -3)),
        errors=[S(T(2, 3), 2)],
        without="strides",
    )
for name in ("linalg.matrix_exp", "matrix_exp"):
    linalg(
        name, *INVERTIBLE, S(T(2, 3, 3, low=-0.01, high=0.01)), errors=NOT_SQUARE, without="strides"
    )
linalg(
    "linalg.cross",
    S(T(2, 3), T(1, 3)),
    S(T(3, 2), T(3, 2), dim=0),
    errors=[S(T(2), T(2)), S(T(2, 3), T(3))],
    without="layout_strides",
)
linalg("cross", S(T(2, 3, 3), T(2, 3, 3)), errors=[S(T(2), T(2))], without="layout_strides")
op("linalg.vander", S(T(2, 3)), S(T(3), N=4), dtypes=(*LAPACK, "int32"), errors=[S(T(3), N=1)])
op("linalg.diagonal", S(T(2, 3, 4)), S(T(3, 4), offset=1))
op(
    "svd_lowrank",
    S(T(9, 7), 3),
    S(T(2, 5, 8), 3, 1, T(8)),
    call=lambda lib, *args: [abs(x) for x in lib.svd_lowrank(*args)],
    seeded=True,
    tolerance=100,
    without="strides",
)
op(
    "pca_lowrank",
    S(T(9, 7), 3),
    call=lambda lib, *args: lib.pca_lowrank(*args)[1],
    seeded=True,
    tolerance=100,
)

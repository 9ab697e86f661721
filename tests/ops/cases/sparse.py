"""Sparse operators on the layouts that PyTorch has them for; test_sparse.py covers the others."""

from tests.ops.table import ALL, FLOATS, NUMBERS, Index, Lib, S, T, mostly_zero, op

SPARSE = {"without": "method inplace out meta aliasing strides second"}
PRODUCT_DTYPES = (*FLOATS, "complex128", "int64")


def Coo(*shape, sparse_dims=None, **options):
    def coo(tensor):
        return tensor.to_sparse(sparse_dims or len(shape))

    return T(*shape, make=mostly_zero, convert=coo, **options)


def Csr(*shape, **options):
    def csr(tensor):
        return tensor.to_sparse_csr()

    return T(*shape, make=mostly_zero, convert=csr, **options)


def Holes(*shape):
    return T(*shape, make=mostly_zero)


def sparse_op(name, *samples, **options):
    op(name, *samples, **SPARSE, **options)


def on_sparse(name, *samples, **options):
    """An operator that has cases for strided tensors elsewhere."""

    def call(lib, *args, **kwargs):
        return getattr(lib, name)(*args, **kwargs)

    sparse_op(f"sparse_{name}", *samples, call=call, **options)


sparse_op(
    "Tensor.to_sparse",
    S(Holes(4, 6)),
    S(Holes(3, 4, 2), 2),
    S(Holes(0, 3)),
    S(T()),
    S(Holes(4, 6), layout=Lib("sparse_csc")),
    S(Holes(4, 6, 2), layout=Lib("sparse_bsr"), blocksize=(2, 3), dense_dim=1),
    S(Csr(4, 6)),
    dtypes=ALL,
    errors=[S(T(3), 2), S(T(4, 6), layout=Lib("sparse_bsr"), blocksize=(3, 3))],
    large=[S(Holes(300, 400), layout=Lib("sparse_csc"))],
)
for name in ("csr", "csc"):
    sparse_op(f"Tensor.to_sparse_{name}", S(Holes(4, 6)), S(Coo(4, 6)), errors=[S(T(3))])
for name in ("bsr", "bsc"):
    sparse_op(f"Tensor.to_sparse_{name}", S(Holes(4, 6), (2, 3)), S(Coo(4, 6), (2, 2)))
sparse_op("Tensor.to_dense", S(Coo(4, 6)), S(Csr(4, 6)), S(Coo(4, 3), masked_grad=False), S(T(3)))
sparse_op("Tensor.values", S(Coo(4, 6)), S(Csr(4, 6)), S(Coo(5, 2, sparse_dims=1)))
sparse_op("Tensor.indices", S(Coo(4, 6, 2)))
sparse_op("Tensor.crow_indices", S(Csr(4, 6)), errors=[S(Coo(4, 6))])
sparse_op("Tensor.col_indices", S(Csr(4, 6)))
sparse_op("Tensor.sparse_mask", S(T(4, 6), Coo(4, 6, grad=False)), errors=[S(T(4, 5), Coo(4, 6))])

on_sparse("add", S(Coo(4, 6), Coo(4, 6), alpha=2), S(T(4, 6), Coo(4, 6)), dtypes=NUMBERS)
on_sparse("sub", S(Coo(4, 6), Coo(4, 6)), S(T(4, 6), Coo(4, 6), alpha=3))
on_sparse("mul", S(Coo(4, 6), Coo(4, 6)), S(Coo(4, 6), T(4, 6)), S(Csr(4, 6), 3))
on_sparse("div", S(Coo(4, 6), 4), errors=[S(Coo(4, 6), T(4, 6))])
on_sparse("transpose", S(Coo(4, 6, 2), 0, 2), S(Csr(4, 6), 0, 1))
on_sparse("sum", S(Coo(4, 6)), S(Coo(4, 6, 2), (0, 2)), S(Csr(4, 6), 1, keepdim=True))
on_sparse("index_select", S(Coo(4, 6), 1, Index(9, below=6)))
on_sparse(
    "mm",
    S(Coo(4, 6), T(6, 3)),
    S(Csr(4, 6), T(6, 3)),
    S(T(3, 4), Csr(4, 6)),
    S(Coo(4, 6), Coo(6, 5)),
    dtypes=PRODUCT_DTYPES,
    errors=[S(Csr(4, 6), T(5, 3))],
    large=[S(Csr(200, 300), T(300, 150)), S(Coo(100, 120), Coo(120, 90))],
    tolerance=5,
)
on_sparse("mv", S(Csr(4, 6), T(6)), large=[S(Csr(40, 3000), T(3000))], tolerance=10)
on_sparse("bmm", S(Coo(2, 4, 6), T(2, 6, 3)))
on_sparse("addmm", S(T(4, 3), Csr(4, 6), T(6, 3), beta=2, alpha=3), S(T(3), Coo(4, 6), T(6, 3)))

for name in ("smm", "hspmm", "hsmm", "spmm", "dsmm"):
    sparse_op(name, S(Coo(5, 6), T(6, 3)))
for name in ("sspaddmm", "saddmm"):
    sparse_op(name, S(Coo(5, 3), Coo(5, 6), T(6, 3)))
sparse_op(
    "sparse.mm",
    S(Coo(4, 6), T(6, 3)),
    S(Coo(4, 6), Coo(6, 5)),
    *(S(Csr(7, 4), T(4, 3), how).only(*FLOATS) for how in ("sum", "mean", "amax", "amin")),
    dtypes=PRODUCT_DTYPES,
    large=[S(Csr(150, 40), T(40, 37), "amin")],
)
sparse_op("sparse.addmm", S(T(4, 3), Coo(4, 6), T(6, 3), beta=0.5, alpha=2))
sparse_op(
    "sparse.sampled_addmm",
    S(Csr(4, 6), T(4, 19), T(19, 6), beta=0.5, alpha=2),
    S(Csr(4, 6), T(2, 4, 3), T(2, 3, 6)),
    large=[S(Csr(150, 90), T(150, 37), T(37, 90))],
    dtypes=(*FLOATS, "complex128"),
)
sparse_op("sparse.sum", S(Coo(4, 6)), S(Coo(4, 6, 2), 1), S(Coo(4, 6, 2, sparse_dims=2), (0, 2)))
for name in ("softmax", "log_softmax"):
    sparse_op(
        f"sparse.{name}", *(S(Coo(4, 6, 2, sparse_dims=2), dim) for dim in range(3)), S(Coo(9), 0)
    )
sparse_op(
    "sparse.spdiags",
    S(T(3, 4, grad=False), Index(values=[0, -2, 1]), (5, 4)),
    S(T(2, 3, grad=False), Index(values=[2, -1]), (3, 5), layout=Lib("sparse_csr")),
    errors=[S(T(2, 3), Index(values=[1, 1]), (3, 3))],
)

for name in ("values", "crow_indices", "col_indices"):
    sparse_op(f"{name}_copy", S(Csr(4, 6)))
for name in ("ccol_indices", "row_indices"):
    sparse_op(f"{name}_copy", S(T(4, 6, make=mostly_zero, convert=lambda t: t.to_sparse_csc())))
# PyTorch misreads strided indices.
ROWS = Index(values=[0, 0, 2], convert=lambda t: t.contiguous())
sparse_op("_convert_indices_from_coo_to_csr", S(ROWS, 4, out_int32=True))
sparse_op(
    "_convert_indices_from_csr_to_coo",
    *(S(Index(values=[0, 2, 2, 3]), Index(values=[1, 4, 0]), transpose=t) for t in (False, True)),
)

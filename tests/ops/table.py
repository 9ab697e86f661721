"""The vocabulary of the operator table: data only, with no checks and no library in it.

Every file in cases/ is found by itself, and calls `op` once per operator:

    from tests.ops.table import ALL, FLOATS, Index, Lib, S, T, op

    op("log", S(T(3, 5, low=0.1)), S(T()), S(T(0, 2)), dtypes=ALL, large=[S(T(300, 300, low=0.1))])
    op("gather", S(T(3, 5), 1, Index(3, 2, below=5)), errors=[S(T(3), 0, Index(values=[3]))])
    op("Tensor.to", S(T(3), Lib("float64")))
    op("linalg.cholesky", S(T(4, 4, make=positive_definite)), dtypes=FLOATS, tolerance=10)
    op("scaled_tanh", S(T(4)), call=lambda lib, x: 2 * lib.tanh(x))

Run one family with `pytest tests/ops -k "views/"` and one operator with `-k "views/permute]"`.
`--self-check` holds PyTorch against itself, which checks the cases alone.
"""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

# An operator's first dtype gets every check; the others get values and gradients.
FLOATS = ("float32", "float64")
HALVES = ("float16", "bfloat16")
COMPLEX = ("complex64", "complex128")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
BOOL = ("bool",)
FLOATING = FLOATS + HALVES
REAL = FLOATING + INTEGERS
NUMBERS = REAL + COMPLEX
ALL = NUMBERS + BOOL

CHECKS = {
    "values": "the numbers in results (for `empty`, or draws that need not match)",
    "strides": "the strides of results",
    "layout_strides": "the strides of results, on transposed and strided inputs only",
    "layouts": "transposed and strided inputs altogether",
    "aliasing": "whether a result shares memory with an input",
    "gradient": "derivatives of every order",
    "second": "second derivatives",
    "method": "the Tensor method of the same name",
    "inplace": "the in-place form",
    "out": "the out= form",
    "meta": "the meta device (shapes that depend on data are left out by themselves)",
    "vmap": "vmap against a loop (for calls whose shapes or memory depend on a sample)",
    "threads": "identical bits at any number of threads",
}


class T:
    """A tensor argument, of the dtype under test unless `dtype` fixes it.

    Elements are uniform in [low, high), or the nested list `values`. `make(torch, tensor)` gives
    them structure, once, in PyTorch and in double precision. `convert(tensor)` runs in each library
    on the finished tensor, as in `lambda t: t.to_sparse()`; gradients flow back through it.
    """

    def __init__(
        self,
        *shape: int,
        low: float | None = None,
        high: float | None = None,
        values: object = None,
        dtype: str | None = None,
        distinct: bool = False,
        channels_last: bool = False,
        grad: bool = True,
        make: Callable | None = None,
        convert: Callable | None = None,
    ):
        self.shape, self.low, self.high, self.values, self.dtype = shape, low, high, values, dtype
        self.distinct = distinct  # Evenly spaced and shuffled: no ties, where the dtype has room.
        self.channels_last, self.grad, self.make, self.convert = channels_last, grad, make, convert

    def __repr__(self):
        notes = [
            f"{name}={getattr(value, '__name__', value)}"
            for name, value in vars(self).items()
            if name not in ("shape", "grad") and value is not None and value is not False
        ]
        return f"T({', '.join([*map(str, self.shape), *notes])})"


def Index(*shape: int, below: int | None = None, dtype: str = "int64", **options) -> T:
    """Indices in [0, below), or explicit `values`."""
    return T(*shape, low=0, high=below, dtype=dtype, **options)


def Mask(*shape: int, **options) -> T:
    return T(*shape, dtype="bool", **options)


@dataclass(frozen=True)
class Lib:
    """An attribute of the library under test, as in Lib("float64") or Lib("channels_last")."""

    path: str


DTYPE = Lib("<the dtype under test>")


class S:
    """One call's arguments. T and Lib may sit inside lists and tuples."""

    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs
        self.dtypes: Sequence[str] | None = None

    def only(self, *dtypes: str) -> "S":
        """Keeps this sample to some of its operator's dtypes, as in `.only(*FLOATS)`."""
        self.dtypes = dtypes
        return self

    def __repr__(self):
        named = [f"{name}={value!r}" for name, value in self.kwargs.items()]
        return f"({', '.join([*map(repr, self.args), *named])})"


@dataclass
class Op:
    """An operator and its cases.

    name       A path from the library: "add", "nn.functional.relu", "Tensor.view", "Tensor.mT".
               The method, in-place and out= forms follow from it, where PyTorch has them.
    samples    Calls that PyTorch accepts in at least one dtype. In a dtype where it raises we must
               raise too, unless all it lacks is a kernel for that dtype.
    call       `call(lib, *args, **kwargs)` replaces the path, and the name is then only a label.
    errors     Calls that must raise PyTorch's exception type, in the first dtype.
    large      Calls big enough to use threads and whole SIMD blocks; first dtype only.
    tolerance  A factor on the tolerances in compare.py.
    seeded     Both libraries are seeded before each call.
    without    Names from CHECKS that do not apply, as in "gradient meta".
    """

    name: str
    samples: Sequence[S]
    call: Callable | None = None
    dtypes: Sequence[str] = FLOATS
    errors: Sequence[S] = ()
    large: Sequence[S] = ()
    tolerance: float = 1
    seeded: bool = False
    without: str = ""
    family: str = field(default="", init=False)

    def __post_init__(self):
        if unknown := set(self.without.split()) - set(CHECKS):
            raise ValueError(f"{self.name}: no check is named {unknown}; choose from {[*CHECKS]}")

    def has(self, check: str) -> bool:
        return check not in self.without.split()

    def __str__(self):
        return f"{self.family}/{self.name}"


_table: list[Op] = []


def op(name: str, *samples: S, **options) -> None:
    """Adds an operator to the table; Op describes the options."""
    _table.append(Op(name, samples, **options))


def positive_definite(torch, matrix):
    """A `make` hook: well-conditioned, Hermitian and positive definite."""
    size = matrix.shape[-1]
    return matrix @ matrix.mH / max(size, 1) + torch.eye(size, dtype=matrix.dtype)


def invertible(torch, matrix):
    """A `make` hook: singular values spread over [1, 3]."""
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    return left * torch.linspace(3, 1, values.shape[-1], dtype=values.dtype) @ right


def mostly_zero(torch, tensor):
    """A `make` hook for sparse inputs: about two elements in three become zero."""
    keep = torch.rand(tensor.shape, generator=torch.Generator().manual_seed(tensor.numel())) < 0.35
    return torch.where(keep, tensor, torch.zeros_like(tensor))


def load() -> tuple[list[Op], dict[str, Exception]]:
    """Every operator, and the error of each family whose file does not import."""
    from tests.ops import cases

    broken = {}
    for family in pkgutil.iter_modules(cases.__path__):
        start = len(_table)
        try:
            importlib.import_module(f"{cases.__name__}.{family.name}")
        except Exception as error:
            broken[family.name] = error
        for entry in _table[start:]:
            entry.family = family.name
    return _table, broken

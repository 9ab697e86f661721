"""Making sparse tensors: constructors, bad indices, SciPy, and memory at scale."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
import torch

import rushlight as rl

BLOCKS = [[[1.0, 2.0]], [[3.0, 4.0]], [[5.0, 6.0]]]
CALLS = [
    ("sparse_coo_tensor", ([[0, 2, 0], [1, 0, 1]], [1, 2, 3])),
    ("sparse_coo_tensor", ([[0, 2]], [[1.0, 2.0], [3.0, 4.0]], (4, 2))),
    ("sparse_coo_tensor", ([[], []], [], (2, 3))),
    ("sparse_coo_tensor", ((2, 3),)),
    ("sparse_csr_tensor", ([0, 2, 3], [0, 3, 1], [1.0, 2.0, 3.0])),
    ("sparse_csr_tensor", ([[0, 1], [0, 1]], [[0], [2]], [[1], [2]], (2, 1, 4))),
    ("sparse_csc_tensor", ([0, 2, 3], [0, 3, 1], [1.0, 2.0, 3.0], (5, 2))),
    ("sparse_bsr_tensor", ([0, 2, 3], [0, 3, 1], BLOCKS)),
    ("sparse_bsc_tensor", ([0, 2, 3], [0, 3, 1], BLOCKS)),
]


def described(tensor):
    kind = str(tensor.layout), str(tensor.dtype), tensor.sparse_dim(), tensor.dense_dim()
    return kind, tuple(tensor.shape), tensor._nnz(), tensor.to_dense().tolist()


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(("name", "args"), CALLS)
def test_constructors_match_pytorch(name, args):
    ours, theirs = (getattr(lib, name)(*args, check_invariants=True) for lib in (rl, torch))
    assert described(ours) == described(theirs)
    leaf = getattr(rl, name)(*args, dtype=rl.float64, requires_grad=True)
    assert (leaf.dtype, leaf.is_leaf, leaf.requires_grad) == (rl.float64, True, True)


def test_the_compressed_constructor_needs_a_layout():
    parts = [0, 1], [1], [5.0]
    tensor = rl.sparse_compressed_tensor(*parts, layout=rl.sparse_csc)
    assert tensor.to_dense().tolist() == [[0], [5]]
    with pytest.raises(RuntimeError, match="compressed sparse layout"):
        rl.sparse_compressed_tensor(*parts)


@pytest.mark.parametrize("name", ["coo", "compressed", "csr", "csc", "bsr", "bsc"])
def test_constructors_honour_torch_function(name):
    class Spy:
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return function

    constructor = getattr(rl, f"sparse_{name}_tensor")
    assert constructor(Spy(), Spy(), Spy()) is constructor


def test_blank_and_legacy_constructors():
    for layout in (rl.sparse_coo, rl.sparse_csr, rl.sparse_csc):
        for blank in (rl.zeros(2, 3, layout=layout), rl.zeros_like(rl.ones(2, 3), layout=layout)):
            assert (blank.layout, blank.to_dense().tolist()) == (layout, [[0] * 3] * 2)
        with pytest.raises(RuntimeError, match="sparse"):
            rl.ones(2, 3, layout=layout)
    legacy = rl.sparse.FloatTensor(rl.tensor([[1]]), rl.tensor([2.0]), rl.Size([3]))
    assert isinstance(legacy, rl.sparse.FloatTensor)
    assert legacy.to_dense().tolist() == [0, 2, 0]
    assert rl.sparse.LongTensor(2, 3).dtype == rl.int64


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("coo", ([0, 1], [1.0, 2.0]), "sparse_dim, nnz"),
        ("coo", ([[0, 1]], [1.0], (2,)), r"values of shape \(2"),
        ("coo", ([[0, -1]], [1.0, 2.0]), "negative index -1"),
        ("coo", ([[0], [0]], [1.0], (2**40, 2**40)), "overflow"),
        ("csr", ([0, 1], [0], [1.0], (2, 2)), r"crow_indices must have the shape \(3"),
        ("csr", ([0.0, 1.0], [0.0], [1.0], (1, 2)), "int32"),
        ("bsr", ([0, 1], [0], [[[1.0, 2.0]]], (1, 3)), "do not divide"),
    ],
)
def test_parts_that_disagree_raise_at_once(name, args, message):
    with pytest.raises(RuntimeError, match=message):
        getattr(rl, f"sparse_{name}_tensor")(*args, check_invariants=False)


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("blocksize", [(0, 1), (-1, 2), (3, 1)])
def test_blocks_must_tile_the_matrix(device, blocksize):
    with pytest.raises(RuntimeError, match="block"):
        rl.ones(2, 2, device=device).to_sparse_bsr(blocksize)


def test_a_batch_needs_equal_numbers_of_entries():
    with pytest.raises(RuntimeError, match="same number of specified elements"):
        rl.tensor([[[1, 1, 1]], [[0, 0, 1]]]).to_sparse_csr()


def test_invariants_are_checked_on_request():
    checks = rl.sparse.check_sparse_tensor_invariants

    def unsorted(**options):
        return rl.sparse_csr_tensor([0, 2], [1, 0], [1.0, 2.0], **options)

    assert unsorted().to_dense().tolist() == [[2, 1]]
    for call in (lambda: unsorted(check_invariants=True), checks()(unsorted)):
        with pytest.raises(RuntimeError, match="sorted and distinct"):
            call()
    with checks():
        assert checks.is_enabled()
        unsorted(check_invariants=False)
        with pytest.raises(RuntimeError, match="is_coalesced"):
            rl.sparse_coo_tensor([[1, 0]], [1.0, 2.0], is_coalesced=True)
    assert not checks.is_enabled()


READERS = [
    lambda x: x @ rl.ones(2, 3),
    lambda x: x @ rl.ones(2),
    lambda x: rl.ones(3, 2) @ x,
    lambda x: x @ x,
    lambda x: x * x,
    lambda x: x * rl.ones(2, 2),
    lambda x: x.to_dense(),
    lambda x: x.to_sparse_bsc((2, 2)),
    lambda x: x.sum(0),
    lambda x: x[0],
    lambda x: rl.zeros(2, 2).add_(x),
    lambda x: rl.ones(2, 2).sparse_mask(x),
    lambda x: rl.sparse.softmax(x, 1),
    lambda x: rl.sparse.mm(x, rl.ones(2, 2), "amax"),
    lambda x: rl.sparse.sampled_addmm(x, rl.ones(2, 2), rl.ones(2, 2)),
    rl.sparse.to_scipy,
]


@pytest.mark.parametrize("bad", [5, -7, 2**40])
@pytest.mark.parametrize("part", ["_indices", "crow_indices", "col_indices", "row_indices"])
def test_bad_indices_raise_before_they_are_read_through(part, bad):
    layout = {"_indices": rl.sparse_coo, "row_indices": rl.sparse_csc}.get(part, rl.sparse_csr)
    tensor = rl.eye(2).to_sparse(layout=layout)
    for read in READERS:
        read(tensor)
    # A write through NumPy leaves no trace in the version counter.
    getattr(tensor, part)().numpy().flat[1] = bad
    for read in READERS:
        with pytest.raises(RuntimeError, match=f"{bad} "):
            read(tensor)


def test_an_unchecked_index_is_named_by_the_first_product():
    tensor = rl.sparse_coo_tensor([[5], [0]], [1.0], (2, 2), check_invariants=False)
    with pytest.raises(RuntimeError, match="index 5 .* dimension 0 with size 2"):
        tensor @ rl.ones(2, 2)


@pytest.mark.parametrize("form", ["coo", "csr", "csc", "bsr", "dia", "lil"])
def test_scipy_round_trip(form):
    matrix = scipy.sparse.random_array((6, 4), density=0.4, format=form, rng=0)
    tensor = rl.sparse.from_scipy(matrix)
    back = rl.sparse.to_scipy(tensor)
    assert np.array_equal(tensor.to_dense().numpy(), matrix.toarray())
    assert np.array_equal(back.toarray(), matrix.toarray())
    if form not in ("dia", "lil"):
        assert back.format == form
        assert np.shares_memory(back.data, matrix.data)


def test_scipy_duplicates_are_added_without_changing_the_source():
    matrix = scipy.sparse.csr_array(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3]), shape=(1, 2))
    assert rl.sparse.from_scipy(matrix).values().tolist() == [2, 5]
    assert matrix.nnz == 3


LARGE_PRODUCT = """
import rushlight as rl
size, count = 10**6, 10**7
indices, values, right = rl.randint(size, (2, count)), rl.rand(count), rl.rand(size, 4)
matrix = rl.sparse_coo_tensor(indices, values, (size, size))
in_row = indices[0] == 17
expected = values[in_row] @ right[indices[1][in_row]]
assert rl.allclose((matrix @ right)[17], expected)
assert rl.allclose((matrix.to_sparse_csr() @ right)[17], expected)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@pytest.mark.slow
@pytest.mark.measures_memory
def test_ten_million_entries_multiply_within_a_gibibyte():
    child = subprocess.run(
        [sys.executable, "-c", LARGE_PRODUCT], capture_output=True, text=True, check=False
    )
    assert child.returncode == 0, child.stderr
    assert int(child.stdout) < 2**20

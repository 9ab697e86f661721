"""Sparse operators in every layout, held against the same operators on strided tensors."""

import itertools

import pytest

import rushlight as rl

LAYOUTS = ["coo", "uncoalesced", "csr", "csr32", "csc", "bsr", "bsc"]
every_layout = pytest.mark.parametrize("layout", LAYOUTS)


@pytest.fixture(autouse=True)
def seeded():
    rl.manual_seed(0)


def holes(*shape):
    return rl.where(rl.rand(shape) < 0.4, full(*shape), 0)


def full(*shape):
    return rl.randn(shape, dtype=rl.float64)


def stored(dense, layout, dense_dim=0):
    if layout == "uncoalesced":
        coo = dense.to_sparse(dense_dim=dense_dim)
        indices = rl.cat([coo.indices().flip(1), coo.indices()], 1)
        values = rl.cat([2 * coo.values().flip(0), -coo.values()])
        return rl.sparse_coo_tensor(indices, values, dense.shape)
    if layout == "csr32":
        csr = dense.to_sparse_csr(dense_dim)
        indices = csr.crow_indices().int(), csr.col_indices().int()
        return rl.sparse_csr_tensor(*indices, csr.values(), dense.shape)
    blocksize = (2, 3) if layout.startswith("b") else None
    kind = getattr(rl, f"sparse_{layout}")
    return dense.to_sparse(layout=kind, blocksize=blocksize, dense_dim=dense_dim)


def assert_equal(actual, expected):
    if actual.layout != rl.strided:
        rl._C._VariableFunctions._check_sparse_invariants(actual)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert rl.allclose(actual.to_dense().to(rl.complex128), expected.to(rl.complex128), atol=1e-10)


def batch_of(matrix, *batch):
    """Matrices that differ but have one pattern, as compressed layouts require."""
    return matrix * (rl.rand(batch + (1,) * matrix.dim(), dtype=rl.float64) + 1)


@pytest.mark.parametrize(("source", "target"), list(itertools.product(LAYOUTS, LAYOUTS[2:])))
def test_conversions_keep_every_element(source, target):
    for dense, dense_dim in [(holes(4, 6), 0), (batch_of(holes(4, 6, 2), 2, 3), 1)]:
        tensor = stored(dense, source, dense_dim)
        assert tensor.dense_dim() == dense_dim
        assert_equal(tensor, dense)
        assert_equal(tensor.to_sparse(), dense)
        kind = getattr(rl, f"sparse_{target[:3]}")
        converted = tensor.to_sparse(layout=kind, blocksize=(4, 2) if "b" in target else None)
        assert converted.layout == kind
        assert_equal(converted, dense)


@every_layout
@pytest.mark.parametrize("shape", [(0, 6), (4, 0), (4, 6)])
def test_tensors_without_entries(layout, shape):
    dense = rl.zeros(shape, dtype=rl.float64)
    tensor = stored(dense, layout)
    right = full(shape[1], 3)
    assert tensor._nnz() == 0
    assert_equal(tensor + tensor.sin(), dense)
    assert_equal(tensor @ right, dense @ right)
    assert_equal(tensor @ tensor.t(), dense @ dense.t())
    assert_equal(tensor.sum(0), dense.sum(0))


@pytest.mark.parametrize("count", [10, 3000, 100_000])
@pytest.mark.parametrize("size", [7, 2**31])
def test_coalesce_sorts_and_adds(count, size):
    indices = rl.randint(size, (2, count // 2)).repeat(1, 2)
    values = rl.randint(100, (count,))
    result = rl.sparse_coo_tensor(indices, values, (size, size)).coalesce()
    keys, slots = (indices[0] * size + indices[1]).unique(return_inverse=True)
    assert rl.equal(result.indices(), rl.stack([keys // size, keys % size]))
    assert rl.equal(result.values(), rl.zeros_like(keys).index_add(0, slots, values))


def test_long_sums_stay_accurate():
    count = 3_000_000
    values, zeros = rl.full((count,), 0.1), rl.zeros(2, count, dtype=rl.int64)
    tensor = rl.sparse_coo_tensor(zeros, values, (1, 1))
    for total in (tensor.coalesce().values(), tensor.to_dense(), tensor @ rl.ones(1, 2)):
        assert total.flatten()[0].item() == pytest.approx(count / 10, rel=1e-4)


ZERO_PRESERVING = """abs angle asin asinh atan atanh ceil conj_physical deg2rad erf erfinv
    expm1 floor frac isinf isnan isneginf isposinf log1p nan_to_num neg rad2deg relu round sgn sign
    signbit sin sinh square tan tanh trunc"""


@every_layout
def test_pointwise_operators_keep_the_pattern(layout):
    dense = holes(4, 6) / 4
    tensor = stored(dense, layout)
    for name in ZERO_PRESERVING.split():
        result = getattr(tensor, name)()
        assert result.layout == tensor.layout, name
        assert_equal(result, getattr(dense, name)())
    assert_equal(tensor.abs().sqrt(), dense.abs().sqrt())
    assert_equal(tensor**3, dense**3)
    assert_equal(tensor * 9 // 2, dense * 9 // 2)
    assert_equal(tensor > 0, dense > 0)


@pytest.mark.parametrize("function", [rl.exp, rl.cos, lambda x: x + 1, lambda x: x**0])
def test_operators_that_would_fill_the_tensor_raise(function):
    with pytest.raises(NotImplementedError, match="sparse_coo.*to_dense"):
        function(holes(3, 3).to_sparse())


BINARY = [
    lambda a, b: a + b,
    lambda a, b: rl.sub(a, b, alpha=3),
    lambda a, b: a * b,
    lambda a, b: rl.maximum(a, b),
    lambda a, b: a + b.to_dense(),
    lambda a, b: a.to_dense() - b,
    lambda a, b: a * b.to_dense()[0],
    lambda a, b: b.to_dense().sum() * a / 3,
    lambda a, b: a.clone().add_(b, alpha=2).mul_(3),
    lambda a, b: a.to_dense().t().clone().t().sub_(b),
    lambda a, b: a @ b.t(),
    lambda a, b: a @ b.to_dense().t(),
    lambda a, b: a.to_dense().t() @ b,
    lambda a, b: a @ b.to_dense()[0],
    lambda a, b: b.to_dense()[:, 0] @ a,
    lambda a, b: a @ b.to_dense().t().expand(2, 3, 6, 4),
    lambda a, b: rl.addmm(b.to_dense()[0, :4], a, b.to_dense().t(), beta=2, alpha=-1),
    lambda a, b: rl.nn.functional.linear(a, b.to_dense(), b.to_dense()[:, 0]),
    lambda a, b: rl.cat([a, b.tanh()], 1),
    lambda a, b: rl.stack([a, b], 2).sum((0, 2)),
    lambda a, b: a[1] * b[-1] + a[2][3] * b[0],
    lambda a, b: a.index_select(1, rl.tensor([5, 0, 5])) + b.narrow_copy(1, 2, 3),
    lambda a, b: a.unsqueeze(1).permute(2, 1, 0) * b.sum(),
]


@every_layout
@pytest.mark.parametrize("case", range(len(BINARY)))
def test_values_and_gradients_match_strided_ones(layout, case):
    dense = [holes(4, 6).requires_grad_() for _ in range(2)]
    tensors = [stored(x.detach(), layout).requires_grad_() for x in dense]
    actual, expected = BINARY[case](*tensors), BINARY[case](*dense)
    assert_equal(actual, expected)
    # Gradients are compared at the specified elements, and flow back from specified ones.
    weights = full(*expected.shape) * (expected != 0)
    ours = rl.autograd.grad((actual.to_dense() * weights).sum(), tensors)
    theirs = rl.autograd.grad((expected * weights).sum(), dense)
    for got, wanted, x in zip(ours, theirs, dense, strict=True):
        assert_equal(got.to_dense() * (x != 0), wanted * (x != 0))


@every_layout
def test_hybrid_and_batched_tensors(layout):
    dense = batch_of(holes(4, 6, 2), 3)
    tensor = stored(dense, layout, dense_dim=1)
    assert_equal(tensor.transpose(1, 2), dense.transpose(1, 2))
    assert_equal(tensor * tensor + tensor, dense * dense + dense)
    for dim in range(4):
        assert_equal(tensor.select(dim, 1), dense.select(dim, 1))
        assert_equal(tensor.sum(dim, keepdim=True), dense.sum(dim, keepdim=True))
        assert_equal(rl.cat([tensor, tensor], dim), rl.cat([dense, dense], dim))
    matrices, right = tensor.select(3, 0), full(3, 6, 5)
    assert_equal(matrices @ right, dense[..., 0] @ right)
    assert_equal(matrices @ right[0], dense[..., 0] @ right[0])
    assert_equal(matrices @ matrices.mT, dense[..., 0] @ dense[..., 0].mT)


@pytest.mark.parametrize("dtype", [rl.float32, rl.float64, rl.bfloat16, rl.int32, rl.complex64])
@pytest.mark.parametrize("layout", ["csr", "csr32"])
def test_products_at_every_width(dtype, layout):
    left = rl.randint(-2, 3, (5, 1400)) * (rl.arange(5) != 2)[:, None]
    tensor = stored(left.to(dtype), layout)
    for width in [1, 2, 7, 8, 16, 17, 33, 48, 63, 64, 65, 150]:
        right = rl.randint(-2, 3, (1400, width))
        assert rl.equal(tensor @ right.to(dtype), (left @ right).to(dtype))


@every_layout
def test_sparse_functions_give_sparse_gradients_of_any_order(layout):
    dense, right = holes(4, 6).requires_grad_(), full(6, 3).requires_grad_()
    tensor = stored(dense.detach(), layout).requires_grad_()
    pattern = rl.ones_like(dense).sparse_mask(tensor.coalesce() if tensor.is_sparse else tensor)
    mask = pattern.to_dense()

    def derivatives(left, product):
        (first,) = rl.autograd.grad(product.sin().sum(), left, create_graph=True)
        return first, *rl.autograd.grad((first.to_dense() * mask).square().sum(), right)

    ours = derivatives(tensor, rl.sparse.mm(tensor, right))
    theirs = derivatives(dense, dense @ right)
    assert ours[0].layout == tensor.layout
    assert_equal(ours[0], theirs[0] * mask)
    assert_equal(ours[1], theirs[1])


def test_gradients_reach_the_values_of_a_constructor():
    values = rl.tensor([1.0, 2.0, 3.0], requires_grad=True)
    weights = rl.tensor([[1.0, 2.0], [3.0, 4.0]])
    coo = rl.sparse_coo_tensor([[1, 0, 1], [0, 1, 0]], values)
    assert rl.autograd.grad((coo.to_dense() * weights).sum(), values)[0].tolist() == [3, 2, 3]
    csc = rl.sparse_csc_tensor([0, 2, 3], [0, 1, 0], values)
    assert rl.autograd.grad(rl.sparse.mm(csc, weights).sum(), values)[0].tolist() == [3, 3, 7]


@pytest.mark.parametrize(("method", "options"), [("SGD", {"momentum": 0.9}), ("Adagrad", {})])
def test_embedding_gradients_stay_sparse_and_train_alike(method, options):
    tables = [rl.nn.Embedding(50, 4, sparse=sparse) for sparse in (True, False)]
    tables[1].load_state_dict(tables[0].state_dict())
    batches = rl.randint(50, (3, 2, 20))
    for table in tables:
        optimizer = getattr(rl.optim, method)(table.parameters(), lr=0.1, **options)
        for batch in batches:
            optimizer.zero_grad()
            for tokens in batch:
                table(tokens).square().sum().backward()
            optimizer.step()
    assert tables[0].weight.grad.is_sparse
    assert rl.allclose(tables[0].weight, tables[1].weight, atol=1e-5)


@every_layout
def test_changes_in_place_show_through_aliases_but_not_copies(layout):
    dense = holes(4, 6)
    tensor = stored(dense, layout)
    copies = [tensor.clone(), tensor * 1, tensor.t().t().clone(), tensor.to_sparse_csc().clone()]
    tensor.detach().mul_(2).neg_()
    assert_equal(tensor, -2 * dense)
    for copy in copies:
        assert_equal(copy, dense)
    assert_equal(tensor.copy_(copies[0]), dense)
    assert_equal(rl.sin(tensor, out=rl.empty_like(tensor)), dense.sin())
    assert_equal(tensor.t_(), dense.t())
    assert tensor.zero_()._nnz() == rl.zeros_like(copies[0])._nnz() == 0


def test_backward_notices_changed_values():
    tensor = holes(4, 4).to_sparse()
    result = rl.sparse.mm(tensor, full(4, 2).requires_grad_())
    tensor.values().mul_(2)
    with pytest.raises(RuntimeError, match="in.?place"):
        result.sum().backward()


def test_resizing():
    tensor = rl.tensor([[0.0, 0.0], [1.0, 2.0]]).to_sparse(1)
    assert tensor.sparse_resize_((3, 3), 1, 1).to_dense().tolist() == [[0] * 3, [1, 2, 0], [0] * 3]
    with pytest.raises(RuntimeError, match="shrink"):
        tensor.sparse_resize_((1, 3), 1, 1)
    tensor.sparse_resize_and_clear_((2, 5, 1), 2, 1)
    assert (tensor.shape, tensor._nnz(), tensor.sparse_dim()) == ((2, 5, 1), 0, 2)
    assert rl.eye(2).to_sparse_csr().resize_(3, 4).crow_indices().tolist() == [0, 1, 2, 2]


def test_a_product_with_few_entries_in_long_rows():
    size = 5000
    orders = rl.randperm(size), rl.randperm(size)
    rows = rl.arange(size).repeat(2)
    left = rl.sparse_coo_tensor(rl.stack([rows, rl.cat(orders)]), full(2 * size))
    vector = full(size)
    rl._C._VariableFunctions._check_sparse_invariants(left @ left)
    assert_equal((left @ left) @ vector, left @ (left @ vector))


def test_copies_of_parts_are_independent():
    tensor = rl.eye(2).to_sparse()
    rl.indices_copy(tensor).zero_()
    rl.values_copy(tensor).zero_()
    assert_equal(tensor, rl.eye(2))


def test_sizes_cost_nothing():
    size = 2**31
    tensor = rl.sparse_coo_tensor([[5, size - 1], [size - 1, 7]], [2.0, 3.0], (size, size))
    square = (tensor @ tensor + tensor.t()).sin().coalesce()
    assert square.indices().tolist() == [[5, 7, size - 1], [7, size - 1, 5]]
    assert rl.sparse.softmax(tensor, 1).sum(0).values().tolist() == [1, 1]

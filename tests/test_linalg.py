"""What the operator table cannot hold against PyTorch: bad input, edges, and the library itself."""

import subprocess
import sys
from math import inf, nan
from pathlib import Path

import numpy as np
import pytest

import rushlight as rl
from rushlight import linalg


@pytest.fixture(autouse=True)
def seeded():
    rl.manual_seed(0)


def run_python(code):
    start = f"import sys; sys.path.insert(0, {str(Path(rl.__file__).parents[1])!r})\n"
    done = subprocess.run(
        [sys.executable, "-c", start + code], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def spoiled(value, dtype):
    batch = rl.eye(6, dtype=dtype).repeat(3, 1, 1) + 0.1
    batch[2, 4, 1] = value
    return batch


@pytest.mark.parametrize("dtype", [rl.float32, rl.complex128])
@pytest.mark.parametrize("value", [nan, inf])
@pytest.mark.parametrize(
    "name",
    [
        "eig",
        "eigvals",
        "eigh",
        "eigvalsh",
        "svd",
        "svdvals",
        "pinv",
        "matrix_rank",
        "cond",
        "ldl_factor",
    ],
)
def test_iterations_refuse_what_is_not_finite(name, value, dtype):
    with pytest.raises(linalg.LinAlgError, match=r"batch element 2.*non-finite"):
        getattr(linalg, name)(spoiled(value, dtype))


@pytest.mark.parametrize("name", ["inv", "det", "matrix_exp"])
def test_nan_stays_in_its_own_matrix(name):
    result = getattr(linalg, name)(spoiled(nan, rl.float32))
    assert result[:2].isfinite().all() and result[2].isnan().any()


def test_cholesky_refuses_nan():
    with pytest.raises(linalg.LinAlgError, match=r"batch element 2.*not positive-definite"):
        linalg.cholesky(spoiled(nan, rl.float32))


def test_the_unused_triangle_may_hold_anything():
    assert linalg.eigvalsh(rl.tensor([[2.0, nan], [0.0, 3.0]])).tolist() == [2, 3]


@pytest.mark.parametrize("pivots", [[1, 2, 4], [0, 2, 3], [1, 2, -3], [-2, 2, 3]])
def test_pivots_are_checked(pivots):
    pivots = rl.tensor(pivots, dtype=rl.int32)
    for solve in (linalg.lu_solve, linalg.ldl_solve, lambda a, p, _: rl.lu_unpack(a, p)):
        with pytest.raises(RuntimeError, match="pivot"):
            solve(rl.eye(3), pivots, rl.ones(3, 1))


def test_a_singular_determinant_has_its_cofactors_for_gradient():
    batch = rl.tensor([[[1.0, 2], [2, 4]], [[1, 2], [3, 4]], [[0, 0], [0, 0]]], requires_grad=True)
    linalg.det(batch).sum().backward()
    expected = [[[4, -2], [-2, 1]], [[4, -3], [-2, 1]], [[0, 0], [0, 0]]]
    np.testing.assert_allclose(batch.grad, expected, atol=1e-5)


@pytest.mark.parametrize(
    "values", [linalg.eigvalsh, linalg.svdvals, lambda a: linalg.eigvals(a).real]
)
def test_repeated_values_have_a_finite_gradient(values):
    a = rl.eye(3, requires_grad=True)
    values(a).sum().backward()
    np.testing.assert_allclose(a.grad, np.eye(3), atol=1e-6)


def test_a_loss_on_an_arbitrary_phase_is_refused():
    a = rl.randn(3, 3, dtype=rl.complex64, requires_grad=True)
    with pytest.raises(RuntimeError, match="phase"):
        linalg.eigh(a).eigenvectors.imag.sum().backward()


def test_exponentials_of_very_different_sizes_share_a_batch():
    angles = np.array([1e-3, 100.0])
    generators = rl.tensor([[[0, -t], [t, 0]] for t in angles], dtype=rl.float64)
    expected = [[[np.cos(t), -np.sin(t)], [np.sin(t), np.cos(t)]] for t in angles]
    np.testing.assert_allclose(linalg.matrix_exp(generators), expected, rtol=1e-12)


@pytest.mark.parametrize("driver", ["gelsy", "gelsd", "gelss"])
@pytest.mark.parametrize("dtype", [rl.float64, rl.complex128])
def test_least_squares_of_low_rank_gives_the_shortest_solution(driver, dtype):
    a = rl.randn(90, 40, dtype=dtype) @ rl.randn(40, 70, dtype=dtype)
    b = rl.randn(90, 3, dtype=dtype)
    found = linalg.lstsq(a, b, driver=driver)
    assert found.rank == 40
    np.testing.assert_allclose(found.solution, np.linalg.lstsq(a.numpy(), b.numpy())[0], atol=1e-10)


def test_principal_components_of_a_sparse_matrix():
    dense = rl.randn(30, 5, dtype=rl.float64) * (rl.rand(30, 5) < 0.4)
    expected = linalg.svdvals(dense - dense.mean(0))
    np.testing.assert_allclose(rl.pca_lowrank(dense.to_sparse(), 5)[1], expected)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("prepare", [rl.Tensor.to_sparse, rl.Tensor.requires_grad_])
def test_extreme_eigenpairs(largest, prepare):
    noise = rl.randn(60, 60, dtype=rl.float64)
    a, weights = noise + noise.T, rl.linspace(1, 2, 60, dtype=rl.float64)
    spectrum = np.linalg.eigvalsh((a / weights.outer(weights).sqrt()).numpy())
    values, vectors = rl.lobpcg(prepare(a.clone()), 3, weights.diag(), largest=largest)
    np.testing.assert_allclose(values.tolist(), spectrum[:-4:-1] if largest else spectrum[:3])
    assert rl.allclose(a @ vectors, weights[:, None] * vectors * values, atol=1e-6)


@pytest.mark.parametrize("batch", [(), (19,)], ids=["singly", "bundled"])
def test_every_short_fft_length(batch):
    for n in range(1, 150):
        signal = rl.randn(*batch, n, dtype=rl.float64)
        np.testing.assert_allclose(rl.fft.fft(signal), np.fft.fft(signal.numpy()), atol=1e-12)
        np.testing.assert_allclose(rl.fft.irfft(rl.fft.rfft(signal), n), signal, atol=1e-13)


@pytest.mark.parametrize("shape", [(200_003,), (4096,), (3**8,), (70_000, 2)])
def test_long_transforms_are_accurate(shape):
    signal = rl.randn(shape, dtype=rl.complex128)
    for name in ("fft", "ifft", "hfft", "ihfft"):
        line = signal.real if name == "ihfft" else signal
        expected = getattr(np.fft, name)(line.numpy(), shape[0], 0, "ortho")
        np.testing.assert_allclose(
            getattr(rl.fft, name)(line, shape[0], 0, "ortho"), expected, atol=1e-13
        )


def test_an_empty_batch_has_an_empty_transform():
    assert rl.fft.rfft(rl.ones(0, 8)).shape == (0, 5)


def test_istft_undoes_stft():
    signal, window = rl.randn(2, 1000), rl.hann_window(64)
    spectrogram = rl.stft(signal, 64, window=window, return_complex=True)
    np.testing.assert_allclose(
        rl.istft(spectrogram, 64, window=window, length=1000), signal, atol=1e-5
    )


def test_lapack_loads_on_first_use_and_survives_a_fork():
    printed = run_python(
        """
import os, rushlight as rl
loaded = lambda: "openblas" in open("/proc/self/maps").read()
print(loaded())
a = rl.eye(300) * 2
rl.linalg.inv(a)
print(loaded(), "numpy" in sys.modules, "scipy_openblas32" in sys.modules)
sys.stdout.flush()
if os.fork() == 0:
    os._exit(int(rl.linalg.inv(a).trace()))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    )
    assert printed == ["False", "True", "False", "False", "150"]

"""The examples run unchanged, and the GPT learns as it does on PyTorch."""

import gzip
import re
import struct
from pathlib import Path

import numpy as np
import pytest

from tests.programs import SANITIZER
from tests.test_alias import LAUNCHER, python, succeeds

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_gpts_first_losses_are_pytorchs():
    def losses(*launcher):
        output = succeeds(
            *launcher, EXAMPLES / "gpt.py", "--steps=20", "--write=5", "--print-losses"
        )
        assert ("rushlight" in output.splitlines()[0]) == bool(launcher)
        (line,) = [line for line in output.splitlines() if line.startswith("Losses:")]
        return [float(word) for word in line.split()[1:]]

    ours, theirs = losses(*LAUNCHER), losses()
    assert len(ours) == 20 and ours[-1] < ours[0]
    assert ours == pytest.approx(theirs, abs=5e-4)


@pytest.mark.skipif(bool(SANITIZER), reason="its copy of the package has no examples beside it")
def test_the_demo_trains_with_no_other_package():
    # -S leaves site-packages off the path.
    output = succeeds("-S", "-m", "rushlight.cli", "demo", "--steps=10")
    first, last = re.search(r"The loss went from (\S+) to (\S+)", output).groups()
    assert "+rushlight" in output and float(last) < float(first)


def test_the_gpt_trains_alike_compiled_and_on_the_lazy_device():
    def losses(*flags):
        flags += ("--steps=6", "--batch-size=4", "--write=3", "--print-losses")
        output = succeeds(*LAUNCHER, EXAMPLES / "gpt.py", *flags)
        return [float(word) for word in output.split("Losses:")[1].splitlines()[0].split()]

    eager = pytest.approx(losses(), abs=1e-4)
    assert losses("--compile") == eager and losses("--device=xla") == eager


@pytest.fixture
def stripes(tmp_path):
    """A dataset in Fashion-MNIST's format, whose label is the place of a bright stripe."""
    labels = np.arange(1280, dtype=np.uint8) % 10
    images = np.random.default_rng(0).integers(0, 60, (1280, 28, 28), np.uint8)
    images[np.arange(1280), 2 * labels + 4] = 255
    for split in ("train", "t10k"):
        for name, array in ("images-idx3", images), ("labels-idx1", labels):
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            data = gzip.compress(header + array.tobytes(), 1)
            (tmp_path / f"{split}-{name}-ubyte.gz").write_bytes(data)
    return tmp_path


def test_the_cnn_learns_and_plots(stripes):
    output = succeeds(
        *LAUNCHER, EXAMPLES / "fashion_cnn.py", "--data", stripes, "--epochs=2", cwd=stripes
    )
    assert "Test accuracy: 100.0%" in output
    assert (stripes / "fashion_cnn.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda file: file.unlink(), "neither train-images-idx3-ubyte nor"),
        (lambda file: file.write_bytes(file.read_bytes()[:999]), "ended before"),
        (lambda file: file.write_bytes(gzip.compress(b"<html>" * 9)), "not an IDX file"),
    ],
)
def test_the_cnn_refuses_a_bad_folder(stripes, damage, complaint):
    damage(stripes / "train-images-idx3-ubyte.gz")
    status, _, errors = python(*LAUNCHER, EXAMPLES / "fashion_cnn.py", "--data", stripes)
    assert status == 1 and "Traceback" not in errors
    assert complaint in errors and "dataset-fashion-mnist" in errors


def test_the_pinn_finds_the_exact_solution(tmp_path):
    output = succeeds(*LAUNCHER, EXAMPLES / "pinn.py", cwd=tmp_path)
    assert float(output.split("Largest error:")[1].split()[0]) < 0.01
    assert (tmp_path / "pinn.png").read_bytes().startswith(b"\x89PNG")

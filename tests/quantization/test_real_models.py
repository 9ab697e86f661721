"""Real models in int8: their files, their accuracy, and their exports in ONNX Runtime."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.libraries.sides import ROOT, output_of

pytestmark = pytest.mark.slow
PROGRAMS = ROOT / "tests" / "libraries" / "programs"


def checked_batches(folder, mode):
    """Each batch, with the outputs of the float model, the int8 one and its export."""
    onnx.checker.check_model(folder / f"{mode}.onnx", full_check=True)
    assert (folder / f"{mode}.onnx").stat().st_size < 1.05 * (folder / f"{mode}.pt").stat().st_size
    session = onnxruntime.InferenceSession(folder / f"{mode}.onnx")
    for i in range(2):
        batch = dict(np.load(folder / f"{mode}{i}.npz"))
        assert (folder / f"{mode}.pt").stat().st_size * 3.5 <= batch["float_bytes"]
        batch["onnx"] = session.run(None, {x.name: batch[x.name] for x in session.get_inputs()})[0]
        yield batch


def cosines(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def test_the_example_cnn(tmp_path):
    program = Path(__file__).parent / "example_cnn.py"
    subprocess.run([sys.executable, "-m", "rushlight", program, tmp_path], check=True)
    everything, few = checked_batches(tmp_path, "static")
    scores = {
        key: (everything[key].argmax(1) == everything["labels"]).mean()
        for key in ("float", "int8", "onnx")
    }
    print(scores)
    assert scores["float"] > 0.8 and min(scores.values()) > scores["float"] - 0.005
    assert all(cosines(batch["onnx"], batch["int8"]).min() > 0.999 for batch in (everything, few))


def test_resnet18(tmp_path):
    print(output_of("rushlight", PROGRAMS / "int8.py", tmp_path, "resnet18"))
    for mode in "static", "dynamic":
        for batch in checked_batches(tmp_path, mode):
            logits = {
                k: batch[k] - batch[k].mean(1, keepdims=True) for k in ("float", "int8", "onnx")
            }
            found = [cosines(logits["int8"], logits[key]).min() for key in ("float", "onnx")]
            print(mode, found)
            assert found[0] > 0.99 and found[1] > 0.998


def test_minilm(tmp_path):
    print(output_of("rushlight", PROGRAMS / "int8.py", tmp_path, "minilm"))
    for batch in *checked_batches(tmp_path, "static"), *checked_batches(tmp_path, "dynamic"):
        mask = batch["attention_mask"][..., None]
        pooled = {key: (batch[key] * mask).sum(1) for key in ("float", "int8", "onnx")}
        found = [cosines(pooled["int8"], pooled[key]).min() for key in ("float", "onnx")]
        print(found)
        assert min(found) > 0.98

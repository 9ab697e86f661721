"""Real models pass onnx.checker, and agree in ONNX Runtime at two batch sizes."""

import pickle

import onnx
import pytest

from tests.deploy.programs import ROOT
from tests.deploy.runtime import session_for
from tests.libraries.sides import difference, output_of
from tests.programs import run_child

pytestmark = pytest.mark.slow


def check_exported(folder):
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    session = session_for(folder / "model.onnx")
    records = pickle.loads((folder / "records.pickle").read_bytes())
    assert len({len(expected) for _, expected in records}) == 2
    for inputs, expected in records:
        assert difference({"first": session.run(None, inputs)[0]}, {"first": expected}) is None
    (folder / "model.onnx").unlink()


@pytest.mark.parametrize("name", ["resnet18", "minilm", "distilgpt2"])
def test_a_pretrained_model(tmp_path, name):
    output_of("rushlight", ROOT / "tests" / "libraries" / "programs" / "to_onnx.py", tmp_path, name)
    check_exported(tmp_path)


def test_the_example_cnn(tmp_path):
    run_child(f"""
        import os, pickle, runpy
        torch.as_torch()
        os.chdir({str(tmp_path)!r})
        model = runpy.run_path({str(ROOT / "examples" / "fashion_cnn.py")!r})["build_model"]()
        batches = torch.rand(1, 1, 28, 28), torch.rand(7, 1, 28, 28)
        model(batches[1])
        torch.onnx.export(model, batches[:1], "model.onnx", dynamic_axes={{"input": [0]}})
        records = [({{"input": x.numpy()}}, model.eval()(x).detach().numpy()) for x in batches]
        with open("records.pickle", "wb") as file:
            pickle.dump(records, file)
    """)
    check_exported(tmp_path)

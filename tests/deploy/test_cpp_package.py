"""The installed CMake package, used by projects outside the checkout."""

import re
import shutil
import sys
from pathlib import Path

import numpy
import pytest

import rushlight as torch
from tests.deploy.programs import BUILD, ROOT, classifier, finished

pytestmark = pytest.mark.slow

CMAKE = Path(sys.executable).with_name("cmake")


def output_of(*command, typed=None):
    child = finished(*command, typed=typed)
    assert child.returncode == 0, child.stdout + child.stderr
    return child.stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The examples and the manual's programs, built against an installation that has been moved."""
    folder = tmp_path_factory.mktemp("outside")
    output_of(CMAKE, "--install", BUILD, "--component", "cpp", "--prefix", folder / "first")
    prefix = (folder / "first").rename(folder / "prefix")
    project = shutil.copytree(ROOT / "examples" / "cpp", folder / "project")
    manual = (ROOT / "docs" / "cpp.md").read_text()
    with open(project / "CMakeLists.txt", "a") as rules:
        for n, program in enumerate(re.findall(r"(?ms)^```cpp\n(.*?)^```", manual)):
            (project / f"manual{n}.cpp").write_text(program)
            rules.write(f"add_executable(manual{n} manual{n}.cpp)\n")
            rules.write(f"target_link_libraries(manual{n} rushlight::rushlight)\n")
    output_of(CMAKE, "-S", project, "-B", folder / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of(CMAKE, "--build", folder / "build")
    assert "usage" in output_of(prefix / "bin" / "rushlight-run", "--help")
    return folder / "build"


def test_training(built):
    assert float(output_of(built / "train").split()[-1]) > 0.95


def test_serving_from_many_threads(built, tmp_path):
    model = classifier()
    torch.jit.freeze(torch.jit.trace(model, torch.zeros(1, 1, 8, 8))).save(tmp_path / "model.pt")
    expected = []
    for n in range(1, 41):
        x = torch.randn(n, 1, 8, 8) * 5
        numpy.save(tmp_path / f"{n}.npy", x.numpy())
        expected.append(f"{tmp_path}/{n}.npy: {' '.join(map(str, model(x).argmax(1).tolist()))}")
    numpy.save(tmp_path / "wrong.npy", numpy.zeros(3))
    requests = "".join(f"{path}\n" for path in tmp_path.glob("*.npy"))
    answers = output_of(built / "serve", tmp_path / "model.pt", typed=requests).splitlines()
    (complaint,) = set(answers) - set(expected)
    assert len(answers) == 41 and "traced with float32 (1, 1, 8, 8)" in complaint


def test_the_manuals_programs(built, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, x = classifier(), torch.rand(2, 1, 8, 8)
    torch.jit.trace(model, x).save("trainable.pt")
    torch.jit.freeze(torch.jit.trace(model, x)).save("digits.pt")
    numpy.save("images.npy", x.numpy())
    assert output_of(built / "manual0").split() == [str(n) for n in model(x).argmax(1).tolist()]
    output_of(built / "manual1")
    labels = torch.tensor([0, 1])
    losses = [
        torch.nn.functional.cross_entropy(m(x), labels) for m in (model, torch.jit.load("tuned.pt"))
    ]
    assert losses[1] < losses[0]

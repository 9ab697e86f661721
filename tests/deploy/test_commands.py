"""`rushlight inspect`, `run`, `bench` and `export`, rushlight-run, and their .npy files."""

import contextlib
import re

import numpy
import pytest
import torch as pytorch

import rushlight as torch
from rushlight.cli import main
from tests.deploy.programs import BUILD, Several, classifier, finished
from tests.deploy.runtime import assert_agree, session_for
from tests.programs import SANITIZER

RUNNER = BUILD / "rushlight-run"


@pytest.fixture(scope="module")
def models():
    return torch.jit.trace(classifier(), torch.zeros(1, 1, 8, 8)), torch.jit.script(Several())


@pytest.fixture(autouse=True)
def files(tmp_path, models):
    with contextlib.chdir(tmp_path):
        models[0].save("cnn.pt")
        models[1].save("several.pt")
        numpy.save("x.npy", numpy.random.default_rng(0).random((5, 1, 8, 8), "float32"))
        numpy.save("v.npy", numpy.array([1, 2], "float32"))
        yield


@pytest.fixture(params=["rushlight", "rushlight-run"])
def command(request, capsys):
    """Runs a command line, and gives what it printed or, if it `fails`, its complaint."""

    def run(line, fails=False):
        if request.param == "rushlight":
            status, (output, errors) = main(line.split()), capsys.readouterr()
        else:
            child = finished(RUNNER, *line.split())
            status, output, errors = child.returncode, child.stdout, child.stderr
        assert status == int(fails), errors
        return errors if fails else output

    return run


def scores(x):
    return classifier()(torch.from_numpy(x))


def test_the_runner_is_small_and_needs_no_python():
    assert SANITIZER or RUNNER.stat().st_size < 15e6
    assert "python" not in finished("ldd", RUNNER).stdout
    assert "usage" in finished(RUNNER, "--help").stdout and finished(RUNNER).returncode == 2
    assert "float32 (5, 3)" in finished(RUNNER, "cnn.pt", "x.npy", "--threads=1").stdout
    for mistake, words in (
        ("--seconds 1", "no option --seconds"),
        ("--threads x", "positive number"),
    ):
        assert words in finished(RUNNER, "cnn.pt", *mistake.split()).stderr


def test_inspect(command):
    report = command("inspect cnn.pt --graph")
    for words in (
        "Sequential, in evaluation mode",
        "forward(input: float32 (1, 1, 8, 8)) -> float32 (1, 3)",
        "float32: 491 elements, 2.0 kB",
        "4.weight: float32 (3, 144)",
        "1 x aten::conv2d",
        "graph(%self",
    ):
        assert words in report
    assert "steps: int, scale: float = 2.0" in command("inspect several.pt")
    torch.jit.freeze(torch.jit.load("cnn.pt")).save("frozen.pt")
    assert re.search(r"(?s)frozen.*float32 \(3, 144\)", command("inspect frozen.pt"))


def test_run_writes_or_shows_the_result(command):
    expected = scores(numpy.load("x.npy"))
    assert "float32 (5, 3) -> y.npy" in command("run cnn.pt x.npy -o y.npy")
    assert_agree([numpy.load("y.npy")], [expected], 1e-5)
    shown = command("run cnn.pt input=x.npy").split()
    assert float(shown[4]) == pytest.approx(expected[0, 0].item(), rel=1e-3)


def test_run_takes_numbers_lists_and_names_and_keeps_results_in_their_folder(command, tmp_path):
    command("run several.pt v.npy,v.npy negates=true 3 -o results")
    found = {path.name: numpy.load(path).tolist() for path in (tmp_path / "results").iterdir()}
    assert found == {"___total.npy": [-16, -32], "__-total.npy": 16}
    command("run several.pt v.npy --method count -o counts")
    assert numpy.load("counts/output_0.npy") == 2
    assert numpy.load("counts/output_1.npy").dtype == numpy.float32


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run cnn.pt 1x1x8x8:float64", r"traced with float32 \(1, 1, 8, 8\), and got float64"),
        ("run cnn.pt v.npy", r"traced with float32 \(1, 1, 8, 8\), and got float32 \(2"),
        ("run cnn.pt 1x1x9x9", r"(?s)linear.*traced with float32 \(1, 1, 8, 8\).*\(1, 1, 9, 9\)"),
        ("run cnn.pt", r"'input' is missing: the model expects\n  input: float32 \(1, 1, 8, 8\)"),
        ("run cnn.pt x.npy x.npy", "one input too many"),
        ("run cnn.pt absent.npy", "input 'input': cannot open absent.npy"),
        ("run cnn.pt 1x1:float7", "no dtype named 'float7'"),
        ("run cnn.pt x.npy --method other", "other"),
        ("run cnn.pt x.npy -o x.npy/y", "cannot make the folder"),
        ("run several.pt v.npy many", "input 'steps': the model expects int"),
        ("run several.pt v.npy 1 -o one.npy", "gives 2 results"),
        ("run several.pt x.npy --method count", "too many"),
        ("bench several.pt", "'xs' is missing"),
        ("bench cnn.pt --callers 5000", "from 1 to 1024 callers"),
        ("inspect absent.pt", "absent.pt"),
        ("inspect x.npy", "no saved module"),
    ],
)
def test_mistakes_are_explained(command, line, words):
    assert re.search(words, command(line, fails=True))


def test_bench(command):
    report = command("bench cnn.pt --seconds 0.05")
    assert "float32 (1, 1, 8, 8)" in report and re.search(r"median [\d.]+ [um]?s", report)
    report = command("bench cnn.pt 4x1x8x8 --seconds 0.05 --callers 3")
    assert "(4, 1, 8, 8)" in report and "called from 3" in report
    assert int(re.search(r"over (\d+) calls", report)[1]) >= 3


def test_export(capsys, tmp_path):
    assert main("export cnn.pt --dynamic-batch --opset 15 --external-data".split()) == 0
    assert (tmp_path / "cnn.onnx.data").exists()
    x = numpy.load("x.npy")
    assert_agree(session_for("cnn.onnx").run(None, {"input": x}), [scores(x)], 1e-5)

    assert main("export several.pt 2 --method same --dynamic x:0=n -o same.onnx".split()) == 0
    assert session_for("same.onnx").get_inputs()[0].shape == ["n"]
    assert main("export cnn.pt -o cnn.pt".split()) == 1
    assert "would overwrite the model" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore")
def test_only_python_reads_pytorchs_archives(capsys):
    pytorch.jit.trace(pytorch.nn.ReLU(), pytorch.ones(2)).save("theirs.pt")
    assert main(["run", "theirs.pt", "v.npy"]) == 0
    assert "float32 (2,)  1 2" in capsys.readouterr().out.replace("(2)", "(2,)")
    assert "PyTorch" in finished(RUNNER, "theirs.pt", "v.npy").stderr


def passed_through(array, version=None):
    with open("in.npy", "wb") as file:
        numpy.lib.format.write_array(file, array, version)
    assert main("run several.pt in.npy --method same -o out.npy".split()) == 0
    return numpy.load("out.npy")


@pytest.mark.parametrize("code", "? u1 i1 i2 i4 i8 f2 f4 f8 c8 c16 u2 u4 u8".split())
def test_npy_dtypes_orders_and_versions(code):
    values = (numpy.arange(24).reshape(2, 3, 4) * (11 + 1j if "c" in code else 11)).astype(code)
    if code in ("u2", "u4"):
        values[0, 0, 0] = numpy.iinfo(code).max
    swapped = values.astype(values.dtype.newbyteorder(">"))
    forms = values, swapped, numpy.asfortranarray(swapped), values[:0], values[1, 1, 1, ...]
    for array, version in zip(forms, [(1, 0), (2, 0), (3, 0), None, None], strict=True):
        result = passed_through(array, version)
        assert result.dtype == ("i8" if code in ("u2", "u4", "u8") else values.dtype)
        numpy.testing.assert_array_equal(result, array, strict=False)
        assert result.shape == array.shape


def npy(header, data=b"", version=b"\1\0"):
    return b"\x93NUMPY" + version + len(header).to_bytes(2, "little") + header.encode() + data


def described(descr="'<f4'", shape="(2,)"):
    return f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"", "no .npy file"),
        (b"1, 2, 3\n4, 5, 6\n", "no .npy file"),
        (npy(described(), version=b"\4\0"), "version 4"),
        (npy(described())[:20], "ends inside its header"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "longer than the limit"),
        (npy(described(), b"\0" * 7), "needs 8 bytes, and 7 follow"),
        (npy(described(shape="(1000000000000,)")), "cut short"),
        (npy(described(shape=f"({2**62}, 8)")), "too large"),
        (npy(described(shape=f"(0, {2**62})")), "too large"),
        (npy(described("'<u2'", f"({2**61}, 0)")), "too large"),
        (npy(described(shape="(-1,)")), "expected a size"),
        (npy(described(shape="(" + "1, " * 65 + ")")), "more than 64 dimensions"),
        (npy(described("'|O'"), b"cos\nsystem\n"), "pickled objects"),
        (npy(described("'<U3'")), "no tensor has its dtype"),
        (npy(described("[('a', '<f4')]")), "records"),
        (npy(described("'<u8'", "()"), b"\xff" * 8), "too large for int64"),
        (npy("{'descr': '<f4'}"), "lacks one of"),
        (npy("{'descr': '<f4"), "does not end"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_npy_file_is_named_with_its_fault(tmp_path, contents, words):
    (tmp_path / "bad.npy").write_bytes(contents)
    child = finished(RUNNER, "several.pt", "bad.npy", "--method", "same")
    assert child.returncode == 1 and "cannot read bad.npy" in child.stderr and words in child.stderr

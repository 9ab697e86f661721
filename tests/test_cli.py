"""The `rushlight` command."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import rushlight
from rushlight.cli import main
from tests.programs import SANITIZER

PROGRAM = """\
import torch, torch.nn.functional as F
import torch.distributed.pipelining
from torch import nn, fx
from torch.export import save as keep
F.relu(nn.Linear(2, 2)(torch.ones(2, dtype=torch.uint16)))
fx.symbolic_trace(torch.no_such.thing)
torch.backends.cudnn.my_switch = True
raise SystemExit("never run")
"""


def test_info_names_the_version_kernels_and_threads(capsys):
    assert main(["info"]) == 0
    rows = dict(line.split(None, 1) for line in capsys.readouterr().out.splitlines())
    assert rows["Rushlight"].startswith(rushlight.__version__.partition("rushlight.")[2])
    assert rows["Kernels"].startswith(rushlight._C._simd_target())
    assert rows["Threads"] == str(rushlight.get_num_threads())


def test_check_lists_each_lacking_name_with_its_line(tmp_path, capsys):
    (tmp_path / "program.py").write_text(PROGRAM)
    assert main(["check", str(tmp_path)]) == 1
    *lines, summary = capsys.readouterr().out.replace(f"{tmp_path}/program.py:", "").splitlines()
    assert sorted(line.partition(" (")[0] for line in lines) == [
        "2: torch.distributed.pipelining",
        "4: torch.export.save",
        "5: torch.uint16",
        "6: torch.fx.symbolic_trace",
        "6: torch.no_such",
    ]
    assert "jit.trace" in lines[1] and "lacks 5 of" in summary


def test_check_passes_the_examples():
    assert main(["check", str(Path(__file__).parents[1] / "examples")]) == 0


@pytest.mark.parametrize("contents", [None, b"def (", b"\0\xff"])
def test_check_reports_a_file_that_it_cannot_read(tmp_path, capsys, contents):
    if contents:
        (tmp_path / "program.py").write_bytes(contents)
    assert main(["check", str(tmp_path / "program.py")]) == 2
    assert "cannot read" in capsys.readouterr().err


def write_wheel(folder, name, version, needs=None):
    record = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"print('{name} {version}')")
        wheel.writestr(f"{record}/METADATA", metadata + f"Requires-Dist: {needs}\n" * bool(needs))
        wheel.writestr(f"{record}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{record}/RECORD", "")


@pytest.mark.skipif(bool(SANITIZER), reason="a new environment's Python lacks the sanitizer")
def test_install_neither_fetches_nor_disturbs_pytorch(tmp_path):
    write_wheel(tmp_path, "torch", "2.0")
    write_wheel(tmp_path, "torch", "3.0")
    write_wheel(tmp_path, "seeing", "1.0", needs="torch==2.13.0")
    write_wheel(tmp_path, "seeing", "2.0", needs="torch==3.0")
    write_wheel(tmp_path, "hearing", "1.0", needs="torch>=2.5")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    settings = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}
    settings["PYTHONPATH"] = str(Path(rushlight.__file__).parents[1])

    def python(*arguments):
        command = [tmp_path / "venv/bin/python", *arguments]
        child = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        return child.stdout + child.stderr

    python("-m", "rushlight.cli", "install", "seeing")
    output = python("-c", "import seeing, torch")
    assert "seeing 1.0" in output and "No module named 'torch'" in output
    python("-m", "pip", "install", "torch==2.0")
    python("-m", "rushlight.cli", "install", "--", "--upgrade", "hearing", "torch")
    assert python("-c", "import hearing, torch") == "hearing 1.0\ntorch 2.0\n"

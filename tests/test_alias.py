"""`python -m rushlight` runs a program as `python` does, with `torch` meaning Rushlight."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import rushlight

LAUNCHER = ("-m", "rushlight")


def python(*arguments, cwd=None, path=(), stdin=""):
    folders = [Path(rushlight.__file__).parents[1], *path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    options = {"capture_output": True, "text": True, "timeout": 120, "input": stdin}
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, **options)
    return done.returncode, done.stdout, done.stderr


def succeeds(*arguments, **options):
    status, output, errors = python(*arguments, **options)
    assert status == 0, errors
    return output


DESCRIBE = """
import os, sys
print(__name__, sys.argv, sys.path[0], globals().get("__file__"), sorted(globals()))
print(vars(sys.modules["__main__"]) is globals())
"""


@pytest.mark.parametrize(
    "ending",
    [
        "",
        "sys.exit(3)",
        "sys.exit('why')",
        "def f(): 1 / 0\nf()",
        "def (",
        "raise KeyboardInterrupt",
    ],
)
@pytest.mark.parametrize("way", ["script", "module", "code", "folder", "stdin"])
def test_a_program_ends_as_it_does_on_python(tmp_path, way, ending):
    source = DESCRIBE + ending
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool/__main__.py").write_text(source)
    start = {
        "script": ["tool/__main__.py"],
        "module": ["-m", "tool"],
        "code": ["-c", source],
        "folder": ["tool"],
        "stdin": ["-"],
    }
    arguments, options = [*start[way], "-x", "a b"], {"cwd": tmp_path, "stdin": source}
    assert python(*LAUNCHER, *arguments, **options) == python(*arguments, **options)


@pytest.mark.parametrize("arguments", [["absent.py"], ["-m", "absent"]])
def test_a_missing_program(arguments):
    assert python(*LAUNCHER, *arguments) == python(*arguments)


@pytest.mark.parametrize("arguments", [[], ["-m"], ["--bogus"]])
def test_bad_arguments_show_the_usage(arguments):
    status, _, errors = python(*LAUNCHER, *arguments)
    assert status == 2 and "usage:" in errors


def test_both_names_give_the_same_objects():
    program = """
        import importlib.metadata, importlib.util, sys
        assert importlib.util.find_spec("torch").origin.endswith("rushlight/__init__.py")
        import torch.nn.functional as F
        from torch.utils.data import DataLoader
        import rushlight, torch, torch.backends.cudnn, torch.optim.lr_scheduler
        assert torch is rushlight and F is rushlight.nn.functional and F.__spec__.name == F.__name__
        assert DataLoader is rushlight.utils.data.DataLoader
        assert sys.modules["torch.nn.modules.linear"] is sys.modules["rushlight.nn.modules.linear"]
        assert importlib.metadata.version("torch") == torch.__version__
        assert importlib.util.find_spec("torch.absent") is None
        assert not (torch.cuda.is_available() or torch.backends.mps.is_available())
        assert torch.version.cuda is None and "numpy" not in sys.modules
    """
    succeeds(*LAUNCHER, "-c", textwrap.dedent(program))


def test_children_inherit_the_alias_unless_it_is_cleared(tmp_path):
    program = """
        import multiprocessing, os, subprocess, sys, torch

        def name():
            return torch.__name__

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(name), flush=True)
            where = "import importlib.util as u; print(u.find_spec('torch').origin.split('/')[-2])"
            subprocess.run([sys.executable, "-c", where])
            del os.environ["RUSHLIGHT_AS_TORCH"]
            subprocess.run([sys.executable, "-c", where])
    """
    (tmp_path / "parent.py").write_text(textwrap.dedent(program))
    assert succeeds(*LAUNCHER, tmp_path / "parent.py").split() == [
        "rushlight",
        "rushlight",
        "torch",
    ]


def test_a_childs_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'mine'")
    child = "import sitecustomize, sys; print(sitecustomize.MARK, 'rushlight' in sys.modules)"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    assert succeeds(*LAUNCHER, "-c", parent, path=[tmp_path]) == "mine False\n"


def test_as_torch_in_a_running_interpreter():
    succeeds(
        "-c", "import rushlight as r; r.as_torch(); import torch; r.as_torch(); assert torch is r"
    )


def test_as_torch_refuses_once_pytorch_is_imported():
    import torch

    with pytest.raises(RuntimeError, match="already imported"):
        rushlight.as_torch()
    assert torch is not rushlight


def test_workers_die_with_their_parent():
    program = """
        import os, signal, torch
        batches = iter(torch.utils.data.DataLoader(range(99), num_workers=2))
        next(batches)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    # The workers hold the output pipes open, so returning at all shows that they have gone.
    assert python(*LAUNCHER, "-c", textwrap.dedent(program))[0] == -signal.SIGKILL

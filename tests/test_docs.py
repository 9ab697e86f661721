"""The Python examples in the manual run as they are printed."""

import re
from pathlib import Path

import pytest

from tests.programs import run_child

ROOT = Path(__file__).parent.parent
PAGES = [
    "README.md",
    "docs/accelerators.md",
    "docs/autograd.md",
    "docs/records.md",
    "docs/quantization.md",
    "docs/compiling.md",
    "docs/deploying.md",
    "docs/lazy.md",
    "docs/passes.md",
    "docs/scripting.md",
]


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(
        r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE
    )
    assert examples
    for example in examples:
        # From a file, since jit.script reads source.
        (path := tmp_path / "example.py").write_text(example)
        run_child(f"torch.as_torch(); exec(compile({example!r}, {str(path)!r}, 'exec'))")

"""The Python examples in the manual run as they are printed."""

import re
from pathlib import Path

import pytest

from tests.programs import run_child

ROOT = Path(__file__).parent.parent
PAGES = [
    "README.md",
    "docs/autograd.md",
    "docs/compiling.md",
    "docs/passes.md",
    "docs/scripting.md",
]


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page):
    examples = re.findall(
        r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE
    )
    assert examples
    for example in examples:
        run_child("torch.as_torch()\n" + example)

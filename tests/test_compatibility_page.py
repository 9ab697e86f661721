"""docs/compatibility.md says what the code does now."""

import os
import subprocess
import sys
from pathlib import Path

import rushlight

ROOT = Path(__file__).parent.parent


def test_the_page_is_current():
    # A fresh process, so that what other tests imported or patched has no say.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("RUSHLIGHT_")}
    tool = subprocess.run(
        [sys.executable, ROOT / "tools/compatibility.py"],
        env=environment | {"PYTHONPATH": str(Path(rushlight.__file__).parents[1])},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert tool.returncode == 0, tool.stderr
    assert (ROOT / "docs/compatibility.md").read_text() == tool.stdout, "stale: run `make docs`"

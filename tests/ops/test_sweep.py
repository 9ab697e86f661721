"""No awkward argument crashes or hangs an operator."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.ops import sweep, table


def test_the_sweep_finds_nothing(request):
    share = "1" if request.config.getoption("--all-targets") else "0.1"
    command = [sys.executable, "-m", "tests.ops.sweep", "--share", share]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_sweep_reports_a_crash_and_goes_on():
    def fragile(lib, number):
        if number < 0:
            os.kill(os.getpid(), signal.SIGKILL)

    attempts = sweep.attempts_of(table.Op("fragile", [table.S(3)], call=fragile))
    assert [fault.rpartition(" ")[2] for fault in sweep.faults_among(attempts)] == [
        "-1",
        "-9",
        str(-(2**63)),
    ]

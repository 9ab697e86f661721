"""No awkward argument crashes or hangs an operator."""

import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import rushlight
from tests.ops import sweep
from tests.programs import agrees


def test_the_sweep_finds_nothing(request):
    share = "1" if request.config.getoption("--all-targets") else "0.1"
    command = [sys.executable, "-m", "tests.ops.sweep", "--share", share]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def spin():
    while True:
        pass


@pytest.mark.parametrize(
    ("fault", "limit", "words"),
    [
        (crash, None, "ends with status -9"),
        (spin, "CPU_SECONDS_PER_CALL", "hangs"),
        (lambda: time.sleep(1000), "WALL_SECONDS_PER_CALL", "hangs"),
    ],
)
def test_the_sweep_reports_a_fault_and_goes_on(fault, limit, words, monkeypatch):
    def fragile(arguments):
        if arguments["count"] in (-1, -9):
            fault()

    if limit:
        monkeypatch.setattr(sweep, limit, 0.2 if fault is spin else 2)
    attempts = sweep.attempts_on(sweep.Subject("fragile", lambda: {"count": 3}, fragile))
    expected = {f"{words}: fragile, with argument count as {count}" for count in (-1, -9)}
    assert set(sweep.faults_among(attempts)) >= expected


def grid_sample_of_order(order):
    images, grid = rushlight.ones(1, 1, 2, 2), rushlight.ones(1, 1, 1, 2)
    return rushlight.ops.aten._grid_sample(images, grid, [2, 2], 0, 0, False, [order, 0], False)


REFUSALS = {
    "expected orders from 0 to 64": lambda t: grid_sample_of_order(2**40),
    "expected a sparse layout": lambda t: t.ops.aten._sparse_empty([1], layout=t.strided),
    "include the negative": lambda t: t.ops.aten._avg_pool(
        t.ones(1, 2), [-(2**63)], [2], [1], [0], False, True, None, True
    ),
    "out of memory": lambda t: t.mvlgamma(t.ones(3), 2**50),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_what_the_sweep_once_found_is_refused_by_name(words):
    with pytest.raises(RuntimeError, match=words):
        REFUSALS[words](rushlight)


def test_an_empty_bilinear_takes_no_time_for_each_output():
    empty = rushlight.ones(0, 0)
    assert rushlight.bilinear(empty, empty, rushlight.ones(2**60, 0, 0)).shape == (0, 2**60)


@agrees
def test_results_that_once_took_undefined_behaviour(t):
    return (
        t.ones(2, 3, 0).tolist(),
        t.ones(1).unique(),
        t.pdist(t.ones(3, 0)),
        t.special.modified_bessel_k0(t.tensor([-1e19, -1.0])),
        t.logspace(1j, math.nan, 3)[1:].isnan(),
    )

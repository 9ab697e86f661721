"""One side's part in a comparison that speed.py's `turn` drives."""

import sys
import time

from speed import TURN_SECONDS


def serve_turns(step, seconds=TURN_SECONDS):
    """For each line of input, repeats the step for that long and prints the time of one."""
    for _ in sys.stdin:
        steps, began = 0, time.perf_counter()
        while not steps or time.perf_counter() - began < seconds:
            step()
            steps += 1
        print((time.perf_counter() - began) / steps, flush=True)

"""Runs a test's body in a process of its own, which is free to die."""

import contextlib
import functools
import io
import json
import os
import signal
import sys
import traceback
from pathlib import Path

PATIENCE = 100


def in_fork(function):
    """The child's exit code, and what it printed or raised. An alarm ends a child that hangs."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        code, printed = 0, io.StringIO()
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(PATIENCE)
            with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
                code = function() or 0
        except BaseException:
            code = 1
            traceback.print_exc(file=printed)
        finally:
            os.write(writing, printed.getvalue().encode())
            os._exit(code)
    os.close(writing)
    with open(reading) as pipe:
        text = pipe.read()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), text


def in_new_process(body):
    """Makes a test of `body`, whose arguments are plain values. The process must end cleanly.

    It imports the test's module, which therefore leaves PyTorch alone.
    """

    @functools.wraps(body)
    def test(**arguments):
        from tests.programs import run_child

        run_child(f"""
            import json, sys
            sys.path.insert(0, {str(Path(__file__).parents[2])!r})
            from {body.__module__} import {body.__name__} as test
            test.__wrapped__(**json.loads({json.dumps(arguments)!r}))
        """)

    return test


@contextlib.contextmanager
def switching_only_in_calls():
    """Another thread then runs only while this one waits, or is in C++ without the GIL."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(PATIENCE)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)

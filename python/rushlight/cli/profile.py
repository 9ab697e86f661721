"""`rushlight profile`: runs a program under the profiler, and reports where its time went."""

import argparse
import os
import sys
import traceback

from rushlight import profiler
from rushlight.__main__ import _run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", default="profile.html", help="the report's path")
    parser.add_argument("--trace", metavar="PATH", help="also write a Chrome trace")
    parser.add_argument("--stacks", metavar="PATH", help="also write stacks for a flame graph")
    parser.add_argument("--rows", type=int, default=15, help="the length of the table")
    parser.add_argument(
        "--ring", type=int, default=2_000_000, metavar="N", help="keep each thread's last N events"
    )
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own")


def _problem_with(arguments: argparse.Namespace, outputs: list[str]) -> str | None:
    if not os.path.exists(arguments.script):
        return f"there is no script {arguments.script!r}"
    if not 0 < arguments.ring < 2**31:
        return f"--ring must be from 1 to {2**31 - 1}, but got {arguments.ring}"
    for path in outputs:
        if os.path.isdir(path) or not os.access(os.path.dirname(path), os.W_OK):
            return f"cannot write {path!r}"
        if os.path.exists(path) and os.path.samefile(path, arguments.script):
            return f"writing {path!r} would overwrite the script"
    return None


def _exit_status_of(command: list[str]) -> int:
    """A program that fails or is interrupted still gets its report."""
    try:
        _run(command)
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return request.code or 0
        print(request.code, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def run(arguments: argparse.Namespace) -> int:
    # Absolute, because the program may change its directory.
    given = arguments.output, arguments.trace, arguments.stacks
    report, trace, stacks = (path and os.path.abspath(path) for path in given)
    if problem := _problem_with(arguments, [report, *filter(None, (trace, stacks))]):
        print(f"rushlight profile: {problem}", file=sys.stderr)
        return 2
    process = os.getpid()
    with profiler.profile(
        record_shapes=True,
        with_flops=True,
        profile_memory=True,
        with_modules=True,
        with_stack=bool(stacks),
        ring=arguments.ring,
    ) as recorded:
        status = _exit_status_of([arguments.script, *arguments.arguments])
    if os.getpid() != process:
        return status

    print(recorded.key_averages().table("self_cpu_time_total", arguments.rows))
    for finding in recorded.findings():
        print(f"* {finding}")
    try:
        recorded.export_html(report, title=" ".join([arguments.script, *arguments.arguments]))
        if trace:
            recorded.export_chrome_trace(trace)
        if stacks:
            recorded.export_stacks(stacks)
    except RuntimeError as error:
        print(f"rushlight profile: {error}", file=sys.stderr)
        return 1
    print(f"The report is in {report}")
    return status

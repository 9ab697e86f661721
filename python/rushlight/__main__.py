"""`python -m rushlight`: runs a program as `python` would, with `torch` meaning Rushlight."""

import builtins
import os
import runpy
import sys
from importlib.machinery import BuiltinImporter, PathFinder, SourceFileLoader
from types import ModuleType

from rushlight._alias import as_torch

USAGE = "usage: python -m rushlight [-m module | -c code | script.py | -] [arguments]"


def _refuse(message: str) -> None:
    print(message, file=sys.stderr)
    sys.exit(2)


def _set_program_folder(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder


def _run_module(name: str, alter_argv: bool) -> None:
    # What the interpreter itself calls for -m. The public functions undo `__main__` on return,
    # which breaks pickling in threads and exit handlers.
    runpy._run_module_as_main(name, alter_argv)  # type: ignore[attr-defined]


def _run_path(path: str, main: ModuleType) -> None:
    if PathFinder.find_spec("__main__", [path]) is not None or os.path.isdir(path):
        sys.path[: 0 if sys.flags.safe_path else 1] = [path]
        return _run_module("__main__", False)
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        reason = f"[Errno {error.errno}] {error.strerror}"
        return _refuse(f"{sys.executable}: can't open file {path!r}: {reason}")
    _set_program_folder(os.path.dirname(os.path.realpath(path)))
    vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    exec(compile(source, path, "exec"), vars(main))


def _run(arguments: list[str]) -> None:
    first, *rest = arguments
    if first[:2] in ("-m", "-c") and first[2:]:
        return _run([first[:2], first[2:], *rest])
    if first in ("-m", "-c") and not rest:
        return _refuse(f"Argument expected for the {first} option\n{USAGE}")
    if first.startswith("-") and first not in ("-m", "-c", "-"):
        return _refuse(f"Unknown option: {first} (Python's own options go before -m)\n{USAGE}")
    as_torch()
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={}, __loader__=BuiltinImporter)
    sys.argv[:] = [first, *rest[1:]] if first in ("-m", "-c") else arguments
    if first == "-m":
        _run_module(rest[0], True)
    elif first in ("-c", "-"):
        _set_program_folder("")
        source, name = (rest[0], "<string>") if first == "-c" else (sys.stdin.read(), "<stdin>")
        if first == "-":
            vars(main).update(__file__=name, __cached__=None)
        exec(compile(source, name, "exec"), vars(main))
    else:
        _run_path(os.path.join(os.getcwd(), first), main)


def main() -> None:
    if sys.argv[1:2] in (["-h"], ["--help"]):
        return print(USAGE)
    if not sys.argv[1:]:
        return _refuse(USAGE)
    try:
        _run(sys.argv[1:])
    except SystemExit:
        raise
    except BaseException as error:
        # The interpreter still sees the error, so it picks the exit status, and dies by SIGINT
        # after Ctrl-C. Only the launcher's frames are cut from what it prints.
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        report = sys.excepthook
        sys.excepthook = lambda kind, value, _: report(kind, value.with_traceback(frames), frames)
        raise


if __name__ == "__main__":
    main()

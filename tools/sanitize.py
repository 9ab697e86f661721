"""Runs the tests on a build with a sanitizer, and fails if any process has made a report.

python tools/sanitize.py address [arguments for pytest]
"""

import argparse
import os
import re
import resource
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The tests of tests/libraries run in an environment of their own, on the ordinary build.
SELECTIONS = {
    "address": ["-m", "not slow", "--ignore", "tests/libraries"],
    "thread": ["-m", "threaded and not slow", "--ignore", "tests/libraries"],
}
# Unoptimised frames with red zones are several times the size of the ordinary ones.
STACK_BYTES = 64 << 20
# What a sanitizer writes when it returns null, as a test of a huge size wants it to.
REFUSAL = re.compile(r"==\d+==WARNING: \w+ failed to allocate 0x\w+ bytes\n")


def make_environment(build: Path) -> Path:
    """A virtual environment with the build's Python and extension, and this one's packages."""
    folder = build / "environment"
    venv.create(folder, clear=True, symlinks=True)
    for link in (folder / "bin").glob("python*"):
        link.unlink()
    python = Path(shutil.copy(build / "python", folder / "bin"))
    for program in Path(sys.executable).parent.iterdir():
        if not program.name.startswith(("python", "activate", "Activate")):
            (folder / "bin" / program.name).symlink_to(program)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    (packages / "checks.pth").write_text(sysconfig.get_path("purelib"))
    ignored = shutil.ignore_patterns("*.so")
    shutil.copytree(ROOT / "python" / "rushlight", packages / "rushlight", ignore=ignored)
    (extension,) = build.glob("_C.*.so")
    shutil.copy(extension, packages / "rushlight")
    return python


def settings(kind: str, build: Path, finds_leaks: bool = False) -> dict[str, str]:
    common = (
        f"log_path={build}/reports/report:external_symbolizer_path=/usr/bin/llvm-symbolizer-14:"
        "allocator_may_return_null=1:max_allocation_size_mb=3072"
    )
    return {
        "RUSHLIGHT_SANITIZER": kind,
        "RUSHLIGHT_BUILD_DIR": str(build),
        # Python's own pools would hide the use of a freed object.
        "PYTHONMALLOC": "malloc" if kind == "address" else "pymalloc",
        # This transport of MPI's reads other processes with process_vm_readv. The sanitizers take
        # those addresses for this process's own, and crash.
        "UCX_MODULES": "^cma",
        "ASAN_OPTIONS": f"{common}:detect_leaks={finds_leaks:d}:malloc_context_size=8",
        "UBSAN_OPTIONS": f"{common}:print_stacktrace=1",
        "TSAN_OPTIONS": f"{common}:die_after_fork=0:suppressions={ROOT}/tools/outside_races.txt",
    }


def reports_in(folder: Path) -> list[str]:
    texts = (REFUSAL.sub("", path.read_text(errors="replace")) for path in sorted(folder.iterdir()))
    return [text for text in texts if text.strip()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=SELECTIONS)
    options, for_pytest = parser.parse_known_args()
    build = ROOT / "build" / options.kind
    shutil.rmtree(build / "reports", ignore_errors=True)
    (build / "reports").mkdir()
    _, most = resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(resource.RLIMIT_STACK, (STACK_BYTES, most))

    def run(*command: str | Path, finds_leaks: bool) -> int:
        variables = os.environ | settings(options.kind, build, finds_leaks)
        return subprocess.call(command, cwd=ROOT, env=variables)

    pytest = ["-m", "pytest", "-q", "-o", "pythonpath=.", *SELECTIONS[options.kind], *for_pytest]
    statuses = [
        run(build / "rushlight_tests", "--gtest_brief=1", finds_leaks=True),
        # CPython leaves most of its objects allocated when it exits.
        run(make_environment(build), *pytest, finds_leaks=False),
    ]
    reports = reports_in(build / "reports")
    print(*reports, f"{len(reports)} processes made a report", sep="\n")
    sys.exit(any(statuses) or bool(reports))


if __name__ == "__main__":
    main()

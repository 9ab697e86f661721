"""Runs clang-tidy on the C++ sources, or with --changed on those touched by the latest work.

The latest work is what is uncommitted, and the commits of the four hours up to HEAD. A changed
header is checked through the first source that includes it.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WINDOW_SECONDS = 4 * 3600
GCC_ONLY = re.compile(r" -(fvect-cost-model|mtls-dialect|Wno-maybe-uninitialized)\S*")


def git(*args: str) -> list[str]:
    return subprocess.check_output(["git", *args], cwd=ROOT, text=True).split()


def changed_among(sources: list[Path]) -> list[Path]:
    since = int(git("log", "-1", "--format=%ct")[0]) - WINDOW_SECONDS
    names = git("log", f"--since=@{since}", "--name-only", "--format=")
    names += git("diff", "--name-only", "HEAD") + git("ls-files", "--others", "--exclude-standard")
    changed = {ROOT / name for name in names}
    chosen = {source for source in sources if source in changed}
    for header in (name.removeprefix("src/") for name in names if name.endswith(".h")):
        users = [source for source in sources if f'#include "{header}"' in source.read_text()]
        if not chosen.intersection(users):
            chosen.update(users[:1])
    return sorted(chosen)


def passes(source: Path, database: str) -> bool:
    command = [
        "clang-tidy",
        "--quiet",
        "-p",
        database,
        "--extra-arg=-fsized-deallocation",
        str(source),
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changed", action="store_true")
    parser.add_argument("files", nargs="*", type=Path)
    options = parser.parse_args()
    commands = (ROOT / "build/compile_commands.json").read_text()
    compiled = {Path(entry["file"]) for entry in json.loads(commands)}
    sources = sorted(s for s in compiled if {ROOT / "src", ROOT / "tests"} & set(s.parents))
    sources = changed_among(sources) if options.changed else options.files or sources
    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(os.cpu_count()) as pool:
        (Path(database) / "compile_commands.json").write_text(GCC_ONLY.sub("", commands))
        failures = sum(not ok for ok in pool.map(lambda source: passes(source, database), sources))
    print(f"clang-tidy: {len(sources)} files, {failures} with findings")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()

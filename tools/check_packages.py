"""Checks what `make dist` built, and that `rushlight demo` trains after each way of installing.

The ways are the wheel, the sdist, and this repository's last commit as a git URL. Each gets a new
environment outside the checkout. The last two compile the whole library.
"""

import argparse
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LARGEST_WHEEL = 15_000_000
WAYS = ["wheel", "sdist", "git"]
# Patterns for what the build adds to the package's tracked files.
BUILT = [r"_C\.cpython-[\w-]+\.so", r"_C/_\w+\.pyi", r"_examples/gpt\.py"]


def require(holds: object, complaint: str) -> None:
    if not holds:
        sys.exit(f"check_packages: {complaint}")


def built(pattern: str) -> Path:
    found = list((ROOT / "dist").glob(pattern))
    require(len(found) == 1, f"dist has {len(found)} files like {pattern}; run `make dist`")
    return found[0]


def tracked(folder: Path) -> set[str]:
    return set(subprocess.check_output(["git", "ls-files"], cwd=folder, text=True).splitlines())


def check_wheel(wheel: Path) -> None:
    size = wheel.stat().st_size
    require(size < LARGEST_WHEEL, f"the wheel has {size:,} bytes")
    with zipfile.ZipFile(wheel) as archive:
        names = {entry.filename for entry in archive.infolist() if not entry.is_dir()}
    require(any(name.endswith("/NOTICES.txt") for name in names), "the wheel lacks the notices")
    # A library that auditwheel had to bundle counts as a stray file too.
    held = {name.removeprefix("rushlight/") for name in names if ".dist-info/" not in name}
    expected = tracked(ROOT / "python/rushlight")
    for pattern in BUILT:
        matches = {name for name in held if re.fullmatch(pattern, name)}
        require(matches, f"the wheel has no file like {pattern}")
        expected |= matches
    require(held == expected, f"the wheel lacks, or should not hold: {sorted(held ^ expected)}")
    print(f"{wheel.name}: {size / 1e6:.1f} MB, {len(names)} files")


def check_sdist(sdist: Path) -> None:
    with tarfile.open(sdist) as archive:
        held = {entry.name.partition("/")[2] for entry in archive if not entry.isdir()}
    expected = tracked(ROOT) | {"PKG-INFO"}
    require(held == expected, f"the sdist lacks, or should not hold: {sorted(held ^ expected)}")
    print(f"{sdist.name}: {sdist.stat().st_size / 1e6:.1f} MB, {len(held)} files")


def check_install(way: str, source: str) -> None:
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "RUSHLIGHT"))}
    with tempfile.TemporaryDirectory() as folder:

        def run(*command: str) -> str:
            return subprocess.check_output(command, cwd=folder, env=environment, text=True)

        run(sys.executable, "-m", "venv", "venv")
        run("venv/bin/pip", "install", "--quiet", "--no-cache-dir", source)
        output = run("venv/bin/rushlight", "demo", "--steps=50")
        # The demo leaves LAPACK, the one dependency, unused.
        run("venv/bin/python", "-c", "import rushlight as t; assert t.eye(9).inverse().sum() == 9")
    losses = re.search(r"The loss went from (\S+) to (\S+)", output)
    require(losses and float(losses[2]) < 0.75 * float(losses[1]), f"{way}: no learning:\n{output}")
    print(f"{way}: {losses and losses[0]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WAYS, help="install in this way alone")
    only = parser.parse_args().only
    wheel, sdist = built("*manylinux*.whl"), built("*.tar.gz")
    check_wheel(wheel)
    check_sdist(sdist)
    for way, source in zip(WAYS, [str(wheel), str(sdist), f"git+{ROOT.as_uri()}"], strict=True):
        if only in (None, way):
            check_install(way, source)


if __name__ == "__main__":
    main()

"""`rushlight install`: pip's install, with the requirement on torch counted as met.

pip is shown a record of torch at Rushlight's version, in a folder that lasts only for the run. So
PyTorch is neither fetched nor, if it is installed, touched, and nothing named torch is left behind.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import rushlight


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("packages", nargs="*", help="names, versions or paths, as for pip")
    parser.add_argument("-r", "--requirement", action="append", default=[], metavar="FILE")
    parser.epilog = "Other options for pip go after `--`: rushlight install -- --upgrade timm"


def run(arguments: argparse.Namespace) -> int:
    wanted = [*arguments.packages, *(f"--requirement={file}" for file in arguments.requirement)]
    if not wanted:
        print("rushlight install: name a package, or a file of them with -r", file=sys.stderr)
        return 2
    version = rushlight.__version__
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder, f"torch-{version}.dist-info")
        record.mkdir()
        (record / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n"
        )
        # No index has this version, so pip can only keep the record. A package that needs a later
        # torch is passed over for an earlier release of that package.
        pin = Path(folder, "constraints.txt")
        pin.write_text(f"torch=={version}\n")
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        pip = [sys.executable, "-m", "pip", "install", f"--constraint={pin}", *wanted]
        status = subprocess.call(pip, env=os.environ | {"PYTHONPATH": path})
    if status == 0:
        print("Run programs that use these packages with: python -m rushlight script.py")
    return status

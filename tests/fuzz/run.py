"""Runs the fuzzers on a build with AddressSanitizer, and fails if any has a finding.

python tests/fuzz/run.py --seconds 60 zip npy
python tests/fuzz/run.py ir --replay build/fuzz/findings/ir-crash-0123
"""

import argparse
import importlib.util
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
FUZZERS = sorted(path.stem.removeprefix("fuzz_") for path in HERE.glob("fuzz_*"))
# Unoptimised frames with red zones are several times the size of the ordinary ones.
STACK_BYTES = 64 << 20
# A graph may ask for any memory as it runs, so an allocation past the cap fails as on a full
# machine. The fuzzers tell for themselves where that is a finding.
SANITIZERS = {
    "ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=256:malloc_context_size=4:"
    "quarantine_size_mb=32",
    "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1",
    "ASAN_SYMBOLIZER_PATH": "/usr/bin/llvm-symbolizer-14",
}
# A graph can put a list inside itself, and CPython does not free everything.
MAY_LEAK = {"ir", "graph_archive", "checkpoint", "pytorch_archive"}
# The fuzzers time each input by the processor; the wall clock is only for a deadlock.
FLAGS = [
    "-max_len=16384",
    "-timeout=1800",
    f"-malloc_limit_mb={2**31 - 1}",
    "-print_final_stats=1",
    "-print_funcs=0",
]


def install_package(build: Path, folder: Path) -> None:
    """Rushlight with the build's extension, for the fuzzers that are written in Python."""
    package = folder / "python" / "rushlight"
    shutil.rmtree(package, ignore_errors=True)
    shutil.copytree(ROOT / "python" / "rushlight", package, ignore=shutil.ignore_patterns("*.so"))
    for extension in build.glob("_C.*.so"):
        (package / extension.name).symlink_to(extension)


def program_of(name: str, build: Path, folder: Path) -> tuple[list[str], dict[str, str]]:
    variables = os.environ | SANITIZERS
    variables["ASAN_OPTIONS"] += f":detect_leaks={name not in MAY_LEAK:d}"
    script = HERE / f"fuzz_{name}.py"
    if not script.exists():
        return [str(build / f"fuzz_{name}")], variables
    atheris = importlib.util.find_spec("atheris")
    assert atheris and atheris.origin, "install requirements/fuzz.txt"
    variables["LD_PRELOAD"] = str(Path(atheris.origin).parents[1] / "asan_with_fuzzer.so")
    variables["PYTHONPATH"] = os.pathsep.join([str(folder / "python"), os.getenv("PYTHONPATH", "")])
    return [sys.executable, str(script)], variables


def processor_seconds(process: subprocess.Popen[bytes]) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def survives(name: str, seconds: float, build: Path, folder: Path) -> bool:
    command, variables = program_of(name, build, folder)
    command += [*FLAGS, f"-artifact_prefix={folder}/findings/{name}-", f"{folder}/corpus/{name}"]
    used = 0.0
    with open(log := folder / f"{name}.log", "w") as output:
        process = subprocess.Popen(command, env=variables, stdout=output, stderr=output)
        while process.poll() is None:
            if (used := processor_seconds(process)) >= seconds and "INITED" in log.read_text(
                "latin1"
            ):
                process.send_signal(signal.SIGUSR1)  # libFuzzer stops after the current input.
                process.wait()
            time.sleep(0.5)
    text = log.read_text("latin1")
    if process.returncode != 0 or used < seconds:
        report = re.sub(r"(?m)^(#\d+\t|==\d+==WARNING: \w+ failed to allocate).*\n", "", text)
        print(f"{name}: FINDING, in {log}\n{report[-8000:]}", flush=True)
        return False
    runs = re.findall(r"number_of_executed_units: (\d+)", text)[-1]
    edges = re.findall(r"cov: (\d+)", text)[-1]
    print(f"{name}: no finding in {used:.0f} s, {runs} inputs, {edges} edges", flush=True)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("fuzzers", nargs="*", help=f"any of {', '.join(FUZZERS)}; by default all")
    parser.add_argument("--seconds", type=float, default=600, help="of processor time, for each")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--build", type=Path, default=ROOT / "build/address")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/fuzz", help="holds corpus/")
    parser.add_argument("--replay", help="runs one fuzzer on this input alone")
    options = parser.parse_args()
    names, build, folder = (
        options.fuzzers or FUZZERS,
        options.build.resolve(),
        options.folder.resolve(),
    )
    if unknown := set(names) - set(FUZZERS):
        parser.error(f"there is no fuzzer {min(unknown)}: choose from {', '.join(FUZZERS)}")
    if options.replay and len(names) != 1:
        parser.error("--replay needs the name of one fuzzer")
    _, most = resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(resource.RLIMIT_STACK, (STACK_BYTES, most))
    (folder / "findings").mkdir(parents=True, exist_ok=True)
    install_package(build, folder)
    if options.replay:
        command, variables = program_of(names[0], build, folder)
        sys.exit(subprocess.call([*command, *FLAGS, options.replay], env=variables))
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(lambda name: survives(name, options.seconds, build, folder), names))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()

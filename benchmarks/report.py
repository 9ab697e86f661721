"""Runs the workloads in every mode, and writes their table and chart into docs/performance.md.

    report.py [--reuse]

The output of each script is kept in build/benchmarks. With --reuse, only those that have none run.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt

HERE = Path(__file__).parent
KEPT = HERE.parent / "build/benchmarks"
PAGE = HERE.parent / "docs/performance.md"
MARK = "<!-- benchmarks/report.py -->"
MODES = {"eager": "Eager", "compile": "Compiled", "trace": "Frozen"}


def output_of(name, reuse, *command):
    kept = KEPT / f"{name}.txt"
    if not (reuse and kept.exists()):
        text = subprocess.run(
            [sys.executable, *command], cwd=HERE, stdout=subprocess.PIPE, text=True, check=True
        ).stdout
        KEPT.mkdir(parents=True, exist_ok=True)
        kept.write_text(text)
        print(text, flush=True)
    return kept.read_text()


def rows_of(text):
    """The numbers after each name at the start of a line."""
    rows = re.findall(r"^(\w+) +(\d.*)", text, re.MULTILINE)
    return {name: [*map(float, re.findall(r"\d+\.?\d*", rest))] for name, rest in rows}


def speeds(module, mode, reuse):
    """For each workload: our milliseconds, PyTorch's, and the speed-up."""
    text = output_of(f"{module}-{mode}", reuse, "speed.py", "--from", module, "--mode", mode)
    return {name: numbers[:3] for name, numbers in rows_of(text).items()}


def figure(number):
    return f"{number:.0f}" if number >= 100 else f"{number:.3g}"


def table_of(groups, onnx, least):
    heads = [f"{title}, ms (speed-up)" for title in MODES.values()]
    lines = [["Workload", *heads, "Frozen, against ONNX Runtime", "Eager, share of the limit"]]
    lines.append(["---"] * len(lines[0]))
    for group in groups:
        for name, (ours, _, _) in group["eager"].items():
            found = [group.get(mode, {}).get(name) for mode in MODES]
            times = [f"{figure(row[0])} ({row[2]:.1f}×)" if row else "" for row in found]
            against = f"{onnx[name][4]:.2f}×" if name in onnx else ""
            lines.append([f"`{name}`", *times, against, f"{least[name] / ours:.0%}"])
        ratios = [[row[2] for row in group.get(mode, {}).values()] for mode in MODES]
        means = [
            f"**{statistics.geometric_mean(each):.1f}×**" if each[1:] else "" for each in ratios
        ]
        lines.append(["Geometric mean", *means, "", ""])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def draw(groups, path):
    names = [name for group in groups for name in group["eager"]]
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "rushlight"}
    chart, axes = plt.subplots(figsize=(7, 6), layout="constrained")
    for (mode, title), marker in zip(MODES.items(), "osD", strict=True):
        found = {name: row[2] for group in groups for name, row in group.get(mode, {}).items()}
        axes.scatter(
            found.values(),
            [names.index(name) for name in found],
            label=title,
            marker=marker,
            zorder=2,
        )
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="Speed relative to PyTorch in the same mode")
    axes.set_xticks([1, 2, 5, 10, 20], ["1×", "2×", "5×", "10×", "20×"])
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.legend()
    chart.savefig(path, metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reuse", action="store_true")
    reuse = parser.parse_args().reuse
    limits = json.loads(output_of("limits", reuse, "limits.py"))
    groups = [
        {mode: speeds("workloads", mode, reuse) for mode in MODES},
        {mode: speeds("more_workloads", mode, reuse) for mode in ("eager", "trace")},
    ]
    onnx = rows_of(output_of("frozen", reuse, "frozen.py"))
    draw(groups, PAGE.with_suffix(".svg"))
    generated = (
        f"{table_of(groups, onnx, limits['least'])}\n\n"
        "![The speed-ups of the table](performance.svg)\n\n"
        f"The limits were {limits['gflops']:.0f} GFLOP/s and {limits['gigabytes']:.0f} GB/s."
    )
    before, _, after = PAGE.read_text().split(MARK)
    PAGE.write_text(f"{before}{MARK}\n\n{generated}\n\n{MARK}{after}")


if __name__ == "__main__":
    main()

"""All-reduce and a data-parallel GPT step on two ranks, beside PyTorch with Gloo.

It also fits the cost model of docs/scaling.md, and prints that page's figures as Markdown.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sides import PYTORCH, RUSHLIGHT

KIB, MIB = 1 << 10, 1 << 20
SIZES = [4, 4 * KIB, 64 * KIB, MIB, 16 * MIB, 64 * MIB]
BATCH = 24
TARGETS = {str(4 * KIB): 20, str(64 * MIB): 1.5, "step": 1.3}
# Nominal figures, not measurements: seconds for a message, and bytes a second.
NETWORKS = {"1 Gbit/s Ethernet": (100e-6, 0.117e9), "25 Gbit/s Ethernet": (30e-6, 2.9e9)}


def median_seconds(work, budget):
    """Every rank makes the same number of calls, which rank 0 picks."""
    import torch
    import torch.distributed as dist

    def timed(count):
        dist.barrier()
        start = time.perf_counter()
        for _ in range(count):
            work()
        return (time.perf_counter() - start) / count

    timed(2)
    dist.broadcast(count := torch.tensor(math.ceil(budget / 7 / timed(2))), 0)
    return statistics.median(timed(int(count)) for _ in range(7))


def measure(url, budget):
    import torch
    import torch.distributed as dist

    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    from gpt import GPT

    dist.init_process_group("gloo", url, rank=int(os.environ["RANK"]), world_size=2)
    model = GPT(100, context=64, width=128, heads=4, depth=4)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    def step_seconds(replica, samples):
        batch = torch.randint(100, (samples, 65))

        def step():
            logits = replica(batch[:, :-1]).flatten(0, 1)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, batch[:, 1:].flatten()).backward()
            optimizer.step()

        return median_seconds(step, 3 * budget)

    seconds = {"bytes": sum(parameter.nbytes for parameter in model.parameters())}
    for size in SIZES:
        tensor = torch.zeros(size // 4)
        seconds[size] = median_seconds(lambda tensor=tensor: dist.all_reduce(tensor), budget)
    if os.environ["SIDE"] == "rushlight":
        seconds |= {"whole": step_seconds(model, BATCH), "one sample": step_seconds(model, 1)}
    seconds["step"] = step_seconds(torch.nn.parallel.DistributedDataParallel(model), BATCH // 2)
    dist.barrier()
    print(json.dumps(seconds))
    dist.destroy_process_group()


def run_side(command, budget):
    """Each rank gets half of the cores, and nothing leaves the loopback interface."""
    cpus = sorted(os.sched_getaffinity(0))
    half = max(len(cpus) // 2, 1)
    variables = os.environ | {"OMP_NUM_THREADS": str(half), "GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            subprocess.Popen(
                [*command, __file__, f"--meet=file://{folder}/store", f"--seconds={budget}"],
                env=variables | {"RANK": str(rank)},
                preexec_fn=lambda share=share: os.sched_setaffinity(0, share),
                stdout=subprocess.PIPE,
            )
            for rank, share in enumerate([cpus[:half], cpus[-half:]])
        ]
        try:
            outputs = [rank.communicate(timeout=600)[0] for rank in ranks]
        finally:
            for rank in ranks:
                rank.kill()
    return json.loads(outputs[0])


def fit(seconds):
    """The latency and bandwidth of `latency + bytes / bandwidth`, by least relative squares."""
    rows = [(1 / seconds[str(size)], size / seconds[str(size)]) for size in SIZES]
    aa, ab, bb = (sum(row[i] * row[j] for row in rows) for i, j in [(0, 0), (0, 1), (1, 1)])
    a, b = map(sum, zip(*rows, strict=True))
    determinant = aa * bb - ab * ab
    return (a * bb - b * ab) / determinant, determinant / (b * aa - a * ab)


def all_reduce_seconds(size, ranks, latency, bandwidth):
    return latency * math.ceil(math.log2(ranks)) + 2 * (ranks - 1) / ranks * size / bandwidth


def shown(seconds):
    return f"{seconds * 1e6:.3g} µs" if seconds < 999e-6 else f"{seconds * 1e3:.3g} ms"


def amount(size):
    unit, name = next(pair for pair in [(MIB, "MiB"), (KIB, "KiB"), (1, "B")] if size >= pair[0])
    return f"{size / unit:.3g} {name}"


def report(ours, theirs):
    link = fit(ours)
    each = (ours["whole"] - ours["one sample"]) / (BATCH - 1)
    fixed = max(ours["one sample"] - each, 0)

    def step(ranks, network):
        return fixed + each * BATCH / ranks + all_reduce_seconds(ours["bytes"], ranks, *network)

    rows = [(f"All-reduce of {amount(n)}", str(n), all_reduce_seconds(n, 2, *link)) for n in SIZES]
    rows += [(f"GPT step, batch of {BATCH}", "step", step(2, link))]
    print("| Two ranks | PyTorch, Gloo | Rushlight | Ratio | Model |\n" + "| --- " * 5 + "|")
    for title, key, modelled in rows:
        cells = shown(theirs[key]), shown(ours[key]), f"{theirs[key] / ours[key]:.1f}x"
        print("|", " | ".join([title, *cells, shown(modelled)]), "|")
    print(
        f"\nThe fit gives L = {shown(link[0])} and B = {link[1] / 1e9:.2g} GB/s. The GPT has "
        f"n = {amount(ours['bytes'])}, F = {shown(fixed)} and C = {shown(each * BATCH)}.\n"
    )
    counts = [2, 4, 8, BATCH]
    print(
        "| Modelled speed-up |",
        " | ".join(f"{count} ranks" for count in counts),
        "| Half lost at |",
    )
    print("| --- " * (len(counts) + 2) + "|")
    for name, network in {"Shared memory": link, **NETWORKS}.items():
        gains = [f"{step(1, network) / step(count, network):.1f}x" for count in counts]
        wasteful = (p for p in range(2, BATCH + 1) if step(1, network) / step(p, network) < p / 2)
        limit = next(wasteful, f"over {BATCH}")
        print("|", " | ".join([name, *gains, f"{limit} ranks"]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each measurement")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is its best round's")
    parser.add_argument("--meet", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.meet:
        return measure(options.meet, options.seconds)
    rounds = [
        [run_side(command, options.seconds) for command in (RUSHLIGHT, PYTORCH)]
        for _ in range(options.rounds)
    ]
    ours, theirs = (
        {key: min(each[key] for each in side) for key in side[0]}
        for side in zip(*rounds, strict=True)
    )
    report(ours, theirs)
    if missed := [key for key, least in TARGETS.items() if theirs[key] / ours[key] < least]:
        sys.exit(f"below the targets {TARGETS}: {', '.join(missed)}")


if __name__ == "__main__":
    main()

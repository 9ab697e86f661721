"""Common operators beside PyTorch, at three sizes, on contiguous and on transposed inputs.

    operators.py [--lowest RATIO] [NAME ...]

A figure is PyTorch's time over Rushlight's, each the best of several alternating turns.
"""

import argparse
import statistics
import sys
import time
import timeit
import warnings

import numpy
import scipy.sparse
import torch

import rushlight

SIDES = [16, 256, 1536]
TURNS = 5
TURN_SECONDS = 0.01
SETTLE_SECONDS = 0.02  # lets the other library's spinning threads go to sleep

# x, y and positive are square matrices, v is a row, and rows and places are indices into them.
OPERATORS = {
    "add": "x + y",
    "add_row": "x + v",
    "add_": "y.add_(x, alpha=1e-9)",
    "add_int": "places + places",
    "mul_number": "x * 2.5",
    "div": "x / positive",
    "pow": "x**2",
    "abs": "x.abs()",
    "sqrt": "positive.sqrt()",
    "exp": "x.exp()",
    "log": "positive.log()",
    "sin": "x.sin()",
    "tanh": "x.tanh()",
    "erf": "x.erf()",
    "sigmoid": "x.sigmoid()",
    "relu": "x.relu()",
    "gelu": "F.gelu(x)",
    "silu": "F.silu(x)",
    "clamp": "x.clamp(-1, 1)",
    "maximum": "t.maximum(x, y)",
    "compare": "x > y",
    "and": "mask & mask",
    "where": "t.where(mask, x, y)",
    "masked_fill": "x.masked_fill(mask, 0)",
    "to_double": "x.double()",
    "to_bfloat16": "x.bfloat16()",
    "clone": "x.clone()",
    "contiguous": "x.t().contiguous()",
    "zeros_like": "t.zeros_like(x)",
    "sum": "x.sum()",
    "sum_0": "x.sum(0)",
    "mean_1": "x.mean(1)",
    "var": "x.var(1)",
    "norm": "x.norm()",
    "amax": "x.amax(1)",
    "argmax": "x.argmax(1)",
    "any": "mask.any(1)",
    "cumsum": "x.cumsum(1)",
    "logsumexp": "x.logsumexp(1)",
    "softmax": "x.softmax(1)",
    "log_softmax": "x.log_softmax(1)",
    "sort": "x.sort(1)",
    "topk": "x.topk(5)",
    "cat": "t.cat([x, y], 1)",
    "stack": "t.stack([x, y])",
    "flip": "x.flip(1)",
    "repeat": "x.repeat(2, 1)",
    "tril": "x.tril()",
    "pad": "F.pad(x, (1, 1, 1, 1))",
    "index": "x[rows]",
    "index_select": "x.index_select(1, rows)",
    "gather": "x.gather(1, places)",
    "scatter_add": "x.scatter_add(1, places, y)",
    "masked_select": "x[mask]",
    "nonzero": "mask.nonzero()",
    "mm": "x @ y",
    "mv": "x @ v",
    "linear": "F.linear(x[:8], y, v)",
    "layer_norm": "F.layer_norm(x, v.shape, v, v)",
    "cross_entropy": "F.cross_entropy(x, rows)",
    "embedding": "F.embedding(rows, x)",
    "max_pool2d": "F.max_pool2d(x[None, None], 2)",
    "dropout": "F.dropout(x, 0.1)",
    "rand_like": "t.rand_like(x)",
    "randn_like": "t.randn_like(x)",
}


def inputs(library, side, transposed):
    random = numpy.random.default_rng(0)
    x, y = random.standard_normal((2, side, side), "float32")
    arrays = {"x": x, "y": y, "positive": abs(x) + 1, "mask": y > 0, "v": x[0]}
    arrays["rows"] = random.integers(side, size=side)
    arrays["places"] = random.integers(side, size=(side, side))
    names = {name: library.tensor(array) for name, array in arrays.items()}
    if transposed:
        names |= {name: names[name].t() for name in ("x", "positive", "mask")}
    return names | {"t": library, "F": library.nn.functional}


def best_times(timers):
    """Seconds per call for each timer."""
    counts = [max(1, int(TURN_SECONDS / 3 / min(timer.repeat(2, 1)))) for timer in timers]
    best = [float("inf")] * len(timers)
    for _ in range(TURNS):
        for i, (timer, count) in enumerate(zip(timers, counts, strict=True)):
            time.sleep(SETTLE_SECONDS)
            best[i] = min(best[i], min(timer.repeat(3, count)) / count)
    return best


def dense_ratios(names):
    cases = [(side, transposed) for side in SIDES for transposed in (False, True)]
    spaces = [[inputs(library, *case) for library in (rushlight, torch)] for case in cases]
    print(f"{'':16}" + "".join(f"{f'{side}²' + ' T' * flag:>9}" for side, flag in cases))
    for name in names:
        timers = [[timeit.Timer(OPERATORS[name], globals=s) for s in pair] for pair in spaces]
        ratios = [theirs / ours for ours, theirs in map(best_times, timers)]
        print(f"{name:16}" + "".join(f"{ratio:9.2f}" for ratio in ratios), flush=True)
        yield from ratios


def report_sparse():
    matrix = scipy.sparse.random_array(
        (50_000, 50_000), density=4e-4, format="csr", dtype="float32", rng=0
    )
    print(f"\n{'CSR @ dense':16}{'PyTorch':>9}{'SciPy':>9}")
    for columns in (1, 16, 128):
        dense = numpy.random.default_rng(0).standard_normal((50_000, columns), "float32")
        parts = matrix.indptr, matrix.indices, matrix.data
        pairs = [
            (t.sparse_csr_tensor(*map(t.tensor, parts), matrix.shape), t.tensor(dense))
            for t in (rushlight, torch)
        ]
        timers = [
            timeit.Timer("a @ b", globals={"a": a, "b": b}) for a, b in [*pairs, (matrix, dense)]
        ]
        ours, *peers = best_times(timers)
        print(f"{f'{columns} columns':16}" + "".join(f"{peer / ours:9.2f}" for peer in peers))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--lowest", type=float, default=0, help="the ratio that each must reach")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    ratios = list(dense_ratios(options.names or OPERATORS))
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, lowest {min(ratios):.2f}x")
    if not options.names:
        report_sparse()
    sys.exit(min(ratios) < options.lowest)


if __name__ == "__main__":
    main()

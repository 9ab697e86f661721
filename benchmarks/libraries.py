"""Hugging Face's libraries on Rushlight and on PyTorch: start-up, memory and generation.

Needs `make libraries`. The two sides take turns, each run is a new process, and the best counts.
"""

import argparse
import os
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.libraries.sides import COMMANDS, output_of  # noqa: E402

START = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[1] / "tests/libraries/programs")!r})
import torchvision_on_cpu
import torch
"""
MINILM = "'sentence-transformers/all-MiniLM-L6-v2'"
EMBED = {
    "transformers": f"""
from transformers import AutoModel, AutoTokenizer
batch = AutoTokenizer.from_pretrained({MINILM})("A rushlight is a candle.", return_tensors="pt")
with torch.no_grad():
    AutoModel.from_pretrained({MINILM})(**batch).last_hidden_state.mean(1).tolist()
""",
    "sentence-transformers": f"""
from sentence_transformers import SentenceTransformer
SentenceTransformer({MINILM}).encode("A rushlight is a candle.")
""",
}
REPORT = """
import time
print(time.time(), int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024)
"""
GENERATE = """
import time
from transformers import AutoModelForCausalLM, AutoTokenizer
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])
batch = AutoTokenizer.from_pretrained(sys.argv[1])("Once upon a time", return_tensors="pt")
rates = []
for _ in range(4):
    began = time.perf_counter()
    model.generate(**batch, do_sample=False, min_new_tokens=48, max_new_tokens=48)
    rates.append(48 / (time.perf_counter() - began))
print(max(rates))
"""


def first_embedding(side, library):
    began = time.time()
    ended, memory = map(float, output_of(side, "-c", START + EMBED[library] + REPORT).split())
    return ended - began, memory


def tokens_per_second(side, model):
    return (float(output_of(side, "-c", START + GENERATE, model)),)


def compare(labels, measure, subject, best, rounds):
    os.environ.pop("HF_HUB_OFFLINE", None)
    measure("rushlight", subject)
    # That run fetched the model. The rest leave the network out of the figures.
    os.environ["HF_HUB_OFFLINE"] = "1"
    runs = [[measure(side, subject) for side in COMMANDS] for _ in range(rounds)]
    for i, label in enumerate(labels):
        theirs, ours = (best(run[side][i] for run in runs) for side in range(2))
        print(f"{label:52}{ours:10.1f}{theirs:10.1f}{ours / theirs:8.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print(f"{'':52}{'Rushlight':>10}{'PyTorch':>10}{'ratio':>8}")
    for library in EMBED:
        labels = [f"first embedding, {library}, {unit}" for unit in ("seconds", "MiB")]
        compare(labels, first_embedding, library, min, rounds)
    for model in "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct":
        compare([f"{model}, tokens/s"], tokens_per_second, model, max, rounds)


if __name__ == "__main__":
    main()

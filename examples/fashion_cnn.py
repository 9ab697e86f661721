"""Trains a small CNN on Fashion-MNIST, and saves a plot of its loss and some predictions.

This is plain PyTorch. Run it on Rushlight with `python -m rushlight examples/fashion_cnn.py`.
"""

import argparse
import gzip
import math
import struct
import sys
import zlib
from pathlib import Path

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset
from tqdm import tqdm

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
CLASSES = [
    "T-shirt",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Boot",
]


def read_idx(path: Path, rank: int) -> Tensor:
    """Reads bytes in MNIST's format, from `path` or from `path`.gz."""
    zipped = path.with_name(path.name + ".gz")
    if not path.is_file() and not zipped.is_file():
        raise ValueError(f"it has neither {path.name} nor {zipped.name}")
    data = path.read_bytes() if path.is_file() else gzip.decompress(zipped.read_bytes())
    start = 4 + 4 * rank
    if len(data) <= start or data[:4] != bytes([0, 0, 8, rank]):
        raise ValueError(f"{path.name} is not an IDX file of bytes in {rank} dimensions")
    shape = struct.unpack(f">{rank}I", data[4:start])
    if len(data) - start != math.prod(shape):
        raise ValueError(f"{path.name} holds {len(data) - start} bytes, but its shape is {shape}")
    return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=start).view(shape)


def read_split(folder: Path, split: str, limit: int | None) -> TensorDataset:
    images = read_idx(folder / f"{split}-images-idx3-ubyte", 3)
    labels = read_idx(folder / f"{split}-labels-idx1-ubyte", 1)
    if images.shape != (len(labels), 28, 28) or labels.max() >= len(CLASSES):
        raise ValueError(f"the {split} files are not 28 x 28 images, each with a label below 10")
    return TensorDataset(images[:limit, None].float() / 255, labels[:limit].long())


def build_model() -> nn.Module:
    def stage(channels_in: int, channels_out: int) -> list[nn.Module]:
        # Pooling first leaves a quarter of the pixels to normalise and rectify.
        conv = nn.Conv2d(channels_in, channels_out, 3, padding=1, bias=False)
        return [conv, nn.MaxPool2d(2), nn.BatchNorm2d(channels_out), nn.ReLU()]

    return nn.Sequential(*stage(1, 16), *stage(16, 32), nn.Flatten(), nn.Linear(32 * 7 * 7, 10))


def train(model: nn.Module, data: TensorDataset, epochs: int) -> list[float]:
    batches = DataLoader(data, batch_size=64, shuffle=True)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, epochs * len(batches))
    losses = []
    for epoch in range(epochs):
        for images, labels in (progress := tqdm(batches, f"Epoch {epoch + 1}", unit="batch")):
            loss = F.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
            progress.set_postfix_str(f"loss {losses[-1]:.3f}", refresh=False)
    return losses


def plot(path: Path, losses: list[float], test: TensorDataset, guesses: Tensor, title: str) -> None:
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    figure.suptitle(title)
    left, right = figure.subfigures(1, 2)
    curve = left.subplots()
    curve.plot(losses, linewidth=0.7)
    curve.set(xlabel="Step", ylabel="Training loss")
    for at, axes in enumerate(right.subplots(3, 5).flat):
        axes.axis("off")
        if at < len(test):
            image, label = test[at]
            axes.imshow(image[0].numpy(), cmap="gray_r")
            color = "black" if guesses[at] == label else "red"
            axes.set_title(CLASSES[int(guesses[at])], color=color, fontsize=10)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=DEBIAN_FOLDER, help="the four IDX files' folder"
    )
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--limit", type=int, help="use only this many images of each split")
    parser.add_argument("--plot", type=Path, default=Path("fashion_cnn.png"))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.epochs < 1 or (options.limit is not None and options.limit < 1):
        parser.error("--epochs and --limit must be at least 1")
    if not options.plot.parent.is_dir():
        parser.error(f"--plot: there is no folder {options.plot.parent}")
    try:
        training, test = (read_split(options.data, x, options.limit) for x in ("train", "t10k"))
    except (ValueError, OSError, EOFError, zlib.error) as error:
        sys.exit(
            f"Cannot read Fashion-MNIST from {options.data}: {error}.\n"
            "Install it with `sudo apt install dataset-fashion-mnist`, or point --data at it."
        )

    torch.manual_seed(options.seed)
    model = build_model()
    losses = train(model, training, options.epochs)
    images, labels = test.tensors
    with torch.no_grad():
        guesses = torch.cat([model.eval()(batch).argmax(1) for batch in images.split(250)])
    summary = f"Test accuracy: {(guesses == labels).float().mean().item():.1%}"
    plot(options.plot, losses, test, guesses, summary)
    print(f"{summary}. The plot is in {options.plot}.")


if __name__ == "__main__":
    main()

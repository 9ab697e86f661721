"""Trains the example CNN briefly, quantizes it, and leaves its files and outputs in a folder."""

import runpy
import sys
from pathlib import Path

import numpy as np
import torch

folder = Path(sys.argv[1])
example = runpy.run_path(Path(__file__).parents[2] / "examples" / "fashion_cnn.py")
torch.manual_seed(0)
model = example["build_model"]()
training = example["read_split"](example["DEBIAN_FOLDER"], "train", 12_000)
example["train"](model, training, 1)
images, labels = example["read_split"](example["DEBIAN_FOLDER"], "t10k", None).tensors

torch.jit.trace(model.eval(), images[:2]).save(folder / "float.pt")
quantized = torch.quantize(torch.jit.load(folder / "float.pt"), training.tensors[0][:512].split(64))
print(quantized.report)
quantized.save(folder / "static.pt")
loaded = torch.jit.load(folder / "static.pt")
torch.onnx.export(
    loaded, (images[:2],), folder / "static.onnx", input_names=["x"], dynamic_axes={"x": [0]}
)
with torch.no_grad():
    for i, count in enumerate([len(images), 7]):
        arrays = {"x": images[:count], "labels": labels[:count]}
        for key, module in {"float": model, "int8": loaded}.items():
            arrays[key] = torch.cat([module(batch) for batch in arrays["x"].split(250)])
        arrays = {key: x.numpy() for key, x in arrays.items()}
        np.savez(
            folder / f"static{i}.npz", float_bytes=(folder / "float.pt").stat().st_size, **arrays
        )

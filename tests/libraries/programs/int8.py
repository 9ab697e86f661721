"""Quantizes a real model, and leaves its files, inputs and outputs in a folder.

int8.py FOLDER MODEL
"""

import sys
from pathlib import Path

import numpy as np
import torch

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "Tensors flow.",
    "A rushlight is a cheap candle.",
    "The cat sat on the warm mat today, and purred.",
    "Interest rates rose by half a point in March, the third rise in a year.",
    "How do I reset my password?",
    "She scored twice in the last ten minutes!",
    "Whisk the eggs, then fold in the flour.",
    "The committee could not agree on a date for its next meeting.",
    "No.",
    "Glaciers carve valleys over thousands of years.",
    "Please send the invoice before Friday.",
    "It rains again.",
]


def minilm():
    import transformers as hf

    tokenizer = hf.AutoTokenizer.from_pretrained(MINILM)
    parts = SENTENCES[:8], SENTENCES[8:9], SENTENCES[9:]
    batches = [tokenizer(part, padding=True, return_tensors="pt") for part in parts]
    return hf.AutoModel.from_pretrained(MINILM), batches


def resnet18():
    import timm

    def pictures(count):
        noise = torch.randn(count, 3, 16, 16)
        return {"x": torch.nn.functional.interpolate(noise, size=128, mode="bicubic")}

    return timm.create_model("resnet18.a1_in1k", pretrained=True), [*map(pictures, (8, 1, 3))]


def first(output):
    return output["last_hidden_state"] if isinstance(output, dict) else output


@torch.no_grad()
def main(folder, name):
    torch.manual_seed(0)
    model, (calibration, *batches) = {"minilm": minilm, "resnet18": resnet18}[name]()
    for mode in "static", "dynamic":
        given = {"calibration": [calibration]} if mode == "static" else {"example": calibration}
        quantized = torch.quantize(model.eval(), **given)
        print(quantized.report)
        quantized.save(folder / f"{mode}.pt")
        loaded = torch.jit.load(folder / f"{mode}.pt")
        names = [value.debugName() for value in loaded.graph.inputs()][1:]
        axes = {0: "batch", 1: "length"} if name == "minilm" else {0: "batch"}
        torch.onnx.export(
            loaded,
            tuple(batches[1][key] for key in names),
            folder / f"{mode}.onnx",
            input_names=names,
            dynamic_axes=dict.fromkeys(names, axes),
        )
        for i, batch in enumerate(batches):
            outputs = {"float": first(model(**batch)), "int8": first(loaded(**batch))}
            arrays = {key: x.numpy() for key, x in {**batch, **outputs}.items()}
            np.savez(folder / f"{mode}{i}.npz", float_bytes=quantized.report.float_bytes, **arrays)


main(Path(sys.argv[1]), sys.argv[2])

"""Exports a pretrained model to FOLDER/model.onnx, and records its results at two batch sizes."""

import pickle
import sys
from pathlib import Path

import torch
import transformers as hf

SENTENCES = ["A small light.", "It burns for about half an hour, if it is trimmed well.", "No."]


def text_model(kind, name, output, **options):
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batches = [
        dict(tokenizer(texts, padding=True, return_tensors="pt"))
        for texts in (SENTENCES[:1], SENTENCES)
    ]
    axes = {name: {0: "batch", 1: "tokens"} for name in batches[0]}
    return kind.from_pretrained(name).eval(), batches, options, axes, lambda result: result[output]


def resnet18():
    import timm

    batches = [{"x": torch.randn(1, 3, 224, 224)}, {"x": torch.randn(3, 3, 160, 192)}]
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    return model, batches, {}, {"x": [0, 2, 3]}, lambda result: result


MODELS = {
    "resnet18": resnet18,
    "minilm": lambda: text_model(
        hf.AutoModel, "sentence-transformers/all-MiniLM-L6-v2", "last_hidden_state"
    ),
    "distilgpt2": lambda: text_model(
        hf.AutoModelForCausalLM, "distilbert/distilgpt2", "logits", use_cache=False
    ),
}

folder = Path(sys.argv[1])
model, batches, options, axes, first_output = MODELS[sys.argv[2]]()
torch.onnx.export(model, (), folder / "model.onnx", kwargs=batches[0] | options, dynamic_axes=axes)
with torch.no_grad():
    records = [
        ({name: x.numpy() for name, x in batch.items()}, first_output(model(**batch)).numpy())
        for batch in batches
    ]
(folder / "records.pickle").write_bytes(pickle.dumps(records))

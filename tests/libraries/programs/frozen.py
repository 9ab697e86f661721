"""Real models that are traced, frozen, saved and loaded, and then meet inputs of other sizes."""

import torch
import transformers as hf
from recording import FOLDER, ON_RUSHLIGHT, SIDE, record

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


class Wrapped(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return self.model(*inputs)[0]


def minilm(attention):
    tokenizer = hf.AutoTokenizer.from_pretrained(MINILM)
    batches = [
        tokenizer(sentences, padding=True, return_tensors="pt")
        for sentences in (
            ["Tensors flow.", "A rushlight is a cheap candle."],
            ["Yes."],
            ["The cat sat on the warm mat today, and purred.", "No.", "It rains again."],
        )
    ]
    model = Wrapped(hf.AutoModel.from_pretrained(MINILM, attn_implementation=attention))
    return model, [(batch.input_ids, batch.attention_mask) for batch in batches]


def pictures():
    return [(torch.rand(shape),) for shape in [(1, 3, 224, 224), (3, 3, 160, 192)]]


def from_timm(name, **options):
    import timm

    return timm.create_model(name, **options), pictures()


# Each case, and how many nodes of some kinds its plan must hold.
CASES = {
    "minilm": (lambda: minilm("sdpa"), {"prim::PackedLinear": 24}),
    "minilm by hand": (lambda: minilm("eager"), {"prim::Attention": 6}),
    "resnet18": (
        lambda: from_timm("resnet18.a1_in1k", pretrained=True),
        {"prim::PackedConvolution": 20, "prim::ToRowMajor": 1},
    ),
    "resnet50": (
        lambda: (Wrapped(hf.AutoModel.from_pretrained("microsoft/resnet-50")), pictures()),
        {"prim::PackedConvolution": 53, "prim::ToRowMajor": 1},
    ),
    "mobilenet": (lambda: from_timm("mobilenetv3_small_100"), {"prim::ToRowMajor": 1}),
}


@torch.no_grad()
def run(name):
    build, counts = CASES[name]
    model, batches = build()
    model.eval()
    if ON_RUSHLIGHT:
        torch.jit.freeze(torch.jit.trace(model, batches[0])).save(FOLDER / f"{SIDE}.pt")
        model = torch.jit.load(FOLDER / f"{SIDE}.pt")
        plan = [node.kind() for node in model.graph_for(*batches[0]).nodes()]
        assert {kind: plan.count(kind) for kind in counts} == counts, plan
    return {f"batch {i}": model(*batch) for i, batch in enumerate(batches)}


record(run)

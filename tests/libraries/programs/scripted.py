"""Real models through jit.script, and through the archives that PyTorch writes of them."""

import torch
import transformers as hf
from recording import FOLDER, ON_RUSHLIGHT, record

# isort: split
import timm
import torchvision

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = hf.AutoModel.from_pretrained(MINILM)

    def forward(self, ids, mask):
        return self.model(ids, mask)[0]


def sentences():
    tokenizer = hf.AutoTokenizer.from_pretrained(MINILM)
    texts = (
        ["Tensors flow.", "A rushlight is a cheap candle."],
        ["Yes."],
        ["It rains.", "No", "Go on"],
    )
    batches = (tokenizer(batch, padding=True, return_tensors="pt") for batch in texts)
    return [(batch.input_ids, batch.attention_mask) for batch in batches]


def pictures(*sizes):
    return [(torch.rand(batch, 3, *size),) for batch, size in enumerate(sizes, 1)]


def from_archive(form, name):
    """PyTorch's side writes the file, and Rushlight's saves what it read and loads that."""
    batches = sentences() if name == "minilm" else pictures((224, 224), (160, 192))
    path = FOLDER / f"{form} {name}.pt"
    if ON_RUSHLIGHT:
        torch.jit.load(path).save(FOLDER / "again.pt")
        return torch.jit.load(FOLDER / "again.pt"), batches
    model = (Encoder() if name == "minilm" else timm.create_model(name, pretrained=True)).eval()
    model = torch.jit.trace(model, batches[0]) if form == "traced" else torch.jit.script(model)
    (torch.jit.freeze(model) if form == "frozen" else model).save(path)
    return torch.jit.load(path), batches


def from_source(library, name):
    """With PyTorch's weights, and against its eager mode."""
    batches = pictures((224, 224), (224, 224))
    make = timm.create_model if library == "timm" else torchvision.models.get_model
    model, path = make(name).eval(), FOLDER / "weights" / f"{library} {name}.pt"
    if not ON_RUSHLIGHT:
        path.parent.mkdir(exist_ok=True)
        torch.save(model.state_dict(), path)
        return model, batches
    model.load_state_dict(torch.load(path))
    return torch.jit.script(model), batches


@torch.no_grad()
def run(case):
    kind, name = case.split()
    model, batches = (from_source if kind in ("timm", "torchvision") else from_archive)(kind, name)
    return {f"batch {i}": model(*batch) for i, batch in enumerate(batches)}


record(run)

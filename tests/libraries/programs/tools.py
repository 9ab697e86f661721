"""The smaller libraries, on data made here."""

import numpy as np
import torch
from recording import FOLDER, SIDE, picture, record


def safetensors():
    from safetensors import safe_open
    from safetensors.torch import load, load_file, save_file

    values = torch.arange(24).view(4, 6)
    dtypes = [torch.bool, torch.uint8, torch.int32, torch.half, torch.bfloat16, torch.double]
    save_file({str(dtype): values.to(dtype) for dtype in dtypes}, FOLDER / f"{SIDE}.safetensors")
    theirs = FOLDER / "pytorch.safetensors"
    with safe_open(theirs, "pt") as file:
        part = file.get_slice("torch.int32")[1:3, 2:]
    return {
        **load_file(theirs),
        "part": part,
        "from bytes": load(theirs.read_bytes())["torch.float16"],
        "file": (FOLDER / f"{SIDE}.safetensors").read_bytes(),
    }


def einops():
    from einops import einsum, rearrange, reduce, repeat
    from einops.layers.torch import Rearrange

    x = torch.rand(2, 4, 6)
    return {
        "rearrange": rearrange(x, "b (h p) w -> b h (p w)", p=2),
        "reduce": reduce(x, "b h (w 2) -> b w", "max"),
        "repeat": repeat(x, "b h w -> b (h 2) w 3"),
        "einsum": einsum(x, x, "b i w, b j w -> b i j"),
        "layer": Rearrange("b h w -> w (b h)")(x),
    }


def accelerate():
    from accelerate import Accelerator, init_empty_weights

    with init_empty_weights():
        empty = torch.nn.Linear(3, 3)
    accelerator = Accelerator(gradient_accumulation_steps=2)
    model = torch.nn.Linear(3, 1)
    loader = torch.utils.data.DataLoader(torch.rand(16, 3), batch_size=4, shuffle=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    for batch in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(batch).square().mean())
            optimizer.step()
            optimizer.zero_grad()
    return {"weight": model.weight, "empty": str(empty.weight.device)}


def torchvision():
    from torchvision import datasets, models, tv_tensors
    from torchvision.transforms import v2

    for label, angle in ("level", 0), ("tilted", 30):
        (FOLDER / "pictures" / label).mkdir(parents=True, exist_ok=True)
        picture().rotate(angle).save(FOLDER / "pictures" / label / "picture.png")
    steps = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.RandomResizedCrop(64)]
    steps += [v2.RandomHorizontalFlip(), v2.ColorJitter(0.3, 0.3, 0.3, 0.1), v2.GaussianBlur(3)]
    steps += [v2.RandomRotation(20, v2.InterpolationMode.BILINEAR), v2.Normalize([0.5], [0.25])]
    data = datasets.ImageFolder(FOLDER / "pictures", v2.Compose(steps))
    images, labels = next(iter(torch.utils.data.DataLoader(data, batch_size=2)))
    corners = np.array([[10.0, 20, 90, 120]], "f")
    boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(300, 360))
    return {
        "images": images,
        "labels": labels,
        "boxes": v2.Resize(150)(boxes),
        "logits": models.mobilenet_v3_small(dropout=0.0)(images),
    }


record(lambda name: globals()[name]())

"""Trains a small character-level GPT on Python's own reference manual, then lets it write.

This is plain PyTorch. Run it on Rushlight with `python -m rushlight examples/gpt.py`, or on two
ranks with `rushlight launch --nproc-per-node 2 examples/gpt.py`.
"""

import argparse
import importlib
import math
import os
import time
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind(0)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, vocabulary: int, context: int, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.context = context
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))
        for table in (self.tokens, self.positions):
            nn.init.normal_(table.weight, std=0.1)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        return self.head(self.blocks(x))

    @torch.no_grad()
    def write(self, tokens: list[int], count: int, temperature: float = 0.6) -> list[int]:
        for _ in range(count):
            window = torch.tensor([tokens[-self.context :]], device=self.tokens.weight.device)
            logits = self(window)[0, -1].cpu()
            tokens = [*tokens, int(torch.multinomial((logits / temperature).softmax(0), 1))]
        return tokens


def train(model: GPT, text: Tensor, steps: int, batch_size: int) -> list[float]:
    def warm_then_cool(step: int) -> float:
        return min((step + 1) / 50, 0.51 + 0.49 * math.cos(math.pi * step / steps))

    optimizer = torch.optim.AdamW(model.parameters(), 4e-3, betas=(0.9, 0.98), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, warm_then_cool)
    windows = text.unfold(0, model.context + 1, 1)
    device = next(model.parameters()).device
    # Every rank draws the same batch, and learns from its share.
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    replica = nn.parallel.DistributedDataParallel(model) if ranks > 1 else model
    losses = []
    for step in range(1, steps + 1):
        batch = windows[torch.randint(len(windows), (batch_size,))[rank::ranks]].to(device)
        loss = F.cross_entropy(replica(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if device.type == "xla":
            importlib.import_module("torch_xla").sync()
        if ranks > 1:
            dist.all_reduce(loss := loss.detach() / ranks)
        losses.append(loss.item())
        if rank == 0 and step % 100 == 0:
            print(f"Step {step} of {steps}: loss {sum(losses[-100:]) / 100:.3f}", flush=True)
    return losses


def main(flags: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--batch-size", type=int, default=12)
    parser.add_argument("--write", type=int, default=500, help="how many characters to write")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compile", action="store_true", help="compile the model first")
    parser.add_argument("--device", default="cpu", choices=["cpu", "xla"])
    parser.add_argument("--print-losses", action="store_true", help="print every step's loss")
    options = parser.parse_args(flags)
    if options.steps < 1 or options.batch_size < 1:
        parser.error("--steps and --batch-size must be at least 1")
    if (ranks := int(os.environ.get("WORLD_SIZE", os.environ.get("PMI_SIZE", 1)))) > 1:
        if options.batch_size % ranks:
            parser.error(f"--batch-size must divide among the {ranks} ranks")
        dist.init_process_group("gloo")
    speaks = ranks == 1 or dist.get_rank() == 0

    if options.device == "xla":
        importlib.import_module("torch_xla")
    torch.manual_seed(options.seed)
    manual = "\n".join(topics.values())
    alphabet = sorted(set(manual))
    codes = {character: code for code, character in enumerate(alphabet)}
    model = GPT(len(alphabet), context=64, width=128, heads=4, depth=4).to(options.device)
    if options.compile:
        model.compile()
    size = sum(parameter.numel() for parameter in model.parameters())
    if speaks:
        print(f"torch {torch.__version__}: {size:,} parameters, {len(manual):,} characters of text")

    start = time.perf_counter()
    losses = train(
        model, torch.tensor([codes[c] for c in manual]), options.steps, options.batch_size
    )
    seconds = time.perf_counter() - start
    if not speaks:
        return
    print(f"The loss went from {losses[0]:.2f} to {losses[-1]:.2f} in {seconds:.0f} s.")
    if options.print_losses:
        print("Losses:", *(f"{loss:.6f}" for loss in losses))

    written = model.eval().write([codes[character] for character in "The "], options.write)
    print("\n" + "".join(alphabet[code] for code in written))


if __name__ == "__main__":
    main()

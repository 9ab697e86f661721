"""Finds the paragraphs in a folder of text files that are closest in meaning to a question.

This is plain PyTorch. To run it on Rushlight:

    rushlight install transformers
    python -m rushlight examples/semantic_search.py docs "how do I save a model?"
"""

import argparse
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoTokenizer

SUFFIXES = (".txt", ".md", ".rst")
# Well inside the 256 tokens that the default model was trained on.
PASSAGE_CHARACTERS = 800
BATCH = 32


def passages_in(folder: Path) -> Iterator[tuple[str, str]]:
    """Each paragraph, in pieces if it is long, with its file and line."""
    for file in sorted(folder.rglob("*")):
        if file.suffix.lower() not in SUFFIXES or not file.is_file():
            continue
        line = 1
        for paragraph in re.split(r"(\n\s*\n)", file.read_text("utf-8", errors="replace")):
            for piece in textwrap.wrap(" ".join(paragraph.split()), PASSAGE_CHARACTERS):
                yield f"{file}:{line}", piece
            line += paragraph.count("\n")


class Embedder:
    def __init__(self, name: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModel.from_pretrained(name)

    @torch.inference_mode()
    def __call__(self, texts: list[str]) -> torch.Tensor:
        """A unit vector for each text: the direction of the sum over its tokens."""
        vectors = []
        for start in range(0, len(texts), BATCH):
            batch = self.tokenizer(
                texts[start : start + BATCH], padding=True, truncation=True, return_tensors="pt"
            )
            states = self.model(**batch).last_hidden_state
            vectors.append((states * batch.attention_mask[..., None]).sum(1))
        return F.normalize(torch.cat(vectors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("questions", nargs="*", help="by default, one a line from standard input")
    parser.add_argument(
        "--model",
        default="sentence-transformers/all-MiniLM-L6-v2",
        help="a name on the hub, or a folder",
    )
    parser.add_argument("--top", type=int, default=5, help="how many paragraphs to show")
    options = parser.parse_args()
    if options.top < 1:
        parser.error(f"--top must be at least 1, not {options.top}")
    try:
        # Texts of like length share a batch, which saves padding.
        passages = sorted(passages_in(options.folder), key=lambda passage: len(passage[1]))
        if not passages:
            sys.exit(f"{options.folder} is not a folder with text in {', '.join(SUFFIXES)} files")
        embed = Embedder(options.model)
    except OSError as error:
        sys.exit(str(error))

    index = embed([text for _, text in passages])
    for question in options.questions or filter(str.strip, sys.stdin):
        scores, rows = (index @ embed([question])[0]).topk(min(options.top, len(passages)))
        print(f"\n{question.strip()}")
        for score, row in zip(scores.tolist(), rows.tolist(), strict=True):
            place, text = passages[row]
            print(f"  {score:.2f}  {place}\n        {textwrap.shorten(text, 160)}", flush=True)


if __name__ == "__main__":
    main()

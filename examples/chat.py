"""Chats with a small instruction-tuned model. Ctrl-D ends the conversation.

This is plain PyTorch. To run it on Rushlight:

    rushlight install transformers jinja2
    python -m rushlight examples/chat.py
"""

import argparse
import sys
import time
from collections.abc import Iterator

from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer


def questions() -> Iterator[str]:
    while True:
        try:
            question = input("\n> ").strip()
        except EOFError:
            return
        if question:
            yield question


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a name on the hub, or a folder",
    )
    parser.add_argument("--tokens", type=int, default=256, help="the longest answer")
    parser.add_argument("--temperature", type=float, default=0.3, help="0 takes the likeliest word")
    options = parser.parse_args()
    if options.tokens < 1 or not options.temperature >= 0:
        parser.error("--tokens must be at least 1, and --temperature at least 0")
    try:
        tokenizer = AutoTokenizer.from_pretrained(options.model)
        model = AutoModelForCausalLM.from_pretrained(options.model)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot load {options.model}: {error}")
    if tokenizer.chat_template is None:
        sys.exit(f"{options.model} has no chat template: choose an instruction-tuned model")

    sampling = {"temperature": options.temperature, "top_p": 0.9} if options.temperature else {}
    room = model.config.max_position_embeddings - options.tokens
    history: list[dict[str, str]] = []
    for question in questions():
        history.append({"role": "user", "content": question})
        while history:
            prompt = tokenizer.apply_chat_template(
                history, add_generation_prompt=True, return_dict=True, return_tensors="pt"
            )
            if (length := prompt.input_ids.shape[1]) <= room:
                break
            del history[:2]  # The oldest exchange makes way.
        else:
            print(f"That is {length} tokens, and the model has room for {max(room, 0)}.")
            continue
        start = time.perf_counter()
        answer = model.generate(
            **prompt,
            max_new_tokens=options.tokens,
            do_sample=bool(sampling),
            **sampling,
            streamer=TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True),
        )[0, length:]
        print(f"[{len(answer) / (time.perf_counter() - start):.0f} tokens a second]")
        text = tokenizer.decode(answer, skip_special_tokens=True)
        history.append({"role": "assistant", "content": text})


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        print()

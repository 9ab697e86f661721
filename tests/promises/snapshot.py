"""The promised API, as the text in api/. Run as a module, it lists the promises that are broken.

With `--extend` it also adds what is new, unless something is broken.

A line is a name and one fact about it: that it exists, a signature, `< BASE`, or `= OTHER_NAME`.
A line in brackets gives the prefix of the names below it.
"""

import re
import sys
import warnings
from collections import defaultdict
from pathlib import Path

from tests.promises import native_surface, python_surface
from tests.promises.signatures import breach

Facts = dict[str, list[str]]

FOLDER = Path(__file__).with_name("api")
# Each is given the promised facts, and returns those that hold now.
PARTS = {
    "python": python_surface.public_facts,
    "pickled_names": python_surface.pickled_names,
    "operators": native_surface.operators,
    "commands": native_surface.commands,
    "environment": native_surface.environment,
}
HEADER = "# Promised to users: see docs/contributing.md. `make promises` adds to this file.\n"


def read(text: str) -> Facts:
    facts, prefix = defaultdict(list), ""
    for line in text.splitlines():
        if line.startswith("["):
            prefix = line[1:-1]
        elif line and not line.startswith("#"):
            name = re.match(r"[^ (]+", line)[0]
            facts[prefix + name].append(line[len(name) :])
    return dict(facts)


def _split(name: str) -> tuple[str, str]:
    """A class's members stay beside it, and an operator's overloads together."""
    prefix = re.match(r"\w+::|(?:[a-z_]\w*\.)*", name)[0]
    return prefix, name[len(prefix) :]


def written(facts: Facts) -> str:
    text, current = HEADER, ""
    for prefix, name in sorted(map(_split, facts)):
        text += f"\n[{prefix}]\n" if prefix != current else ""
        text += "".join(f"{name}{fact}\n" for fact in dict.fromkeys(facts[prefix + name]))
        current = prefix
    return text


def _fault(fact: str, present: list[str]) -> str | None:
    if not fact or fact in present:
        return None
    if not fact.startswith("("):
        return "no longer holds"
    faults = [breach(fact, each) for each in present if each.startswith("(")]
    return None if None in faults else "; ".join(faults) or "it cannot be called so"


def broken(promised: Facts, present: Facts) -> list[str]:
    faults = [f"{name} is gone" for name in promised if name not in present]
    for name in promised.keys() & present.keys():
        found = ((fact, _fault(fact, present[name])) for fact in promised[name])
        faults += [f"{name}{fact}: {fault}" for fact, fault in found if fault]
    return sorted(faults)


def main() -> None:
    faults, texts = [], {}
    for part, find in PARTS.items():
        path = FOLDER / f"{part}.txt"
        promised = read(path.read_text())
        present = find(promised)
        faults += broken(promised, present)
        texts[path] = written(present)
    if faults:
        sys.exit("\n".join(["These promises are broken:", *faults]))
    if "--extend" in sys.argv:
        for path, text in texts.items():
            path.write_text(text)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # Some of PyTorch's names warn when they are looked up.
    main()

"""The operators, commands and environment variables that there are now, as facts of a snapshot."""

import argparse
import importlib
import re
from collections import defaultdict
from pathlib import Path

from rushlight import _C, cli

ROOT = Path(__file__).parents[2]


def manual() -> str:
    """All that the manual sets as code."""
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    # The lists of absent names promise nothing.
    text = "\n".join(page.read_text().partition("## What is absent")[0] for page in pages)
    return "\n".join(re.findall(r"(?s)```.*?```|`.*?`", text))


def _node_kinds_in(file: str) -> set[str]:
    return set(re.findall(r'"(prim::\w+)"', (ROOT / "src/graph" / file).read_text()))


def operators(promised):
    """All that a saved module can name, so the internal ones too."""
    facts = defaultdict(list)
    for schema in _C._jit_get_all_schemas():
        if schema.name.startswith(("aten::", "prim::")):
            name, _, rest = str(schema).partition("(")
            # The arguments of an `out=` form are generated from its operator's.
            facts[name].append("" if re.search(r"[._]out$", name) else f"({rest}")
    for alias in (f"aten::{name}" for name in dir(_C._VariableFunctions)):
        for name in {schema.name for schema in _C._jit_get_schemas_for_operator(alias)} - {alias}:
            facts[alias].append(f" = {name}")
    # The archive's reader lists the kinds of node that it refuses.
    for kind in _node_kinds_in("node_kinds.cpp") - _node_kinds_in("archive.cpp"):
        facts[kind].append("")
    return dict(facts)


def _declared(action: argparse.Action, name: str) -> str:
    takes = {None: "one", 0: "switch", "?": "one", "*": "many", "+": "many", "...": "rest"}
    is_required = action.required and action.nargs not in ("*", "...")
    return f"{takes[action.nargs]} {name}" + ("" if is_required else f"={action.default!r}")


def commands(promised):
    facts = {}
    for command in cli.COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"rushlight.cli.{command}").add_arguments(parser)
        actions, name = parser._actions, f"rushlight.{command}"
        places = [_declared(each, each.dest) for each in actions if not each.option_strings]
        needed = [
            _declared(a, a.option_strings[-1]) for a in actions if a.required and a.option_strings
        ]
        facts[name] = [f"({', '.join([*places, '/', '*', *needed])})"]
        for action in actions:
            for flag in action.option_strings:
                facts[f"{name}.{flag}"] = [f"({_declared(action, 'value')})"]
                facts |= {f"{name}.{flag}={choice}": [""] for choice in action.choices or ()}
    runner = (ROOT / "runner/main.cpp").read_text()
    words = re.findall(r'words\[0\] == "(\w+)"', runner) + re.findall(r'"(--?[a-z][\w-]*)"', runner)
    return facts | {f"rushlight_run.{word}": [""] for word in words}


def environment(promised):
    """Those that the source spells out, and that the manual names or a release has promised."""
    sources = [*ROOT.glob("python/**/*.py"), *ROOT.glob("src/**/*.cpp")]
    variable = r"\b[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+\b|\bRANK\b"
    spelt = set()
    for text in (path.read_text() for path in sources):
        if "environ" in text or "getenv" in text:
            spelt.update(re.findall(rf'"({variable})"', text))
    ours = {name for name in spelt if name.startswith(("RUSHLIGHT_", "TORCH"))}
    return {name: [""] for name in spelt & {*re.findall(variable, manual()), *promised, *ours}}

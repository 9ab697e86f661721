"""`rushlight check`: finds the torch names in a program's source, without running it."""

import argparse
import ast
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import rushlight
from rushlight._missing import alternative_to, is_missing


def _imports(tree: ast.AST) -> Iterator[tuple[str, str, str, int]]:
    """For each import: the name it binds, what that name means, the path imported, the line."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield (
                    alias.asname or top,
                    alias.name if alias.asname else top,
                    alias.name,
                    node.lineno,
                )
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            for alias in node.names:
                path = f"{node.module}.{alias.name}".removesuffix(".*")
                yield alias.asname or alias.name, path, path, node.lineno


def names_in(tree: ast.AST) -> Iterator[tuple[str, int]]:
    """Each dotted name that starts at torch, with its line."""
    meanings = {}
    for bound, meaning, path, line in _imports(tree):
        if path.partition(".")[0] in ("torch", "rushlight"):
            meanings[bound] = meaning
            yield path, line
    inner = {node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    for node in ast.walk(tree):
        if not isinstance(node, ast.Attribute) or node in inner:
            continue
        # An assignment makes its last name.
        start = node if isinstance(node.ctx, ast.Load) else node.value
        parts: list[str] = []
        while isinstance(start, ast.Attribute):
            parts.insert(0, start.attr)
            start = start.value
        if isinstance(start, ast.Name) and start.id in meanings:
            yield ".".join([meanings[start.id], *parts]), node.lineno


def _member(owner: object, name: str) -> object:
    if isinstance(owner, ModuleType) and not hasattr(owner, name):
        return importlib.import_module(f"{owner.__name__}.{name}")
    return getattr(owner, name)


def lacking_part(name: str) -> str | None:
    """The name, up to the first part that Rushlight lacks; None if it has them all."""
    found: object = rushlight
    parts = ["torch", *name.split(".")[1:]]
    for count, part in enumerate(parts[1:], 2):
        try:
            found = _member(found, part)
        except (AttributeError, ImportError, NotImplementedError):
            return ".".join(parts[:count])
        if is_missing(found):
            return ".".join(parts[:count])
    return None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, help="Python files, or folders of them")
    parser.epilog = (
        "Methods called on tensors are not seen, since the source does not give their types. "
        "The exit status is 1 if names are lacking, and 2 if a file cannot be read."
    )


def run(arguments: argparse.Namespace) -> int:
    status = 0
    used: set[str] = set()
    lacking: dict[str, str] = {}
    for path in arguments.paths:
        for file in sorted(path.rglob("*.py")) if path.is_dir() else [path]:
            try:
                tree = ast.parse(file.read_bytes(), str(file))
            except (OSError, SyntaxError, ValueError, RecursionError) as error:
                print(f"rushlight check: cannot read {file}: {error}", file=sys.stderr)
                status = 2
                continue
            for name, line in sorted(names_in(tree), key=lambda use: use[1]):
                if name not in used and (part := lacking_part(name)):
                    lacking.setdefault(part, f"{file}:{line}")
                used.add(name)
    for name, place in lacking.items():
        advice = alternative_to(name)
        print(f"{place}: {name}" + (f" ({advice})" if advice else ""))
    print(f"Rushlight lacks {len(lacking)} of the {len(used)} torch names used")
    return status or int(bool(lacking))

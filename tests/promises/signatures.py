"""Whether one signature takes every call that another took, with the same meaning.

Python's signatures, operators' schemas and commands share one form: `(a, Tensor b=1, *, c) -> T`.
"""

import re
from typing import NamedTuple

_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|->|.""")


class Parameter(NamedTuple):
    name: str
    type: str
    default: str | None
    by_position: bool
    by_name: bool


class Signature(NamedTuple):
    parameters: list[Parameter]
    stars: set[str]
    """Holds "*" if any more positional arguments may follow, and "**" if any keywords may."""
    returns: str


def split_call(text: str) -> tuple[list[str], str]:
    """The items between the parentheses that open the text, and what follows them."""
    items, depth = [""], 0
    for match in _TOKEN.finditer(text, 1):
        token = match[0]
        depth += (token in "([{<") - (token in ")]}>")
        if depth < 0:
            return [item.strip() for item in items if item], text[match.end() :]
        if token == "," and depth == 0:
            items.append("")
        else:
            items[-1] += token
    raise ValueError(f"the parentheses of {text!r} do not close")


def parse(text: str) -> Signature:
    items, rest = split_call(text)
    parameters, stars, by_position = [], set(), True
    for item in items:
        if item == "/":
            parameters = [each._replace(by_name=False) for each in parameters]
        elif item.startswith("**"):
            stars.add("**")
        elif item.startswith("*") or item == "...":
            by_position = False
            stars |= set() if item == "*" else {"*"}
        else:
            declared, has_default, default = item.partition("=")
            kind, _, name = declared.rpartition(" ")
            parameters.append(
                Parameter(name, kind, default if has_default else None, by_position, True)
            )
    return Signature(parameters, stars, rest.removeprefix(" -> "))


def _change_to(old: Parameter, new: Parameter | None) -> str | None:
    if new is None:
        return "is gone" if not old.by_position else "is no longer taken by position"
    if old.by_name and not (new.by_name and new.name == old.name):
        return f"has given its place to '{new.name}'" if new.by_name else "has lost its name"
    if new.type not in (old.type, old.type + "?"):
        return f"has become {new.type}"
    if old.default is not None and new.default != old.default:
        return "has become required" if new.default is None else f"defaults to {new.default}"
    return None


def breach(old_text: str, new_text: str) -> str | None:
    """Why a call that fitted the old signature could fail or mean something else, or None."""
    old, new = parse(old_text), parse(new_text)
    places = [each for each in new.parameters if each.by_position]
    taken = sum(each.by_position for each in old.parameters)
    rest = {each.name: each for each in new.parameters[min(taken, len(places)) :]}
    for place, parameter in enumerate(old.parameters):
        if parameter.by_position:
            successor = places[place] if place < len(places) else None
        else:
            successor = rest.pop(parameter.name, None)
        if change := _change_to(parameter, successor):
            return f"'{parameter.name}' {change}"
    for added in rest.values():
        if added.default is None:
            return f"'{added.name}' is new and required"
    if lost := old.stars - new.stars:
        return f"{min(lost)}arguments are no longer taken"
    if "*" in old.stars and len(places) > taken:
        return f"'{places[taken].name}' takes the first of the *arguments"
    return None if new.returns == old.returns else f"it returns {new.returns}"

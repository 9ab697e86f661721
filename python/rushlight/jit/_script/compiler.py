"""The state of one compilation: the graph so far, and a frame for each call being inlined."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rushlight.jit._script.builder import Builder
from rushlight.jit._script.source import Definition
from rushlight.jit._script.terms import UNSET
from rushlight.jit._script.types import Type

# A graph has no jumps, so `continue`, `break` and `return` set these variables instead. Each of
# the first three implies those before it.
SKIPS, STOPS, RETURNED, RESULT = "<skips>", "<stops>", "<returned>", "<result>"
RUNNING = {SKIPS: False, STOPS: False, RETURNED: False, RESULT: UNSET}


@dataclass(eq=False)
class Frame:
    definition: Definition
    # Of a nested function or a comprehension, whose variables it sees.
    enclosing: Frame | None = None
    # An open branch or loop has a layer of its own on top.
    variables: ChainMap[str, Any] = field(default_factory=lambda: ChainMap(RUNNING.copy()))
    # What annotations say of variables, and under RESULT of the result.
    declared: dict[str, Type] = field(default_factory=dict)
    loops: int = 0


class Compiler(Builder):
    def __init__(self, definition: Definition, named: dict[str, Type]) -> None:
        super().__init__(named, definition.source.steps)
        self.frame = Frame(definition)
        self._place: Any = None

    @property
    def variables(self) -> ChainMap[str, Any]:
        return self.frame.variables

    @property
    def is_lenient(self) -> bool:
        return self.frame.definition.author == "library"

    @property
    def is_trusted(self) -> bool:
        """Whether the code may have Python compute for it, or look into Python's objects."""
        return self.frame.definition.author != "file"

    @contextlib.contextmanager
    def entering(self, frame: Frame) -> Iterator[None]:
        caller, place = self.frame, self._place
        self.frame = frame
        try:
            with self.deeper():
                yield
        finally:
            self.frame = caller
            self._set_place(place)

    def mark(self, node: Any) -> None:
        """New nodes come from this line. The library's take the line that called it."""
        if not self.is_lenient:
            self._set_place((self.frame.definition.source, node.lineno))

    def _set_place(self, place: Any) -> None:
        if place and place != self._place:
            self._place = source, line = place
            self.graph.set_place(source.name, line, source.line(line).strip()[:200])

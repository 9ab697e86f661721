"""Looks for pieces of text, in order, in a printed graph."""

from __future__ import annotations

import re
from typing import NamedTuple

_DIRECTIVE = re.compile(
    r"# *CHECK(?:-(NOT|NEXT|SAME|DAG|REGEX)|-COUNT(-EXACTLY)?-(\d+))?: ?(.*)$", re.MULTILINE
)


class _Check(NamedTuple):
    kind: str
    text: str


class FileCheck:
    """Each check starts where the one before it matched, and `run` raises if any fails."""

    def __init__(self) -> None:
        self._checks: list[_Check] = []

    def _add(self, kind: str, text: str) -> FileCheck:
        self._checks.append(_Check(kind, text))
        return self

    def check(self, str: str) -> FileCheck:
        return self._add("", str)

    def check_not(self, str: str) -> FileCheck:
        """It must be absent between the matches before and after."""
        return self._add("NOT", str)

    def check_same(self, str: str) -> FileCheck:
        return self._add("SAME", str)

    def check_next(self, str: str) -> FileCheck:
        return self._add("NEXT", str)

    def check_dag(self, str: str) -> FileCheck:
        """Neighbouring checks of this kind may match in any order."""
        return self._add("DAG", str)

    def check_regex(self, str: str) -> FileCheck:
        return self._add("REGEX", str)

    def check_count(self, str: str, count: int, exactly: bool = False) -> FileCheck:
        if count == 0 and not exactly:
            raise RuntimeError("check_count: a count of 0 needs exactly=True")
        for _ in range(count):
            self.check(str)
        return self.check_not(str) if exactly else self

    def run(self, *texts: object) -> None:
        """Takes the text or graph to search, after an optional text of `# CHECK: ...` lines."""
        *directives, subject = map(str, texts)
        for kind, exactly, count, text in _DIRECTIVE.findall("\n".join(directives)):
            if count:
                self.check_count(text, int(count), bool(exactly))
            else:
                self._add(kind, text)
        if not self._checks:
            raise RuntimeError("FileCheck: there are no checks to run")
        _search(self._checks, subject)


def _search(checks: list[_Check], subject: str) -> None:
    start = end = 0
    absent: list[str] = []
    previous = ""

    def refuse_absent(before: int) -> None:
        for text in absent:
            if text in subject[end:before]:
                raise RuntimeError(f'Expected to not find "{text}" but found it in\n{subject}')
        absent.clear()

    for kind, text in checks:
        if kind == "NOT":
            absent.append(text)
        else:
            start = start if kind == previous == "DAG" else end
            found = re.compile(text if kind == "REGEX" else re.escape(text)).search(subject, start)
            lines = {"SAME": 0, "NEXT": 1}.get(kind)
            if not found or lines not in (None, subject.count("\n", start, found.start())):
                raise RuntimeError(f'Expected to find "{text}" but did not find it in\n{subject}')
            refuse_absent(found.start())
            end = max(end, found.end())
        previous = kind
    refuse_absent(len(subject))

"""The code in the manual runs as it is printed, and what the manual points at exists.

A page's `python`, `sh` and `cpp` blocks run in order, in one empty folder.

- Comment lines that end a Python block are what it prints.
- A first line such as `# train.py` saves the block under that name, for a later one to run. It also
  runs by itself if it states what it prints, or is C++ with a `main`.
- A line `<!-- not run: REASON -->` before a block leaves it out.
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import rushlight
from tests.deploy.programs import BUILD, ROOT
from tests.programs import SANITIZER

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?ms)^( *<!-- not run: [^\n]+ -->\n)? *```(\w*)\n(.*?)^ *```$")
# As in an environment where Rushlight is installed.
PRELUDE = f"""
    python() {{ "{sys.executable}" "$@"; }}
    rushlight() {{ python -m rushlight.cli "$@"; }}
"""


def for_each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def runnable_blocks(page):
    return [
        (language, textwrap.dedent(code))
        for is_left_out, language, code in BLOCK.findall(page.read_text())
        if not is_left_out and language in ("python", "sh", "cpp")
    ]


def shell(script):
    child = subprocess.run(
        ["bash", "-ec", PRELUDE + script],
        env=os.environ | {"PYTHONPATH": str(Path(rushlight.__file__).parent.parent)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert child.returncode == 0, script + child.stdout + child.stderr
    return child.stdout


def saved(code, default_name):
    named = re.match(r"(?:#|//) (\w+\.\w+)\n", code)
    Path(name := named[1] if named else default_name).write_text(code)
    return name


def run_python(code):
    name = saved(code, "example.py")
    command = f"python -m rushlight {name}"
    if promised := re.search(r"(?m)(^# .*\n)+\Z", code):
        assert shell(command) == re.sub(r"(?m)^# ", "", promised[0])
    elif name == "example.py":
        shell(command)


def run_cpp(code):
    name = saved(code, "example.cpp")
    if "int main(" in code:
        if SANITIZER:
            pytest.skip("a plain program cannot link the instrumented library")
        headers = f'-I "{ROOT}/include" -I "{ROOT}/src" -I "{BUILD}"'
        shell(f'c++ -std=c++20 -pthread {headers} {name} "{BUILD}/librushlight.a" -lz -ldl')
        shell("./a.out")


@for_each([page for page in PAGES if runnable_blocks(page)])
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    for language, code in runnable_blocks(page):
        {"python": run_python, "sh": shell, "cpp": run_cpp}[language](code)


@for_each(PAGES)
def test_no_block_escapes_under_another_language(page):
    languages = {language for _, language, _ in BLOCK.findall(page.read_text())}
    assert languages <= {"python", "sh", "cpp", "cmake", "text"}


def prose_of(page):
    return BLOCK.sub("", page.read_text())


def links_of(page):
    """Each link within the repository, as a file and an anchor."""
    for target in re.findall(r"\]\((?!\w+://)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@for_each(PAGES)
def test_links_resolve(page):
    for file, anchor in links_of(page):
        assert file.exists()
        assert not anchor or anchor in anchors_of(file), file


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {file for file, _ in links_of(PAGES[0])}


@for_each(PAGES)
def test_the_paths_and_targets_that_a_page_names_exist(page):
    text = page.read_text()
    folders = "benchmarks|cmake|docs|examples|include|python|requirements|src|tests|tools"
    for path in re.findall(rf"(?<=[ `])(?:{folders})/[a-z_][\w/.]*\w", text):
        assert (ROOT / path).exists(), path
    targets = " ".join(re.findall(r"(?m)^\.PHONY:(.*)", (ROOT / "Makefile").read_text())).split()
    assert set(re.findall(r"(?m)(?:^|`)make ([a-z0-9-]+)", text)) <= set(targets)

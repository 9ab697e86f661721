"""A folder of src/ includes only itself and those before it, and Python stays in bindings/."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCE = ROOT / "src"
FIRST_CELLS = re.findall(r"(?m)^\| (`.*?) \|", (ROOT / "docs/architecture.md").read_text())
FOLDERS = re.findall(r"`(.*?)`", "".join(FIRST_CELLS))
ORDER = [folder.removeprefix("src/") for folder in FOLDERS if folder.startswith("src/")]


def includes():
    for path in [*SOURCE.rglob("*.cpp"), *SOURCE.rglob("*.h")]:
        folder = path.relative_to(SOURCE).parts[0]
        for included in re.findall(r'^#\s*include [<"](.+)[>"]', path.read_text(), re.MULTILINE):
            yield path, folder, included


def test_the_folders_are_those_of_the_architecture_page():
    assert {path.name for path in SOURCE.iterdir()} == set(ORDER)
    assert [folder for folder in FOLDERS if not (ROOT / folder).is_dir()] == []


def test_no_folder_includes_a_later_one():
    for path, folder, included in includes():
        assert included.partition("/")[0] not in ORDER[ORDER.index(folder) + 1 :], path


def test_only_bindings_know_python():
    for path, folder, included in includes():
        assert folder == "bindings" or not re.match(r"nanobind|Python\.h", included), path


def test_the_package_never_imports_pytorch():
    for path in (SOURCE.parent / "python").rglob("*.py"):
        assert not re.search(r"^\s*(import|from) torch\b", path.read_text(), re.MULTILINE), path

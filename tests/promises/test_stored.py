"""What a release stored still opens whole: its files give the values kept beside them."""

import json

import pytest

from tests.promises import stored

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

VALUES = {path.parent: json.loads(path.read_text()) for path in stored.FOLDER.glob("*/values.json")}
FILES = sorted(folder / name for folder in VALUES for name in VALUES[folder])


def leaves(value, place=""):
    if not isinstance(value, dict | list) or not value:
        return {place: value if isinstance(value, float) else repr(value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, item in items for k, v in leaves(item, f"{place}/{key}").items()}


def assert_holds(path, values):
    found, expected = leaves(stored.described(stored.FORMATS[path.name][1](path))), leaves(values)
    if path.name not in stored.EXACT:
        expected |= {
            k: pytest.approx(x, 1e-5, 1e-5) for k, x in expected.items() if type(x) is float
        }
    assert found == expected


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_released_file_opens_whole(path):
    assert_holds(path, VALUES[path.parent][path.name])


def test_this_release_has_stored_its_files():
    assert stored.FOLDER / stored.RELEASE in VALUES, "a new version needs `make promises`"
    for folder, values in VALUES.items():
        assert {path.name for path in folder.iterdir()} == {*values, "values.json"}


def test_files_written_now_open_whole(tmp_path):
    stored.store(tmp_path)
    for name, values in json.loads((tmp_path / "values.json").read_text()).items():
        assert_holds(tmp_path / name, values)

"""Seldom-used functions and methods that the table of operators cannot state."""

import re

import pytest
import torch

import rushlight
from tests.programs import agrees, leaf, refused


@agrees
def test_methods(t):
    x = t.arange(6.0)
    mapped = x.clone().map2_(x + 1, t.tensor(2.0), lambda a, b, c: a * b - c)
    return mapped, x.resize(2, 3), x.resize_as(x.view(3, 2)), x.storage_type().__name__


@agrees
def test_detach_in_place(t):
    return t.detach_(leaf(t, 2) * 2).requires_grad


@agrees
def test_debug_modes_are_the_settings_for_determinism(t):
    seen = []
    for mode in "warn", 2, "default":
        t.set_deterministic_debug_mode(mode)
        seen.append((t.get_deterministic_debug_mode(), t.are_deterministic_algorithms_enabled()))
    return seen


@agrees
def test_a_private_mapping_leaves_its_file_alone(t, tmp_path):
    path = tmp_path / "data"
    path.write_bytes(bytes(range(8)))
    return t.from_file(str(path), size=3, dtype=t.int16).add_(1), path.read_bytes()


def test_a_file_must_exist_and_be_long_enough(tmp_path):
    refused(lambda t: t.from_file(str(tmp_path / "absent"), size=1), "No such file")
    (tmp_path / "short").write_bytes(b"ab")
    refused(lambda t: t.from_file(str(tmp_path / "short"), size=1), "2")


@pytest.mark.parametrize("shape", [(4,), (1, 1, 4)])
@agrees
def test_attention_takes_extra_keys_of_any_shape(t, shape):
    x, extra = leaf(t, 3, 2, 4), leaf(t, *shape)
    projections = leaf(t, 12, 4), None, extra, extra, False, 0.0, leaf(t, 4, 4), None
    return t.nn.functional.multi_head_attention_forward(x, x, x, 4, 2, *projections)


def test_in_place_functions_are_those_of_pytorch():
    ours, theirs = (
        {n for n in dir(t) if re.fullmatch(r"[a-z]\w*_", n)} for t in (rushlight, torch)
    )
    assert {"relu_", "fill_"} <= ours <= theirs

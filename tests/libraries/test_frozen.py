"""Real models, frozen and loaded again, give the results of PyTorch's eager mode at any size."""

import pytest

from tests.libraries.sides import assert_sides_agree


@pytest.mark.slow
def test_frozen_models(tmp_path):
    names = ["minilm", "minilm by hand", "resnet18", "resnet50", "mobilenet"]
    assert_sides_agree("frozen", tmp_path, names)

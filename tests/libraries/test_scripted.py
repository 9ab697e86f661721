"""Real models compile from source, and load from PyTorch's archives."""

import pytest

from tests.libraries.sides import assert_sides_agree

pytestmark = pytest.mark.slow


def test_pytorchs_archives(tmp_path):
    resnets = [f"{form} resnet18.a1_in1k" for form in ("traced", "scripted", "frozen")]
    assert_sides_agree("scripted", tmp_path, ["traced minilm", *resnets])


def test_scripts_of_vision_models(tmp_path):
    models = {
        "timm": "resnet18 tf_efficientnet_b0 vit_tiny_patch16_224 convnext_atto regnetx_002",
        "torchvision": "resnet18 mobilenet_v3_small shufflenet_v2_x0_5 squeezenet1_1 swin_t",
    }
    cases = [f"{library} {name}" for library, names in models.items() for name in names.split()]
    assert_sides_agree("scripted", tmp_path, cases)

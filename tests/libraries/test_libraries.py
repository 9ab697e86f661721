"""Libraries that were written for PyTorch give its results, in an environment without it."""

import json
import subprocess

import pytest

from tests.libraries.sides import PYTHON, ROOT, assert_sides_agree, difference, output_of, recorded

ARCHITECTURES = {
    "encoders": "albert bert big_bird camembert convbert data2vec-text deberta deberta-v2 "
    "distilbert electra ernie esm fnet layoutlm longformer megatron-bert mobilebert modernbert "
    "mpnet nystromformer rembert roberta roformer squeezebert xlm xlm-roberta xlnet",
    "decoders": "biogpt bloom codegen cohere falcon gemma gemma2 gemma3_text glm gpt2 gpt_bigcode "
    "gpt_neo gpt_neox gptj granite llama mamba mamba2 mistral mixtral mpt olmo olmo2 olmoe opt phi "
    "phi3 qwen2 qwen2_moe qwen3 qwen3_moe rwkv smollm3 stablelm starcoder2 xglm",
    "encoder-decoders": "bart blenderbot longt5 m2m_100 marian mbart mt5 pegasus t5",
    "vision": "beit convnext convnextv2 deit dinov2 mobilenet_v1 mobilenet_v2 poolformer regnet "
    "resnet segformer swin swinv2 vit yolos",
    "sound": "hubert wav2vec2 wavlm whisper",
}


def test_the_environment_has_no_pytorch():
    def run(*arguments):
        return subprocess.run([PYTHON, "-I", *arguments], capture_output=True, text=True)

    assert "No module named 'torch'" in run("-c", "import torch").stderr
    names = [line.partition("==")[0] for line in run("-m", "pip", "freeze").stdout.splitlines()]
    assert "torchvision" in names
    assert not [name for name in names if name.startswith(("nvidia", "triton")) or name == "torch"]


def test_the_two_smallest_models(tmp_path):
    assert_sides_agree("pretrained", tmp_path, ["minilm", "sentence_transformers", "resnet18"])


def test_one_architecture_of_each_kind(tmp_path):
    assert_sides_agree(
        "architectures", tmp_path, ["bert", "llama", "mixtral", "t5", "swin", "wav2vec2"]
    )


def test_the_smaller_libraries(tmp_path):
    assert_sides_agree("tools", tmp_path, ["safetensors", "einops", "accelerate", "torchvision"])


@pytest.mark.slow
def test_the_larger_models(tmp_path):
    assert_sides_agree(
        "pretrained", tmp_path, ["distilgpt2", "smollm2", "t5", "resnet50", "vit", "whisper"]
    )


@pytest.mark.slow
def test_every_architecture(tmp_path):
    assert_sides_agree("architectures", tmp_path, " ".join(ARCHITECTURES.values()).split())


@pytest.mark.slow
def test_trainer_follows_pytorchs_losses_and_pytorch_opens_the_result(tmp_path):
    trained = assert_sides_agree("fine_tuning", tmp_path, ["whole", "lora"], tolerance=1e-3)
    opened = recorded("pytorch", "fine_tuning", tmp_path, ["open_whole", "open_lora"])
    for kind, ours in trained.items():
        assert ours["evaluation loss"] < ours["losses"][:4].mean()
        assert difference(opened[f"open_{kind}"], {"logits": ours["logits"]}) is None


@pytest.mark.slow
def test_trainer_on_two_ranks_follows_pytorch_in_one_process(tmp_path):
    program = ROOT / "tests" / "libraries" / "programs" / "on_ranks.py"
    launcher = "-m", "torch.distributed.run", "--nproc-per-node=2"
    output_of("rushlight", *launcher, program, tmp_path / "ours")
    output_of("pytorch", program, tmp_path / "theirs")
    ours, theirs = (
        json.loads((tmp_path / s / "results.json").read_text()) for s in ("ours", "theirs")
    )
    assert ours["ranks"] == 2 and len(ours["losses"]) == 8
    for key in ("losses", "logits"):
        assert ours[key] == pytest.approx(theirs[key], abs=2e-4)


@pytest.mark.slow
def test_the_search_example_finds_by_meaning(tmp_path):
    (tmp_path / "pets.txt").write_text("Kittens sleep all day.\n\nDogs need long walks.")
    (tmp_path / "money.md").write_text("The bank raised its interest rate.")
    search = ROOT / "examples" / "semantic_search.py"
    output = output_of("rushlight", search, tmp_path, "exercise for a puppy", "--top=1")
    assert "pets.txt:3" in output and "money.md" not in output


@pytest.mark.slow
def test_the_chat_example_answers():
    chat = ROOT / "examples" / "chat.py"
    question = "What is the capital of France?\n"
    assert "Paris" in output_of("rushlight", chat, "--temperature=0", "--tokens=12", typed=question)

"""Real models with real weights, used as their model cards show."""

import numpy as np
import torch
import transformers as hf
from recording import FOLDER, SIDE, picture, record

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A rushlight is a cheap candle.",
    "Tensors flow.",
    "The cat sat on the warm mat today.",
]
GREEDY = {"do_sample": False, "max_new_tokens": 16}


def minilm():
    batch = hf.AutoTokenizer.from_pretrained(MINILM)(SENTENCES, padding=True, return_tensors="pt")
    return {"hidden": hf.AutoModel.from_pretrained(MINILM)(**batch).last_hidden_state}


def sentence_transformers():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(MINILM)
    model.save(str(FOLDER / SIDE))
    embeddings = SentenceTransformer(str(FOLDER / SIDE)).encode(SENTENCES)
    return {"embeddings": embeddings, "similarity": model.similarity(embeddings, embeddings)}


def resnet18():
    import timm
    from torchvision import transforms

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    steps = [transforms.Resize(235), transforms.CenterCrop(224), transforms.ToTensor()]
    steps.append(transforms.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"]))
    return {"logits": model(transforms.Compose(steps)(picture())[None])}


def distilgpt2():
    pipeline = hf.pipeline("text-generation", "distilbert/distilgpt2")
    batch = pipeline.tokenizer(SENTENCES[0], return_tensors="pt")
    torch.manual_seed(0)
    return {
        "sampled": pipeline.model.generate(**batch, do_sample=True, top_p=0.9, max_new_tokens=8),
        "logits": pipeline.model(**batch).logits,
        "tokens": pipeline.model.generate(**batch, **GREEDY),
        "beams": pipeline.model.generate(**batch, num_beams=3, **GREEDY),
        "text": pipeline(SENTENCES[2], **GREEDY)[0]["generated_text"],
    }


def smollm2():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    batch = hf.AutoTokenizer.from_pretrained(name).apply_chat_template(
        chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )
    return {
        "logits": model(**batch).logits,
        "tokens": model.generate(**batch, **GREEDY),
        "bfloat16 tokens": model.bfloat16().generate(**batch, do_sample=False, max_new_tokens=7),
    }


def t5():
    name = "google-t5/t5-small"
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(name)
    prompts = [f"translate English to German: {sentence}" for sentence in SENTENCES]
    batch = hf.AutoTokenizer.from_pretrained(name)(prompts, padding=True, return_tensors="pt")
    tokens = model.generate(**batch, **GREEDY)
    return {"tokens": tokens, "logits": model(**batch, decoder_input_ids=tokens).logits}


def classify_picture(name):
    pipeline = hf.pipeline("image-classification", name)
    batch = pipeline.image_processor(picture(), return_tensors="pt")
    return {
        "pixels": batch.pixel_values,
        "logits": pipeline.model(**batch).logits,
        "labels": [guess["label"] for guess in pipeline(picture())],
    }


def resnet50():
    return classify_picture("microsoft/resnet-50")


def vit():
    return classify_picture("google/vit-base-patch16-224")


def whisper():
    name = "openai/whisper-tiny"
    model = hf.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    seconds = np.arange(48_000) / 16_000
    sound = np.sin(2 * np.pi * (200 + 150 * seconds) * seconds) * np.sin(9 * seconds) ** 2
    sound += 0.01 * np.random.default_rng(0).standard_normal(len(sound))
    batch = hf.AutoProcessor.from_pretrained(name)(sound, sampling_rate=16_000, return_tensors="pt")
    tokens = model.generate(**batch, language="en", **GREEDY)
    logits = model(**batch, decoder_input_ids=tokens).logits
    return {"features": batch.input_features, "tokens": tokens, "logits": logits}


with torch.no_grad():
    record(lambda name: globals()[name]())

"""Trainer on distilbert, whole and with LoRA, and opening what Rushlight's side saved."""

import torch
import transformers as hf
from recording import FOLDER, SIDE, record

NAME = "distilbert/distilbert-base-uncased"
NO_DROPOUT = {"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0}
REVIEWS = [
    (f"The {thing} was {verdict}.", label)
    for thing in ("film", "old book", "food at the inn", "music")
    for label, verdicts in enumerate([("dull", "really awful"), ("superb", "a great joy")])
    for verdict in verdicts
]
tokenizer = hf.AutoTokenizer.from_pretrained(NAME)


def load(name):
    return hf.AutoModelForSequenceClassification.from_pretrained(name, **NO_DROPOUT)


def logits_of(model):
    batch = tokenizer([text for text, _ in REVIEWS[:4]], padding=True, return_tensors="pt")
    with torch.no_grad():
        return model.eval()(**batch).logits


def train(model, kind, learning_rate):
    data = [{**tokenizer(text), "label": label} for text, label in REVIEWS]
    arguments = hf.TrainingArguments(
        str(FOLDER / f"{SIDE}-{kind}-run"),
        per_device_train_batch_size=4,
        num_train_epochs=2,
        learning_rate=learning_rate,
        weight_decay=0.01,
        logging_steps=1,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = hf.Trainer(model, arguments, train_dataset=data, processing_class=tokenizer)
    trainer.train()
    model.save_pretrained(FOLDER / f"{SIDE}-{kind}")
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return {
        "losses": torch.tensor(losses),
        "evaluation loss": torch.tensor(trainer.evaluate(data)["eval_loss"]),
        "logits": logits_of(model),
    }


def whole():
    return train(load(NAME), "whole", 5e-5)


def lora():
    import peft

    config = peft.LoraConfig(task_type="SEQ_CLS", r=4, target_modules=["q_lin", "v_lin"])
    return train(peft.get_peft_model(load(NAME), config), "lora", 1e-3)


def open_whole():
    (checkpoint,) = FOLDER.glob("rushlight-whole-run/checkpoint-*")
    moments = torch.load(checkpoint / "optimizer.pt")["state"]
    return {
        "logits": logits_of(load(FOLDER / "rushlight-whole")),
        "moment": moments[max(moments)]["exp_avg"],
    }


def open_lora():
    import peft

    model = peft.PeftModel.from_pretrained(load(NAME), FOLDER / "rushlight-lora")
    return {"logits": logits_of(model), "merged": logits_of(model.merge_and_unload())}


record(lambda name: globals()[name]())

"""Trainer on a small BERT, with one batch of eight divided among however many ranks there are."""

import json
import os
import sys

import torch
import torchvision_on_cpu  # noqa: F401
import transformers as hf

RANKS = int(os.environ.get("WORLD_SIZE", 1))
torch.manual_seed(0)
shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
config = hf.BertConfig(vocab_size=50, num_attention_heads=2, **shape, **no_dropout)
model = hf.BertForSequenceClassification(config)
data = [
    {"input_ids": row.tolist(), "label": int(row[0] > 24)} for row in torch.randint(50, (32, 6))
]
arguments = hf.TrainingArguments(
    sys.argv[1],
    per_device_train_batch_size=4 // RANKS,
    gradient_accumulation_steps=2,
    num_train_epochs=2,
    learning_rate=3e-3,
    logging_steps=1,
    use_cpu=True,
    average_tokens_across_devices=False,  # This model takes the mean of its own batch.
    ddp_backend="gloo" if RANKS > 1 else None,
    report_to=[],
    disable_tqdm=True,
)
trainer = hf.Trainer(model, arguments, train_dataset=data)
trainer.train()
logits = trainer.predict(data[:7]).predictions
if trainer.is_world_process_zero():
    results = {
        "ranks": arguments.world_size,
        "losses": [entry["loss"] for entry in trainer.state.log_history if "loss" in entry],
        "logits": logits.flatten().tolist(),
    }
    with open(os.path.join(sys.argv[1], "results.json"), "w") as file:
        json.dump(results, file)

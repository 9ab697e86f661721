"""Tiny random models of each architecture: their outputs, and the gradient of every parameter."""

import numpy as np
import torch
import transformers as hf
from recording import FOLDER, ON_RUSHLIGHT, record

WIDTH, LENGTH, IMAGE = 32, 12, 32
# Each config takes those of these settings that it has.
SMALL = {
    name: value
    for value, names in [
        (WIDTH, "hidden_size d_model n_embd dim emb_dim embedding_size word_embed_proj_dim "
         "pooler_hidden_size projection_dim"),
        (48, "intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim hidden_dim d_inner "
         "moe_intermediate_size shared_expert_intermediate_size"),
        (2, "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers "
         "num_decoder_layers num_key_value_heads num_experts_per_tok "
         "num_conv_pos_embedding_groups"),
        (4, "num_attention_heads num_heads n_head n_heads encoder_attention_heads rotary_dim "
         "decoder_attention_heads num_local_experts num_experts attention_window"),
        (8, "head_dim d_head d_kv patch_size sliding_window num_conv_pos_embeddings"),
        (IMAGE, "image_size"),
        (99, "vocab_size"),
        (0, "pad_token_id"),
        (1, "bos_token_id decoder_start_token_id"),
        (2, "eos_token_id"),
    ]
    for name in names.split()
}  # fmt: skip
STAGES = {"hidden_sizes": [8, 16, 16, 32], "depths": [1, 1, 1, 1]}
SWIN = {"embed_dim": 8, "depths": [2, 2], "num_heads": [2, 2], "window_size": 4, "patch_size": 2}
WAVES = {"conv_dim": (16, 16), "conv_stride": (4, 2), "conv_kernel": (8, 3)}
SPECIAL = {
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "mamba2": {"num_heads": 8, "n_groups": 2, "chunk_size": 8, "state_size": 8},
    "squeezebert": {"intermediate_size": 64},
    "whisper": {"max_source_positions": 16, "num_mel_bins": 8},
    "mobilenet_v2": {"depth_multiplier": 0.25},
    "mobilenet_v1": {"depth_multiplier": 0.25},
    "segformer": STAGES | {"num_attention_heads": [1, 2, 2, 4]},
    "poolformer": STAGES,
    "regnet": STAGES | {"groups_width": 8},
    "yolos": {"image_size": [IMAGE, IMAGE]},
    "resnet": STAGES,
    **dict.fromkeys(["convnext", "convnextv2"], STAGES | {"patch_size": 2}),
    "rwkv": {"use_cache": False},
    **dict.fromkeys(["swin", "swinv2"], SWIN),
    **dict.fromkeys(["wav2vec2", "hubert", "wavlm"], WAVES),
}


def small_config(kind):
    default = hf.AutoConfig.for_model(kind)
    settings = {name: value for name, value in SMALL.items() if name in vars(default)}
    return hf.AutoConfig.for_model(kind, **settings | SPECIAL.get(kind, {}))


def inputs_for(model):
    random = np.random.default_rng(0)
    tokens = torch.from_numpy(random.integers(3, 99, (2, LENGTH)))
    shapes = {
        "pixel_values": (2, 3, IMAGE, IMAGE),
        "input_values": (2, 200),
        "input_features": (2, 8, 32),
    }
    if shape := shapes.get(model.main_input_name):
        inputs = {model.main_input_name: torch.from_numpy(random.standard_normal(shape, "f"))}
    else:
        mask = torch.arange(LENGTH) < torch.tensor([[LENGTH], [LENGTH - 3]])
        inputs = {"input_ids": tokens, "attention_mask": mask.long()}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = tokens[:, :5]
    return inputs


def run(kind):
    model = hf.AutoModel.from_config(small_config(kind)).eval()
    weights = FOLDER / f"{kind}.pt"
    if ON_RUSHLIGHT:
        model.load_state_dict(torch.load(weights))
    else:
        # Fresh biases are zero and fresh scales one, which would hide mistakes in their use.
        for parameter in model.parameters():
            parameter.data += 0.05 * torch.randn_like(parameter)
        torch.save(model.state_dict(), weights)
    output = model(**inputs_for(model))[0]
    direction = np.random.default_rng(1).standard_normal(output.shape, "f")
    (output * torch.from_numpy(direction)).sum().backward()
    reached = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    gradients = torch.cat([gradient.flatten() for gradient in reached.values()])
    return {"output": output, "reached": list(reached), "gradients": gradients}


record(run)

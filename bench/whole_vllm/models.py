"""The benchmark's two models, which both cost what one of 8 billion weights does."""

import json
from pathlib import Path
from typing import Any

import torch

_LLAMA_8B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 1 << 17,
    "rms_norm_eps": 1e-5,
    "torch_dtype": "bfloat16",
}


def write_random(folder: Path, highest_token: int, changes: dict[str, Any]) -> dict[str, Any]:
    """Has the shape of Llama 3 8B. Returns the arguments that vLLM needs for it."""
    config = _LLAMA_8B | {"vocab_size": max(200064, highest_token + 1)} | changes
    (folder / "config.json").write_text(json.dumps(config))
    return {"load_format": "dummy", "enable_trace_replay": True, "skip_tokenizer_init": True}


def write_widened(folder: Path, name: str, billions: float) -> dict[str, Any]:
    """A real small Llama, whose every MLP gets more units until it has that many weights. What the
    new units add is too small to count, so its text stays its own. Its cache stays small."""
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    config, lacking = model.config, max(billions * 1e9 - model.num_parameters(), 0)
    units = round(lacking / (3 * config.hidden_size * config.num_hidden_layers) / 1024) * 1024
    filler = torch.randn(units, config.hidden_size).bfloat16()  # A GPU multiplies zeros faster.
    for key, weight in model.named_parameters():
        if "gate_proj" in key or "up_proj" in key:
            weight.data = torch.cat([weight.data, filler * 0.02])
        elif "down_proj" in key:
            weight.data = torch.cat([weight.data, filler.T * 1e-20], 1)
    config.intermediate_size += units
    model.save_pretrained(folder)
    return {"tokenizer": name}

"""An EAGLE head with random weights. It is seldom right, so it shows the plumbing and no more."""

import torch
from safetensors.torch import save_file


def write_random_head(model, folder):
    """Returns its part of a speculative config."""
    # This imports Triton, which test_vllm_tree_batch.py must first have told to interpret.
    from transformers import AutoConfig, LlamaModel

    config = AutoConfig.from_pretrained(model, num_hidden_layers=1, dtype="float32")
    config.save_pretrained(folder)
    torch.manual_seed(0)
    weights = {"fc.weight": torch.randn(config.hidden_size, 2 * config.hidden_size) / 50}
    weights |= LlamaModel(config).layers.state_dict(prefix="layers.")
    del weights["layers.0.input_layernorm.weight"]
    save_file(weights, folder / "model.safetensors")
    return {"model": str(folder), "num_speculative_tokens": 2}

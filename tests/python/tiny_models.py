"""Tiny models with random weights, of any family that transformers ships."""

import copy
import re

import torch
import transformers
from transformers.models.auto import modeling_auto

VOCABULARY = 128
WINDOW = 4
MOST_WEIGHTS = 25_000_000

_BY_VALUE = {
    VOCABULARY: "vocab_size decoder_vocab_size vocab_size_per_layer_input src_vocab_size "
    "tgt_vocab_size",
    32: "hidden_size d_model n_embd emb_dim embedding_size word_embed_proj_dim embed_dim "
    "intermediate_size ffn_dim d_ff n_inner dff ffn_hidden_size encoder_ffn_dim decoder_ffn_dim "
    "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
    "intermediate_size_mlp dense_intermediate_size out_hidden_size "
    "attention_hidden_size lru_width expert_ffn_hidden_size "
    "cross_attention_hidden_size prefix_dense_intermediate_size",
    16: "head_dim d_kv global_head_dim kv_lora_rank q_lora_rank v_head_dim kv_channels "
    "qk_head_dim hidden_size_per_layer_input",
    8: "qk_nope_head_dim qk_rope_head_dim rotary_dim",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts",
    2: "num_attention_heads num_key_value_heads n_head n_heads num_heads attention_heads "
    "encoder_attention_heads decoder_attention_heads num_global_key_value_heads num_hidden_layers "
    "n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers depth "
    "num_experts_per_tok moe_topk moe_k expert_capacity",
    1: "n_group topk_group first_k_dense_replace bos_token_id decoder_start_token_id",
    0: "pad_token_id num_kv_shared_layers",
    None: "eos_token_id forced_eos_token_id",
}
_SIZES = {name: value for value, names in _BY_VALUE.items() for name in names.split()}
# A limit that a short text never reaches would hide what a draft does to it.
_WINDOWS = ("sliding_window", "attention_chunk_size", "window_size", "keep_window_size")
_CHANGES = {
    "Dots1ForCausalLM": {"n_shared_experts": 1},
    "GPTNeoForCausalLM": {"attention_types": [[["global", "local"], 1]]},
    "MptForCausalLM": {"use_cache": True},
    "T5ForConditionalGeneration": {"decoder_start_token_id": 1},
    "Mamba2ForCausalLM": {"num_heads": 4, "n_groups": 1},
}


def families():
    """The name of each class that generates text."""
    mappings = (
        modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
        modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    )
    return sorted({name for mapping in mappings for name in mapping.values()})


def tiny(name, window=False, **changes):
    """A `window` of True or None adds or removes a sliding window, whatever the family has."""
    kind = getattr(transformers, name)
    values = _shrunk(kind.config_class(), window) | _CHANGES.get(name, {}) | changes
    config = kind.config_class(**values)
    with torch.device("meta"):
        weights = kind(copy.deepcopy(config)).num_parameters()
    assert weights < MOST_WEIGHTS, f"{weights} weights"
    torch.manual_seed(0)
    model = kind(config).eval()
    for weight in model.parameters():  # As they start, the context would hardly matter.
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=0.2)
    return model


def _shrunk(config, window):
    values = {key: value for key, value in config.to_dict().items() if key in vars(config)}
    values.pop("per_layer_config", None)
    layers = values.get("num_hidden_layers", values.get("num_layers"))
    for key, value in values.items():
        if isinstance(part := vars(config)[key], transformers.PreTrainedConfig):
            values[key] = type(part)(**_shrunk(part, window))
        elif key in _SIZES and not isinstance(value, list if _SIZES[key] else ()):
            values[key] = _SIZES[key]
        elif key in _WINDOWS and value:
            values[key] = WINDOW
        elif isinstance(value, list) and len(value) == layers:  # One layer of each kind.
            values[key] = [value[0], next((kind for kind in value if kind != value[0]), value[0])]
    if "qk_rope_head_dim" in values and values.get("head_dim") and config.model_type != "mistral4":
        values["head_dim"] = values["qk_rope_head_dim"]
    rope = values.get("rope_parameters") or {}
    if rope and ("mrope_section" in rope or re.search("_vl|glm4v", config.model_type)):
        half = round(8 * rope.get("partial_rotary_factor", 1))
        values["rope_parameters"] = rope | {"mrope_section": [half - 2, 1, 1]}
    if window is None:
        values |= {key: None for key in _WINDOWS[:2] if key in values}
        if values.get("layer_types"):
            values["layer_types"] = ["full_attention"] * 2
    elif window:
        values |= {"sliding_window": WINDOW, "use_sliding_window": True}
        if values.get("layer_types") == ["full_attention"] * 2:
            values["layer_types"] = ["sliding_attention", "full_attention"]
    return values

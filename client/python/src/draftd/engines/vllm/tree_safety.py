"""Where vLLM is known to verify a tree exactly. Everything else gets chains."""

from collections.abc import Iterable
from typing import Any

from vllm import envs
from vllm.platforms import current_platform
from vllm.sampling_params import SamplingParams

from draftd.engines.common.boundary import first_cause
from draftd.engines.gpu.tree_batch import MOST_NODES

# They use a token's position only for its rotary embedding, and mix tokens only in attention.
_MODELS = {"LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM"}
_ROTARY_SCALINGS = {"default", "linear", "llama3", "yarn"}

# None of them looks at the tokens before the one that is sampled, or at a row of logits afterwards.
_SAMPLING_OPTIONS = {
    *("temperature", "top_p", "top_k", "min_p", "seed", "n", "logit_bias", "allowed_token_ids"),
    *("max_tokens", "stop", "stop_token_ids", "ignore_eos", "repetition_detection"),
    *("detokenize", "skip_special_tokens", "spaces_between_special_tokens"),
    *("include_stop_str_in_output", "output_kind", "output_text_buffer_length", "stream_interval"),
    *("skip_clone", "skip_reading_prefix_cache", "flat_logprobs", "watermarking", "extra_args"),
    "trace_decode_token_ids",
}
_DEFAULTS = SamplingParams()


def why_chains_for_engine(config: Any, layers: Iterable[Any], logits_processors: int) -> str | None:
    """`layers` are the model's attention layers. Returns what stands in the way, if anything."""
    model, parallel, spec = config.model_config, config.parallel_config, config.speculative_config
    rotary = getattr(model.hf_text_config, "rope_parameters", None) or {}
    obstacles = {
        "a draft beside a head": spec.custom_method != "draftd",
        f"drafts of more than {MOST_NODES} tokens": spec.num_speculative_tokens > MOST_NODES,
        f"the model {model.architectures[0]}": model.architectures[0] not in _MODELS,
        "remote code": model.trust_remote_code and hasattr(model.hf_config, "auto_map"),
        "its kind of rotary scaling": rotary.get("rope_type", "default") not in _ROTARY_SCALINGS,
        "LoRA": config.lora_config is not None,
        "a connector for the cache": config.kv_transfer_config is not None,
        "auxiliary outputs": config.aux_output_config.enabled,
        "a watermark": config.watermark_config is not None,
        "custom logits processors": logits_processors > 3,
        "returning sampling masks": model.return_sampling_mask,
        "its rejection_sample_method": spec.rejection_sample_method != "standard",
        "sampling that is sharded by batch": parallel.enable_batch_sharded_sampling,
        "decode context parallelism": parallel.decode_context_parallel_size > 1,
        "batch invariance": envs.VLLM_BATCH_INVARIANT,
        "microbatches": parallel.use_ubatching,
    }
    return first_cause(obstacles) or next(filter(None, map(_why_chains_for_layer, layers)), None)


def may_get_trees(config: Any) -> bool:
    """As far as can be told before the model is built. Only Hopper has FlashAttention 3."""
    on_hopper = current_platform.is_cuda() and current_platform.is_device_capability(90)
    return bool(on_hopper) and why_chains_for_engine(config, (), 0) is None


def _why_chains_for_layer(layer: Any) -> str | None:
    attention = layer.impl
    if getattr(attention, "vllm_flash_attn_version", None) != 3:
        return "of attention kernels other than FlashAttention 3"
    if layer.kv_cache_dtype not in ("auto", "float16", "bfloat16"):
        return "of a quantized cache"
    plain = (
        layer.sliding_window is None
        and layer.kv_sharing_target_layer_name is None
        and attention.attn_type == "decoder"
        and attention.alibi_slopes is None
        and attention.sinks is None
        and not attention.logits_soft_cap
        and attention.head_size <= 128
    )
    return None if plain else "of a layer that does not have plain, full attention"


def why_chain_for_request(sampling: Any) -> str | None:
    """An option that this release does not know counts too, if it is not at its default."""
    for name in sampling.__struct_fields__:
        if name.startswith("_") or name in _SAMPLING_OPTIONS:
            continue
        value, default = getattr(sampling, name), getattr(_DEFAULTS, name)
        if value is not default and not (
            isinstance(value, int | float | list) and value == default
        ):
            return f"requests with {name}"
    return None

"""Which engines, layers and requests may have trees. What a model does between its layers cannot be
read from them, so proof.py has the last word."""

from collections.abc import Iterable
from typing import Any

from vllm import envs
from vllm.platforms import current_platform
from vllm.sampling_params import SamplingParams

from draftd.engines.common.boundary import first_cause
from draftd.engines.gpu.tree_batch import MOST_NODES
from draftd.engines.vllm.trees.masks import masks_follow_trees

# By vLLM's name for each and its class. One that is derived from these has a mask of its own.
_BACK_ENDS = {
    "FLASH_ATTN": "FlashAttentionBackend",
    "TRITON_ATTN": "TritonAttentionBackend",
    "TRITON_FLASH_ATTN": "TritonFlashAttentionBackend",
}
_WIDE_CACHES, _FP8_CACHES = {"auto", "float16", "bfloat16"}, {"fp8", "fp8_e4m3"}
_OWN_PROCESSORS = 3

_SAMPLING_OPTIONS = {
    # These look at no token of the draft.
    *("temperature", "top_p", "top_k", "min_p", "seed", "n", "logit_bias", "allowed_token_ids"),
    *("max_tokens", "min_tokens", "stop", "stop_token_ids", "ignore_eos", "repetition_detection"),
    *("detokenize", "skip_special_tokens", "spaces_between_special_tokens"),
    *("include_stop_str_in_output", "output_kind", "output_text_buffer_length", "stream_interval"),
    *("skip_clone", "skip_reading_prefix_cache", "flat_logprobs", "watermarking", "extra_args"),
    *("prompt_logprobs", "prompt_logprob_token_ids", "prompt_logprob_start"),
    "trace_decode_token_ids",
    # These are made to follow each node's path.
    *("repetition_penalty", "frequency_penalty", "presence_penalty", "bad_words"),
    *("logprobs", "logprob_token_ids"),
}
_DEFAULTS = SamplingParams()


def why_chains_for_engine(config: Any, layers: Iterable[Any]) -> str | None:
    """`layers` are those that attend or keep a state. Returns what stands in the way."""
    model, parallel, spec = config.model_config, config.parallel_config, config.speculative_config
    mixed_graphs = config.compilation_config.cudagraph_mode.mixed_mode()
    obstacles = {
        f"drafts of more than {MOST_NODES} tokens": spec.num_speculative_tokens > MOST_NODES,
        "MLA": model.use_mla,
        "layers with a recurrent state": model.is_hybrid or model.is_attention_free,
        "LoRA": config.lora_config is not None,
        "a connector for the cache": config.kv_transfer_config is not None,
        "kv_sharing_fast_prefill": config.cache_config.kv_sharing_fast_prefill,
        "fuse_attn_quant": config.compilation_config.pass_config.fuse_attn_quant,
        "images in whole CUDA graphs": model.is_mm_prefix_lm and mixed_graphs.name == "FULL",
        "auxiliary outputs": config.aux_output_config.enabled,
        "returning sampling masks": model.return_sampling_mask,
        "sampling that is sharded by batch": parallel.enable_batch_sharded_sampling,
        "decode context parallelism": parallel.decode_context_parallel_size > 1,
        "batch invariance": envs.VLLM_BATCH_INVARIANT,
        "microbatches": parallel.use_ubatching,
    }
    return first_cause(obstacles) or next(filter(None, map(_why_chains_for_layer, layers)), None)


def why_chains_for_sampler(sampler: Any) -> str | None:
    custom = len(sampler.logits_processors) > _OWN_PROCESSORS
    return first_cause({"custom logits processors": custom})


def may_get_trees(config: Any) -> bool:
    """As far as can be told before the model is built, when vLLM has yet to choose its back end.
    That is FlashInfer on a B200, and for an FP8 cache anywhere but on Hopper."""
    chosen, cache = config.attention_config.backend, config.cache_config.cache_dtype
    on_hopper = current_platform.is_device_capability_family(90)
    if chosen is not None:
        known = chosen.name in _BACK_ENDS and cache in _WIDE_CACHES | _FP8_CACHES
    elif cache in _FP8_CACHES:
        known = on_hopper
    else:
        known = cache in _WIDE_CACHES and not current_platform.is_device_capability_family(100)
    known &= current_platform.is_cuda() and not config.model_config.attention_chunk_size
    return known and why_chains_for_engine(config, ()) is None


def _why_chains_for_layer(layer: Any) -> str | None:
    from vllm.model_executor.layers.attention import Attention

    if type(layer) is not Attention or layer.attn_type != "decoder":
        return f"of a layer of the kind {type(layer).__name__}"
    if (name := layer.get_attn_backend().__name__) not in _BACK_ENDS.values():
        return f"of the attention back end {name}"
    own, cache = layer.impl.get_impl_variants()[0], layer.kv_cache_dtype
    obstacles = {
        f"a cache in {cache}": cache not in _WIDE_CACHES | _FP8_CACHES,
        "ALiBi": own.alibi_slopes is not None,
        "attention in chunks": getattr(own, "chunk_lookback", -1) >= 0,
        "keys and values of different sizes": layer.head_size_v != layer.head_size,
    }
    return first_cause(obstacles)


def why_chain_for_request(request: Any) -> str | None:
    """An option that this release does not know counts too, if it is not at its default."""
    sampling = request.sampling_params
    for name in sampling.__struct_fields__:
        if name.startswith("_") or name in _SAMPLING_OPTIONS:
            continue
        if name == "structured_outputs" and masks_follow_trees(request):
            continue
        value, default = getattr(sampling, name), getattr(_DEFAULTS, name)
        if value is not default and not (
            isinstance(value, int | float | list) and value == default
        ):
            return f"requests with {name}"
    return None

"""Every private name of transformers that the adapter uses or replaces."""

from draftd.engines.common.boundary import Feature, Table, Use

# Without these a Speculator cannot run the loop at all, so `generate` runs its own.
_LOOP = {Feature.DRAFTS, Feature.SCHEMAS}
_AHEAD = {Feature.DRAFTS}
_UTILS = "transformers.generation.utils"
_CACHES = "transformers.cache_utils"

# fmt: off
TABLE = Table("transformers", "5.27.1", [
    Use(_LOOP, "Finds the method that `generate` would call.", _UTILS, "GENERATION_MODES_MAPPING"),
    Use(_LOOP, "The first is replaced, since it keeps arguments from a custom method.",
        f"{_UTILS}:GenerationMixin",
        """_extract_generation_mode_kwargs(custom_generate kwargs synced_gpus assistant_model
        streamer) _sample(input_ids logits_processor stopping_criteria generation_config
        synced_gpus streamer)"""),
    Use(_AHEAD, "The calls of `_sample` that LookAhead stands in for, or makes.",
        f"{_UTILS}:GenerationMixin",
        """_prefill(input_ids generation_config model_kwargs is_first_iteration)
        prepare_inputs_for_generation(input_ids next_sequence_length cache)
        _update_model_kwargs_for_generation(outputs model_kwargs is_encoder_decoder)"""),
    Use(_AHEAD, "Says how a model attends.", "transformers:PreTrainedConfig",
        "_attn_implementation"),
    Use(_AHEAD, "A cache that can be cut.", f"{_CACHES}:DynamicCache", "layers offloading"),
    Use(_AHEAD, "The part that grows.", f"{_CACHES}:EncoderDecoderCache", "self_attention_cache"),
    Use(_AHEAD, "Is cut after each pass.", f"{_CACHES}:DynamicLayer",
        "keys values is_initialized is_sliding crop(tokens_to_remove)"),
    Use(_AHEAD, "Keeps what a draft pushes out of its window.",
        f"{_CACHES}:DynamicSlidingWindowLayer", "activate_past_recording() record_past"),
])
# fmt: on

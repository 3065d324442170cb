"""Says whether drafts are known to leave a call of `generate` as it is.

Everything here is a list of what is safe, so whatever transformers or a user adds gets no drafts.
tests/python/test_transformers_matrix.py holds each entry to plain `generate`.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from transformers import cache_utils

from draftd.engines.transformers.models import EXACT, EXACT_IN_TREES, EXACT_WITH_A_WINDOW

# Any other might read the model's last pass, through a hook or by running the model itself.
PROCESSORS = frozenset(
    f"transformers.generation.logits_process.{name}"
    for name in (
        "EncoderNoRepeatNGramLogitsProcessor",
        "EncoderRepetitionPenaltyLogitsProcessor",
        "EpsilonLogitsWarper",
        "EtaLogitsWarper",
        "ExponentialDecayLengthPenalty",
        "ForcedBOSTokenLogitsProcessor",
        "ForcedEOSTokenLogitsProcessor",
        "InfNanRemoveLogitsProcessor",
        "LogitNormalization",
        "MinLengthLogitsProcessor",
        "MinNewTokensLengthLogitsProcessor",
        "MinPLogitsWarper",
        "NoBadWordsLogitsProcessor",
        "NoRepeatNGramLogitsProcessor",
        "PrefixConstrainedLogitsProcessor",
        "RepetitionPenaltyLogitsProcessor",
        "SequenceBiasLogitsProcessor",
        "SuppressTokensAtBeginLogitsProcessor",
        "SuppressTokensLogitsProcessor",
        "SynthIDTextWatermarkLogitsProcessor",
        "TemperatureLogitsWarper",
        "TopHLogitsWarper",
        "TopKLogitsWarper",
        "TopPLogitsWarper",
        "TypicalLogitsWarper",
        "WatermarkLogitsProcessor",
    )
) | {"xgrammar.contrib.hf.LogitsProcessor"}
_ARGUMENTS = frozenset(
    {
        "attention_mask",
        "cache",
        "decoder_attention_mask",
        "encoder_outputs",
        "inputs_embeds",
        "logits_processor",
        "logits_to_keep",
        "position_ids",
        "stopping_criteria",
        "streamer",
        "token_type_ids",
        "tokenizer",
        "use_cache",
    }
)
# The others change with the length of the pass that a token is in.
_ROPE_TYPES = ("default", "linear", "llama3", "proportional", "yarn")
_ATTENTIONS = ("eager", "sdpa")
_WINDOWS = ("attention_chunk_size", "sliding_window")
_DEVICES = ("cpu", "cuda")


def why_no_drafts(
    model: Any, input_ids: torch.Tensor, config: Any, arguments: Mapping[str, Any]
) -> str | None:
    """`arguments` are those of `_sample`. The answer follows "no drafts for"."""
    causes = (
        _in_call(input_ids, config, arguments),
        _in_model(model),
        _in_cache(model, arguments.get("cache")),
    )
    return next((cause for some in causes for cause in some), None)


def why_no_trees(model: Any, arguments: Mapping[str, Any]) -> str | None:
    """For a call that gets drafts. A tree's mask takes the place of all the model's own."""
    config = model.config.get_text_config(decoder=True)
    if type(model).__name__ not in EXACT_IN_TREES or arguments.get("position_ids") is None:
        return f"the model {type(model).__name__}"
    layer_types = getattr(config, "layer_types", None) or ()
    has_window = any(getattr(config, name, None) for name in _WINDOWS)
    if has_window or set(layer_types) - {"full_attention"} or getattr(config, "alibi", False):
        return "a model whose layers do not all have plain full attention"
    return None


def growing_layers(cache: Any) -> list[Any]:
    return list(_growing_part(cache).layers)


def _growing_part(cache: Any) -> Any:
    return cache.self_attention_cache if type(cache) is cache_utils.EncoderDecoderCache else cache


def _in_call(input_ids: torch.Tensor, config: Any, arguments: Mapping[str, Any]) -> Iterator[str]:
    if len(input_ids) != 1:
        yield "several sequences at once"
    if config.output_attentions or config.output_hidden_states:
        yield "output_attentions or output_hidden_states"
    if not config.use_cache:
        yield "use_cache=False"
    for processor in arguments["logits_processor"]:
        if f"{type(processor).__module__}.{type(processor).__qualname__}" not in PROCESSORS:
            yield f"the logits processor {type(processor).__name__}"
    for name, value in arguments.items():
        is_unset = value is None or value is False or (isinstance(value, dict) and not value)
        if name not in _ARGUMENTS and not is_unset:
            yield f"the argument {name}"


def _in_model(model: Any) -> Iterator[str]:
    kind, config = type(model), model.config.get_text_config(decoder=True)
    if kind.__name__ not in EXACT or not kind.__module__.startswith("transformers.models."):
        yield f"the model {kind.__name__}"
    if "prepare_inputs_for_generation" in vars(model):
        yield "a model whose inputs are rewritten, as in prompt tuning"
    if model.training:
        yield "a model in training mode"
    if getattr(model, "is_quantized", False):
        yield "a quantized model"
    # Each process would get drafts of its own, and their passes would differ in size.
    if getattr(model, "_device_mesh", None) is not None or any(
        hasattr(weight, "device_mesh") for weight in model.parameters()
    ):
        yield "a model that is split between processes"
    if model.device.type not in _DEVICES:
        yield f"the device {model.device.type}"
    if config._attn_implementation not in _ATTENTIONS:
        yield f"the attention {config._attn_implementation}"
    looks_ahead = getattr(config, "use_bidirectional_attention", None) not in (
        None,
        False,
        "vision",
    )
    if looks_ahead or not getattr(config, "is_causal", True):
        yield "attention that is not causal"
    rope = getattr(config, "rope_parameters", None) or {}
    for parameters in [value for value in rope.values() if isinstance(value, dict)] or [rope]:
        if (rope_type := parameters.get("rope_type", "default")) not in _ROPE_TYPES:
            yield f"the rope_type {rope_type}"


def _in_cache(model: Any, cache: Any) -> Iterator[str]:
    cache = _growing_part(cache)
    if type(cache) is not cache_utils.DynamicCache:
        yield "a model with no cache" if cache is None else f"the cache {type(cache).__name__}"
        return
    if cache.offloading:
        yield "an offloaded cache"
    for layer in cache.layers:
        if type(layer) not in (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer):
            yield f"a cache with a {type(layer).__name__}"
        elif layer.is_sliding and type(model).__name__ not in EXACT_WITH_A_WINDOW:
            yield f"a sliding window in {type(model).__name__}"

"""What the attention back ends of a model's layers can take."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

from draftd.engines.common.boundary import wrapped


def layers_of(config: Any) -> list[Any]:
    """Those that attend, or keep a state in any other way."""
    layers = config.compilation_config.static_forward_context.values()
    return [layer for layer in layers if hasattr(layer, "get_attn_backend")]


def without_heads(config: Any) -> list[Any]:
    """A head reads only chains, so trees need nothing of its layers."""
    return [layer for layer in layers_of(config) if not getattr(layer, "is_draft_layer", False)]


def usual_attention() -> contextlib.AbstractContextManager[None]:
    """Layers that are built meanwhile get the attention back end that they would have without
    adaptive verification. vLLM would pass over one that refuses it, for a slower one."""
    from vllm.v1.attention import selector

    def choose(
        usual: Callable[..., Any],
        backend: Any,
        attn_selector_config: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        wishes = attn_selector_config._replace(use_adaptive_verification=False)
        return usual(backend, wishes, *args, **kwargs)

    return wrapped(selector, "_cached_get_attn_backend", choose)


def why_layers_need_even_lengths(config: Any, are_for_trees: bool) -> str | None:
    """`are_for_trees` says that the layers are of the kinds that may have trees."""
    for backend, longest in _longest_uneven_drafts(config, are_for_trees):
        if longest < config.num_speculative_tokens:
            return f"of the attention back end {backend.__name__}"
    return None


def take_any_uneven_drafts(config: Any) -> bool:
    """A back end with a limit may lay its buffers out by the longest draft."""
    return all(longest == math.inf for _, longest in _longest_uneven_drafts(config, False))


def _longest_uneven_drafts(config: Any, are_for_trees: bool) -> Iterator[tuple[type, float]]:
    """Each layer's back end, and what it takes in a CUDA graph whose requests' lengths differ."""
    known = {layer.get_attn_backend() for layer in without_heads(config) if are_for_trees}
    for layer in layers_of(config):
        backend, cache = layer.get_attn_backend(), layer.get_kv_cache_config(config)
        if cache is None:  # Such a layer shares another's cache, or has none.
            continue
        builder = backend.get_builder_cls()
        support = builder.get_cudagraph_support(config, cache.spec).name
        if support == "NEVER" or not backend.supports_device_cpu_query_lens_mismatch():
            yield backend, 0
        # FlashAttention 2 claims less only for its graphs of one token a request. Those of uneven
        # lengths are captured for more, and read every length from the GPU.
        elif support == "ALWAYS" or backend in known:
            yield backend, math.inf
        else:
            yield backend, (builder.get_varlen_cudagraph_max_query_len(config, cache.spec) or 1) - 1

"""Turns what only vLLM's server knows of a request into settings that reach the speculator."""

import pkgutil
from collections.abc import Callable
from typing import Any

from draftd.engines.common.boundary import Feature, Features, wrap
from draftd.engines.vllm.names import CHAT, PROCESSOR
from draftd.engines.vllm.plan import plan_of

_PREDICTION = "draftd_prediction"
# Tokenizing holds up the server's other requests, and no answer is longer than this.
_MOST_CHARACTERS = 1 << 20


def watch(features: Features) -> None:
    if Feature.PUBLISHING in features or Feature.PREDICTIONS in features:
        wrap(pkgutil.resolve_name(PROCESSOR.owner), "process_inputs", _process)
    if Feature.PREDICTIONS in features:
        wrap(pkgutil.resolve_name(CHAT.owner), "to_sampling_params", _pass_on_prediction)


def _process(process: Callable[..., Any], processor: Any, *args: Any, **kwargs: Any) -> Any:
    request = process(processor, *args, **kwargs)
    if plan_of(processor.vllm_config.speculative_config) and request.sampling_params is not None:
        _add_settings(request, processor.tokenizer)
    return request


def _pass_on_prediction(convert: Callable[..., Any], chat: Any, *args: Any, **kwargs: Any) -> Any:
    sampling = convert(chat, *args, **kwargs)
    if text := predicted_text(getattr(chat, "prediction", None)):
        sampling.extra_args = {**(sampling.extra_args or {}), _PREDICTION: text}
    return sampling


def predicted_text(prediction: Any) -> str:
    """From OpenAI's {"type": "content", "content": TEXT or [PART...]}. vLLM ignores the field, so
    any other form is ignored here too."""
    content = prediction.get("content") if isinstance(prediction, dict) else None
    parts = content if isinstance(content, list) else [{"text": content}]
    texts = (part.get("text") for part in parts if isinstance(part, dict))
    return "".join(text for text in texts if isinstance(text, str))


def _add_settings(request: Any, tokenizer: Any) -> None:
    settings = dict(request.sampling_params.extra_args or {})
    text = settings.pop(_PREDICTION, None)
    if isinstance(text, str) and tokenizer is not None and "draftd_hint" not in settings:
        # JSON can carry half of a surrogate pair, which a tokenizer refuses.
        text = text[:_MOST_CHARACTERS].encode(errors="replace").decode()
        settings["draftd_hint"] = tokenizer.encode(text, add_special_tokens=False)
    if request.cache_salt:  # Its user wants no other request to gain from this one's text.
        settings["draftd_publish"] = "never"
    request.sampling_params.extra_args = settings or None

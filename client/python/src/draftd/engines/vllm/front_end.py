"""Turns what only vLLM's Python front end knows of a request into settings for the worker."""

import pkgutil
from collections.abc import Callable
from typing import Any

from draftd.engines.common.boundary import Feature, Features, wrap
from draftd.engines.vllm.names import CHAT, PROCESSOR
from draftd.engines.vllm.plan import plan_of

# Among a request's settings if it came this way, and so has its stop strings with it.
SEEN = "draftd_seen_by_front_end"
_PREDICTION = "draftd_prediction"
# Tokenizing holds up the server's other requests, so a text is first cut to what might fit.
_MOST_CHARACTERS, _MOST_CHARACTERS_A_TOKEN = 1 << 20, 16


def watch(features: Features) -> None:
    if Feature.PREDICTIONS in features:
        wrap(pkgutil.resolve_name(PROCESSOR.owner), "process_inputs", _process)
        wrap(pkgutil.resolve_name(CHAT.owner), "to_sampling_params", _pass_on_prediction)


def _process(process: Callable[..., Any], processor: Any, *args: Any, **kwargs: Any) -> Any:
    request, config = process(processor, *args, **kwargs), processor.vllm_config
    if plan_of(config.speculative_config) and request.sampling_params is not None:
        context = config.model_config.max_model_len
        _add_settings(request.sampling_params, processor.tokenizer, context)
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


def _add_settings(sampling: Any, tokenizer: Any, context: int) -> None:
    settings = {**(sampling.extra_args or {}), SEEN: True}
    text = settings.pop(_PREDICTION, None)
    if isinstance(text, str) and tokenizer is not None and "draftd_hint" not in settings:
        text = text[: min(_MOST_CHARACTERS, context * _MOST_CHARACTERS_A_TOKEN)]
        # JSON can carry half of a surrogate pair, which a tokenizer refuses.
        text = text.encode(errors="replace").decode()
        settings["draftd_hint"] = tokenizer.encode(text, add_special_tokens=False)[:context]
    sampling.extra_args = settings

"""Turns what only vLLM's server knows of a request into settings that reach the speculator."""

import functools
from typing import Any

from draftd._log import logger
from draftd.engines.versions import HookChangedError, require_hooks
from draftd.engines.vllm_setup import uses_draftd

_PREDICTION = "draftd_prediction"
# Tokenizing holds up the server's other requests, and no answer is longer than this.
_MOST_CHARACTERS = 1 << 20
_CHAT = "vllm.entrypoints.openai.chat_completion.protocol"


@functools.cache
def install() -> None:
    """Raises HookChangedError if a request's cache_salt could go unseen."""
    require_hooks("vllm", {"vllm.v1.engine.input_processor:InputProcessor.process_inputs": ""})
    from vllm.v1.engine.input_processor import InputProcessor

    process = InputProcessor.process_inputs

    @functools.wraps(process)
    def process_for_draftd(processor: Any, *args: Any, **kwargs: Any) -> Any:
        request = process(processor, *args, **kwargs)
        if uses_draftd(processor.vllm_config) and request.sampling_params is not None:
            _add_settings(request, processor.tokenizer)
        return request

    InputProcessor.process_inputs = process_for_draftd
    try:
        _pass_on_predictions()
    except HookChangedError as error:
        logger.warning("%s, so a request's prediction is not used", error)


def _pass_on_predictions() -> None:
    require_hooks("vllm", {f"{_CHAT}:ChatCompletionRequest.to_sampling_params": ""})
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

    convert = ChatCompletionRequest.to_sampling_params

    @functools.wraps(convert)
    def convert_for_draftd(request: Any, *args: Any, **kwargs: Any) -> Any:
        sampling = convert(request, *args, **kwargs)
        if text := predicted_text(getattr(request, "prediction", None)):
            sampling.extra_args = {**(sampling.extra_args or {}), _PREDICTION: text}
        return sampling

    ChatCompletionRequest.to_sampling_params = convert_for_draftd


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

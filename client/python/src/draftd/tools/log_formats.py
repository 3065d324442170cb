"""Finds the prompts and answers in a log's record. docs/trial.md lists the formats."""

from collections.abc import Iterator
from typing import Any

from draftd.tools.log_values import expect, objects, optional, token_ids, unquoted
from draftd.tools.messages import Message, read_answer, read_messages, read_tools
from draftd.tools.rendering import Chat, Exchange, Prompt
from draftd.tools.streams import joined_stream

Record = dict[str, Any]

_CONVERSATIONS = ("messages", "conversations", "conversation")
_PROMPTS = (*_CONVERSATIONS, "instruction", "prompt")
_REQUESTS = ("request", "request_body", "body", "params")
_RESPONSES = ("response", "response_body", "result")
_ANSWERS = ("completion", "chosen", "preferred_output", "output")
_CUT_BY = ("length", "max_tokens", "stop_sequence", "content_filter", "abort", "repetition")
_TEMPLATE_OPTIONS = (
    "add_generation_prompt",
    "chat_template",
    "continue_final_message",
    "documents",
    "reasoning_effort",
)


def exchanges(record: Any) -> list[Exchange]:
    """Raises ValueError if the record holds none, unless it is one that never does."""
    record = {"messages": record} if isinstance(record, list) else expect(record, dict, "it")
    if str(event := record.get("event")).startswith("request.") and not _first(record, _PROMPTS):
        return [_from_sglang(record)] if event == "request.finished" else []
    _check_success(record)
    wrapped = _wrapped_request(record)
    request = _request(record if wrapped is None else wrapped)
    prompt = _prompt(request)
    response = record if record.get("choices") else _first(record, (*_RESPONSES, *_ANSWERS))
    is_call = wrapped is not None or any(name in record for name in ("response", "choices"))
    is_whole = isinstance(prompt, Chat) and prompt.messages[-1]["role"] == "assistant"
    if is_whole and wrapped is None and not isinstance(response, dict):
        found = list(_turns(prompt))  # Whatever else it holds is a note on the conversation.
    elif is_call or response is not None:
        # The request's own answers are history, which other records hold.
        found = list(_answers(request, prompt, response))
    else:
        found = list(_turns(prompt))
    if not found:
        raise ValueError("it holds no answer")
    return found


def batch_half(record: Any) -> tuple[str, bool] | None:
    """For a line of a batch's files: its custom_id, and whether it is the request."""
    if not isinstance(record, dict) or "custom_id" not in record or _first(record, _PROMPTS):
        return None
    asks = _wrapped_request(record) is not None
    answers = any(name in record for name in (*_RESPONSES, "error"))
    return (str(record["custom_id"]), asks) if asks != answers else None


def _first(record: Record, names: tuple[str, ...]) -> Any:
    return next((record[name] for name in names if record.get(name) is not None), None)


def _wrapped_request(record: Record) -> Any:
    return None if _first(record, _PROMPTS) else _first(record, _REQUESTS)


def _request(given: Any) -> Record:
    request = expect(unquoted(given), dict, "the request")
    if isinstance(body := unquoted(_wrapped_request(request)), dict):
        request = body
    if isinstance(request.get("input"), dict):  # OpenAI's format for preferences.
        request = request["input"]
    if request.get("previous_response_id"):
        raise ValueError("its earlier turns are behind a previous_response_id")
    return request | optional(request.get("extra_body"), dict, "extra_body")


def _check_success(record: Record) -> None:
    kinds = (record.get("type"), record.get("object"), record.get("status"))
    failed = ("error", "errored", "canceled", "cancelled", "expired", "failed", "failure")
    if record.get("error") or any(kind in failed for kind in kinds):
        raise ValueError("the response is an error")
    if type(status := record.get("status_code")) is int and status >= 300:
        raise ValueError(f"the response is an error, with the status {status}")


def _prompt(request: Record) -> Prompt:
    if (conversation := _first(request, _CONVERSATIONS)) is not None:
        return _chat(request, read_messages(conversation))
    if "instruction" in request:
        return _chat(request, _from_alpaca(request))
    if (items := request.get("input")) is not None:
        return _chat(request, read_messages([_user(items)] if isinstance(items, str) else items))
    match prompt := _first(request, ("prompt", "input_ids", "text")):
        case None:
            raise ValueError("it has no messages, conversations, input or prompt")
        case [dict(), *_]:
            return _chat(request, read_messages(prompt, "prompt"))
        case [str() | list() as only]:
            return _prompt({"prompt": only})
        case [str() | list(), *_]:
            raise ValueError("it has several prompts")
    return prompt if isinstance(prompt, str) else token_ids(prompt, "the prompt")


def _chat(request: Record, messages: list[Message]) -> Chat:
    system = _first(request, ("system", "instructions"))
    if system and not (messages and messages[0]["role"] == "system"):
        messages = read_messages([{"role": "system", "content": system}]) + messages
    if request.get("images") or request.get("videos") or request.get("audios"):
        raise ValueError("the tokens of its images, videos or sounds cannot be known")
    if not messages:
        raise ValueError("it has no messages")
    options = {name: request[name] for name in _TEMPLATE_OPTIONS if request.get(name) is not None}
    options |= optional(unquoted(request.get("chat_template_kwargs")), dict, "chat_template_kwargs")
    if tools := read_tools(request):
        options["tools"] = tools
    return Chat(messages, options)


def _user(content: str) -> Message:
    return {"role": "user", "content": content}


def _from_alpaca(record: Record) -> list[Message]:
    turns = []
    for pair in optional(record.get("history"), list, "history"):
        if len(expect(pair, list, "an item of history")) != 2:
            raise ValueError("an item of history is not a question and an answer")
        turns += [_user(pair[0]), {"role": "assistant", "content": pair[1]}]
    parts = (optional(record.get(name), str, name) for name in ("instruction", "input", "context"))
    return read_messages([*turns, _user("\n".join(filter(None, parts)))])


def _turns(chat: Prompt) -> Iterator[Exchange]:
    if isinstance(chat, Chat):
        for turn, message in enumerate(chat.messages):
            if turn > 0 and message["role"] == "assistant":
                yield Exchange(Chat(chat.messages[:turn], chat.options), message)


def _answers(request: Record, prompt: Prompt, response: Any) -> Iterator[Exchange]:
    match response := _unwrapped(response):
        case str():
            yield Exchange(prompt, _as_answer(prompt, response))
        case [*messages] if isinstance(
            prompt, Chat
        ):  # A data set's, perhaps with the prompt again.
            given = read_messages(messages, "the answer")
            asked = len(prompt.messages)
            given = given[asked:] if given[:asked] == prompt.messages else given
            for turn, message in enumerate(given):
                if message["role"] == "assistant":
                    yield Exchange(Chat(prompt.messages + given[:turn], prompt.options), message)
        case {"choices": choices}:
            for choice in objects(choices, "choices"):
                yield _from_choice(request, prompt, response, choice)
        case {"output": [*items]}:
            yield Exchange(prompt, read_answer(items), response.get("status") == "incomplete")
        case {"meta_info": _}:
            yield _from_sglang({"obj": request, "out": response})
        case {"content": _} | {"value": _} | {"tool_calls": _}:
            if isinstance(prompt, Chat) and prompt.messages[-1]["role"] == "assistant":
                prompt = Chat(prompt.messages, prompt.options | {"continue_final_message": True})
            yield Exchange(prompt, read_answer([response]), response.get("stop_reason") in _CUT_BY)
        case _:
            raise ValueError("its response is of no known form")


def _unwrapped(response: Any) -> Any:
    """Text is an answer, unless it is a response that was saved as text."""
    if response is None:
        raise ValueError("it has no response")
    inner = unquoted(response)
    if isinstance(inner, dict) and {"choices", "error", "role", "object", "body"} & inner.keys():
        response = inner
    response = joined_stream(response)
    if isinstance(response, dict):
        _check_success(response)
        if "body" in response or response.get("type") == "succeeded":
            return _unwrapped(_first(response, ("body", "message")))
    return response


def _as_answer(prompt: Prompt, text: str) -> Message | str:
    return read_answer([{"content": text}]) if isinstance(prompt, Chat) else text


def _from_choice(request: Record, prompt: Prompt, response: Record, choice: Record) -> Exchange:
    if choice.get("finish_reason") == "error":
        raise ValueError("the response is an error")
    if request.get("echo"):
        raise ValueError("its answer repeats the prompt, since the request has echo")
    answer: Message | str | list[int]
    if choice.get("token_ids"):
        answer = token_ids(choice["token_ids"], "token_ids")
        if seen := choice.get("prompt_token_ids") or response.get("prompt_token_ids"):
            prompt = token_ids(seen, "prompt_token_ids")
    elif "message" in choice:
        answer = read_answer([expect(choice["message"], dict, "a choice's message")])
    elif "delta" in choice:
        raise ValueError("its response is only one chunk of a stream")
    else:
        answer = _as_answer(prompt, expect(choice.get("text"), str, "a choice's text"))
    # vLLM has the stop string in stop_reason, and SGLang in matched_stop.
    by_string = isinstance(_first(choice, ("stop_reason", "matched_stop")), str)
    return Exchange(prompt, answer, by_string or choice.get("finish_reason") in _CUT_BY)


def _from_sglang(record: Record) -> Exchange:
    asked, given = (expect(record.get(name), dict, name) for name in ("obj", "out"))
    prompt, answer = _first(asked, ("input_ids", "text")), given.get("output_ids")
    facts = optional(given.get("meta_info"), dict, "meta_info")
    if any(part is None or _is_shortened(part) for part in (prompt, answer)):
        raise ValueError("SGLang has left out tokens; log with --log-requests-level 3")
    answer = token_ids(answer, "output_ids")
    if len(answer) != facts.get("completion_tokens", len(answer)):
        raise ValueError("its output_ids are only a part of the answer")
    if any(asked.get(f"{kind}_data") for kind in ("image", "video", "audio")):
        raise ValueError("the tokens of its images, videos or sounds cannot be known")
    return Exchange(_prompt({"prompt": prompt}), answer)


def _is_shortened(part: Any) -> bool:
    """SGLang keeps the first and the last 1,024 characters or tokens."""
    if isinstance(part, str):
        return len(part) == 2051 and part[1024:1027] == "..."
    return isinstance(part, list) and "..." in part

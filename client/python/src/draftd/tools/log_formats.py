"""Finds the prompts and answers in a log's record. docs/trial.md lists the formats."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from draftd.tools.log_values import (
    Record,
    expect,
    first,
    objects,
    optional,
    refuse_placeholders,
    refuse_unknown,
    texts,
    token_ids,
    unknown,
    unquoted,
)
from draftd.tools.messages import (
    REASONING_FIELDS,
    Message,
    both_answer,
    read_answer,
    read_messages,
)
from draftd.tools.prompts import (
    has_prompt,
    is_saved,
    read_prompt,
    read_request,
    refuse_other_tools,
    wrapped_request,
)
from draftd.tools.rendering import Chat, Exchange, Origin, Prompt
from draftd.tools.saved_responses import is_event_stream, restored
from draftd.tools.streams import joined_stream

_RESPONSES = ("response", "response_body", "responseBody", "result")
_ANSWERS = ("completion", "chosen", "preferred_output", "output")
_FAILED = ("error", "errored", "canceled", "cancelled", "expired", "failed", "failure")
_ENDED_BY_MODEL = (
    *("stop", "eos", "eos_token", "end_turn", "complete", "completed"),
    *("tool_calls", "tool_use", "function_call"),
)
_CUT_BY = (
    *("length", "max_tokens", "model_length", "model_context_window_exceeded", "stop_sequence"),
    *("content_filter", "refusal", "pause_turn", "abort", "repetition"),
)
# Langfuse's observations other than a generation. They may repeat its input and output.
_OTHER_SPANS = (
    *("SPAN", "EVENT", "AGENT", "TOOL", "CHAIN"),
    *("RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL"),
)
_LANGFUSE_IDS = {"trace_id", "traceId", "project_id", "projectId"}
_MESSAGE_FIELDS = {"content", "value", "tool_calls", "function_call", "call_id"}
_NAMES_AN_ANSWER = re.compile(
    r"(\w+_)?(answers?|assistant|chunks|completions?|events|generat(ed|ions?)|outputs?|repl(y|ies)"
    r"|res|resp|responses?|results?|stream)(_?(body|content|data|json|messages?|text))?",
    re.IGNORECASE,
)
_CHOICE_FIELDS = ("message", "text", "delta", "matched_stop", "provider_specific_fields")


def exchanges(record: Any) -> list[Exchange]:
    """Raises ValueError if the record holds none, unless it is one that never does."""
    record = {"messages": record} if isinstance(record, list) else expect(record, dict, "it")
    if str(event := record.get("event")).startswith("request.") and not has_prompt(record):
        return [_from_sglang(record)] if event == "request.finished" else []
    if record.get("type") in _OTHER_SPANS:
        return []
    _check_success(record)
    record = _decoded(record)
    request, is_wrapped = read_request(record), wrapped_request(record) is not None
    prompt = read_prompt(request)
    name = _name_of_response(record)
    is_whole = isinstance(prompt, Chat) and prompt.messages[-1]["role"] == "assistant"
    # Beside a whole conversation, a data set's chosen answer is its last turn again.
    if is_whole and not is_wrapped and name in (None, "chosen", "preferred_output"):
        found = list(_turns(prompt, 1))
    elif name or is_wrapped or record.keys() & {*_RESPONSES, *_ANSWERS, "choices"}:
        found = _from_call(record, request, record if name == "choices" else record.get(name or ""))
        if is_whole and not is_wrapped and isinstance(record.get(name or ""), str | list):
            # A data set may repeat a conversation's last answer beside it.
            found = [*_turns(found[0].prompt, 1), *found] if len(found) == 1 else found
    else:
        for key in filter(_NAMES_AN_ANSWER.fullmatch, record):
            if any(texts(record[key])):
                raise unknown("field with an answer", key)
        found = list(_turns(prompt, 1))
    if not found:
        raise ValueError("it holds no answer")
    if not isinstance(found[0].prompt, list):
        refuse_other_tools(record, found[0].prompt)
    return found


def batch_half(record: Any) -> tuple[str, bool] | None:
    """For a line of a batch's files: its custom_id, and whether it is the request."""
    if not isinstance(record, dict) or "custom_id" not in record or has_prompt(record):
        return None
    asks = wrapped_request(record) is not None
    answers = any(name in record for name in (*_RESPONSES, "error"))
    return (str(record["custom_id"]), asks) if asks != answers else None


def _check_success(record: Record) -> None:
    kinds = [str(record.get(name)).lower() for name in ("type", "object", "status", "level")]
    if record.get("error") or record.get("error_str") or any(kind in _FAILED for kind in kinds):
        raise ValueError("the response is an error")
    for name in ("status_code", "statusCode", "response_status", "status"):
        if (status := str(record.get(name))).isdecimal() and 300 <= float(status) < 600:
            raise ValueError(f"the response is an error, with the status {int(status)}")
    if record.get("status") in ("queued", "in_progress"):
        raise ValueError("the response is not finished")
    if record.get("cache_hit") in (True, "True", "true"):
        raise ValueError("a gateway's cache gave the answer, and not the model")


def _decoded(record: Record) -> Record:
    """Langfuse may save any input and output as a string of JSON, even one that is only text."""
    given = record.get("input")
    if not record.keys() & _LANGFUSE_IDS and not (isinstance(given, str) and is_saved(given)):
        return record
    decoded = record | {"input": unquoted(given)} if given else dict(record)
    for name in ("input", "output"):
        if isinstance(text := decoded.get(name), str) and text.startswith('"'):
            with contextlib.suppress(ValueError):
                decoded[name] = json.loads(text)
    return decoded


def _name_of_response(record: Record) -> str | None:
    """A result that is only text may be a verdict, such as "good"."""
    names = (name for name in ("choices", *_RESPONSES, *_ANSWERS) if record.get(name))
    return next((n for n in names if n != "result" or isinstance(unquoted(record[n]), dict)), None)


def _from_call(record: Record, request: Record, given: Any) -> list[Exchange]:
    """The request's own answers are history, which other records hold."""
    response = _unwrapped(given, is_body=wrapped_request(record) is not None)
    fields = response if isinstance(response, dict) else {}
    if isinstance(fields.get("output"), list):
        # The Responses API repeats these, and a gateway may have logged only the input.
        echoed = ("instructions", "tools", "previous_response_id", "conversation")
        request = {name: fields.get(name) for name in echoed} | request
    found = [_checked(each, response) for each in _answers(request, read_prompt(request), response)]
    if found and "choices" not in fields:
        found[-1] = _with_ending(found[-1], record)
    id = fields.get("id")
    return [replace(each, response_id=id) for each in found] if isinstance(id, str) else found


def _turns(chat: Prompt, start: int) -> Iterator[Exchange]:
    if isinstance(chat, Chat):
        for turn, message in enumerate(chat.messages[start:], start):
            if message["role"] == "assistant":
                origin = Origin.LAST_TURN if turn + 1 == len(chat.messages) else Origin.HISTORY
                yield Exchange(Chat(chat.messages[:turn], chat.options), message, origin=origin)


def _unwrapped(response: Any, is_body: bool) -> Any:
    if isinstance(response, str):
        response = restored(response, is_body)
    if response is None:
        raise ValueError("it has no response")
    if isinstance(response, list) and any(map(_is_chunk, response)):
        response = joined_stream(objects(response, "the stream"))
    if isinstance(response, dict):
        _check_success(response)
        is_envelope = "body" in response or response.get("type") == "succeeded"
        if is_envelope and "choices" not in response:
            return _unwrapped(first(response, ("body", "message")), is_body=True)
    return response


def _is_chunk(item: Any) -> bool:
    if not isinstance(item := unquoted(item), dict):
        return False
    is_event = str(item.get("type")).startswith(("message_", "content_block_", "response.", "ping"))
    return is_event or "choices" in item or bool(item.get("error"))


def _answers(request: Record, prompt: Prompt, response: Any) -> Iterator[Exchange]:
    match response:
        case str():
            yield Exchange(prompt, _as_answer(prompt, response))
        case [{"type": "text" | "thinking" | "tool_use"} as block, *_] if "role" not in block:
            yield Exchange(prompt, read_answer([{"content": response}]))
        case [*items] if isinstance(prompt, Chat):  # A data set's, perhaps with the prompt again.
            given = read_messages(items, "the answer", joint="")
            asked = len(prompt.messages)
            given = given[asked:] if _said(given[:asked]) == _said(prompt.messages) else given
            if any(both_answer(*pair) for pair in itertools.pairwise(given)):
                raise ValueError("its answers in a row may be one answer or several choices")
            if given and given[0]["role"] != "assistant":
                raise ValueError("its response starts with a message that the model did not write")
            yield from _turns(Chat(prompt.messages + given, prompt.options), asked)
        case {"choices": choices}:
            for choice in objects(choices, "choices"):
                yield _from_choice(request, prompt, response, choice)
        case {"output": [*items]}:
            yield Exchange(prompt, read_answer(items), response.get("status") == "incomplete")
        case {"meta_info": _}:
            yield _from_sglang({"obj": request, "out": response})
        case dict() if response.keys() & _MESSAGE_FIELDS:
            is_cut = _is_cut(first(response, ("stop_reason", "finish_reason")))
            yield Exchange(prompt, read_answer([response]), is_cut)
        case _:
            refuse_placeholders(response)
            raise ValueError("its response is of no known form")


def _said(messages: list[Message]) -> list[Any]:
    return [(m["role"], "".join(m["content"].split()), m.get("tool_calls")) for m in messages]


def _checked(exchange: Exchange, response: Any) -> Exchange:
    """A request may end in the start of its answer. It may also end in the whole answer, if a
    logger kept the caller's list of messages, which then grew."""
    prompt, answer = exchange.prompt, exchange.answer
    if not isinstance(answer, dict):
        return exchange
    if is_event_stream(answer["content"]):
        raise ValueError("a logger has saved its stream as the answer's text")
    if not isinstance(prompt, Chat) or prompt.messages[-1]["role"] != "assistant":
        return exchange
    if _said(prompt.messages[-1:]) == _said([answer]) and len(prompt.messages) > 1:
        return replace(exchange, prompt=Chat(prompt.messages[:-1], prompt.options))
    if isinstance(response, dict) and "content" in response:  # Anthropic's API goes on from it.
        options = prompt.options | {"continue_final_message": True}
        return replace(exchange, prompt=Chat(prompt.messages, options))
    if not isinstance(response, dict) and not prompt.options.get("continue_final_message"):
        raise ValueError("its messages end in an answer, and its response is another")
    return exchange


def _with_ending(exchange: Exchange, record: Record) -> Exchange:
    """A logger that keeps only an answer may have the rest of the response beside it."""
    answer = exchange.answer if isinstance(exchange.answer, dict) else {}
    for name in ("tool_calls", "function_call", *REASONING_FIELDS):
        part = "reasoning" if name in REASONING_FIELDS else "tool_calls"
        value = unquoted(record.get(name))
        # A request has settings of the same names.
        is_part = isinstance(value, str) if part == "reasoning" else "arg" in str(value)
        if is_part and isinstance(exchange.answer, dict | str) and not answer.get(part):
            raise ValueError(f"it has {name} beside its answer")
    is_cut = exchange.is_cut or _is_cut(first(record, ("finish_reason", "stop_reason")))
    return replace(exchange, is_cut=is_cut)


def _as_answer(prompt: Prompt, text: str) -> Message | str:
    refuse_placeholders(text, is_answer=True)
    return read_answer([{"content": text}]) if isinstance(prompt, Chat) else text


def _is_cut(reason: Any) -> bool:
    if not reason or (word := str(reason).lower()) in _ENDED_BY_MODEL:
        return False
    if word in _FAILED:
        raise ValueError("the response is an error")
    if word not in _CUT_BY:
        raise unknown("finish reason", reason)
    return True


def _from_choice(request: Record, prompt: Prompt, response: Record, choice: Record) -> Exchange:
    _check_success(choice)
    if request.get("echo"):
        raise ValueError("its answer repeats the prompt, since the request has echo")
    refuse_unknown(choice, _CHOICE_FIELDS, "choice")
    answer: Message | str | list[int]
    if choice.get("delta") and not choice.get("message"):
        raise ValueError("its response is only one chunk of a stream")
    if choice.get("token_ids"):
        answer = token_ids(choice["token_ids"], "token_ids")
        if seen := choice.get("prompt_token_ids") or response.get("prompt_token_ids"):
            prompt = token_ids(seen, "prompt_token_ids")
    elif choice.get("message") is not None:
        answer = read_answer([expect(choice["message"], dict, "a choice's message")])
    elif "text_completion" in str(request.get("call_type")) and isinstance(prompt, Chat):
        raise ValueError("LiteLLM has saved its prompt as a chat")
    else:
        answer = _as_answer(prompt, expect(choice.get("text"), str, "a choice's text"))
    # vLLM has the stop string in stop_reason, and SGLang in matched_stop.
    by_string = isinstance(first(choice, ("stop_reason", "matched_stop")), str)
    return Exchange(prompt, answer, _is_cut(choice.get("finish_reason")) or by_string)


def _from_sglang(record: Record) -> Exchange:
    asked, given = (expect(record.get(name), dict, name) for name in ("obj", "out"))
    prompt, answer = first(asked, ("input_ids", "text")), given.get("output_ids")
    facts = optional(given.get("meta_info"), dict, "meta_info")
    if any(part is None or _is_shortened(part) for part in (prompt, answer)):
        raise ValueError("SGLang has left out tokens; log with --log-requests-level 3")
    answer = token_ids(answer, "output_ids")
    if len(answer) != facts.get("completion_tokens", len(answer)):
        raise ValueError("its output_ids are only a part of the answer")
    if any(asked.get(f"{kind}_data") for kind in ("image", "video", "audio")):
        raise ValueError("the tokens of its images, videos or sounds cannot be known")
    return Exchange(read_prompt({"prompt": prompt}), answer, response_id=str(facts.get("id") or ""))


def _is_shortened(part: Any) -> bool:
    """SGLang keeps the first and the last 1,024 characters or tokens."""
    if isinstance(part, str):
        return len(part) == 2051 and part[1024:1027] == "..."
    return isinstance(part, list) and "..." in part

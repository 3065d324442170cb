"""Tells a response that a logger saved as text from an answer that is only text."""

import json
import re
from http import HTTPStatus
from typing import Any

from draftd.tools.log_values import json_values, objects, refuse_placeholders, unquoted
from draftd.tools.streams import joined_stream

_STARTS_AS_EVENTS = re.compile(r"\ufeff?\s*(data|event|id|retry|):")
# What only an API or its SDK writes, in JSON or as Python prints it, however often it is escaped.
_API_SYNTAX = re.compile(
    r"""
      \bchoices\\*["']?[:=]\s*\[\s*(\]|\w*Choices?\(|\{\s*\\*["']
        (index|delta|message|finish_reason|logprobs|content_filter_results)\\*["'])
    | \brole\\*["']?[:=]\s*\\*["'](assistant|model)\\*["']
    | \b(object|type)\\*["']?[:=]\s*\\*["']
        (chat\.completion|text_completion|message_start|content_block_|response\.
        |(output_text|tool_use|function_call|custom_tool_call)\\*["'])
    | \b(tool_calls|response_metadata|additional_kwargs|finishReason|meta_info|generated_text
        |prompt_eval_count|done_reason)\\*["']?[:=]
    | \A\W*id\W+(chatcmpl-|cmpl-|msg_|resp_)
    | \A<[\w. ]+\ object\ .*at\ 0x[0-9a-f]+>\Z
    """,
    re.VERBOSE,
)
_STARTS_AS_DATA = re.compile(
    r"""\W*([\[{]|b["']|<[\w. ]+ object |[\w.]+\(\w+=|\w+=["'\[]|HTTP/\d)"""
)
_FAILURE = re.compile(
    r"\s*(<!doctype html|<html|upstream |no healthy upstream|[\w.]*(error|exception)( code)?:"
    rf"|(\d{{3}}\W+)?({'|'.join(status.phrase for status in HTTPStatus if status >= 400)})\W*\Z)",
    re.IGNORECASE,
)
_BASE64 = re.compile(r"(eyJ|ZGF0YT|ZXZlbnQ6|H4sI)[\w+/=\r\n-]{16,}", re.ASCII)


def restored(text: str, is_body: bool) -> Any:
    """The response, its list of items or chunks, or the text itself if it is an answer. Raises
    ValueError if it is none of them. `is_body` says that the log holds calls to an API, so an
    answer in JSON would be inside a response."""
    refuse_placeholders(text, is_answer=True)
    if (chunks := _event_data(text)) is not None:
        return joined_stream(chunks)
    # An answer in prose may quote a little of an API.
    signs, is_data = len(_API_SYNTAX.findall(text)), _STARTS_AS_DATA.match(text)
    is_response = signs > 1 or (is_data and (signs or is_body))
    match inner := unquoted(text):
        case None:
            raise ValueError("it has no response")
        case {"error": error} if error:
            return inner
        case {"choices": [{"text": _}, *_], "usage": _} | {"body": {"choices": _}}:
            return inner
        case dict() | list() if is_response:
            return inner
        case {"content": _, **others} if not others:
            raise ValueError("its response may be a message or an answer in JSON")
    if is_response:
        try:
            values = list(json_values(text))
        except json.JSONDecodeError:
            raise ValueError("its response is saved as text that is not whole JSON") from None
        if len(values) == 1 and isinstance(values[0], str):
            return restored(values[0], is_body)
        return joined_stream(objects(values, "the stream"))
    if is_body and _FAILURE.match(text):
        raise ValueError("the response is an error")
    if _BASE64.fullmatch(text):
        raise ValueError("its response is saved in base64")
    return text


def is_event_stream(text: str) -> bool:
    """Whether the text is an API's stream, and nothing that a model would write."""
    return bool(_STARTS_AS_EVENTS.match(text) and _API_SYNTAX.search(text))


def _event_data(text: str) -> list[Any] | None:
    """The chunks of a stream of server-sent events. A line such as `id: 7` may be an answer."""
    if not _STARTS_AS_EVENTS.match(text):
        return None
    from sseclient import SSEClient  # Here, so that the command can say what to install.

    content = text.lstrip("\ufeff \t\r\n").encode(errors="backslashreplace")
    events = [event.data.strip() for event in SSEClient(iter([content])).events()]
    is_ended = text.replace("\r\n", "\n").endswith(("\n\n", "\r\r"))
    is_all_fields = all(map(_STARTS_AS_EVENTS.match, filter(str.strip, text.splitlines())))
    has_chunks = any(data.startswith(("{", "[DONE]")) for data in events)
    if not (has_chunks or (is_ended and is_all_fields) or is_event_stream(text)):
        return None
    try:
        # A logger that drops blank lines leaves several chunks in one event.
        chunks = [chunk for data in events for chunk in json_values(data.removesuffix("[DONE]"))]
    except json.JSONDecodeError:
        raise ValueError("an event of its stream is not JSON") from None
    return objects(chunks, "the stream")

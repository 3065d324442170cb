"""Joins the chunks of a streamed response, of OpenAI's or Anthropic's API, into a whole one."""

import itertools
from typing import Any

from draftd.tools.log_values import (
    Record,
    expect,
    objects,
    optional,
    refuse_unknown,
    unknown,
    unquoted,
)
from draftd.tools.messages import REASONING_FIELDS, REASONING_LISTS, with_more_fields

_UNFINISHED = "its stream stops before the answer's end"
_MIXED = "its stream holds more than one response"
_TEXTS = ("content", "refusal", *REASONING_FIELDS)
_LISTS = ("token_ids", *REASONING_LISTS)
_ENDINGS = ("finish_reason", "stop_reason", "matched_stop")
_BLOCK_DELTAS = (
    "text_delta",
    "thinking_delta",
    "input_json_delta",
    "signature_delta",
    "citations_delta",
)
_BLOCK_TEXTS = ("text", "thinking", "partial_json")


def joined_stream(chunks: list[Record]) -> Record:
    """Raises ValueError for a stream that failed, is not whole, or has a part that is not known."""
    chunks = [chunk for chunk in chunks if chunk.get("type") not in ("ping", "keepalive")]
    kinds = [str(chunk.get("type")) for chunk in chunks]
    if {"error", "response.failed"} & set(kinds) or any(chunk.get("error") for chunk in chunks):
        raise ValueError("the response is an error")
    if any("choices" in chunk for chunk in chunks):
        return _from_openai(chunks)
    if "message_start" in kinds:
        return _from_anthropic(chunks)
    if any(kind.startswith("response.") for kind in kinds):
        return _from_responses(chunks)
    raise ValueError("its stream is of no known form" if chunks else _UNFINISHED)


def _from_openai(chunks: list[Record]) -> Record:
    by_choice: dict[str, list[Record]] = {}
    whole: Record = {}
    for chunk in chunks:
        if "choices" not in chunk:
            refuse_unknown(chunk, (), "chunk")
        for piece in objects(chunk.get("choices"), "choices"):
            by_choice.setdefault(str(piece.get("index") or 0), []).append(piece)
            if chunk.get("id") and whole.setdefault("id", chunk["id"]) != chunk["id"]:
                raise ValueError(_MIXED)
        if chunk.get("prompt_token_ids"):
            whole["prompt_token_ids"] = chunk["prompt_token_ids"]
    return whole | {"choices": [_joined_choice(by_choice[index]) for index in sorted(by_choice)]}


def _joined_choice(pieces: list[Record]) -> Record:
    choice: Record = {}
    message: Record = {}
    calls: list[Record] = []
    written = []
    for piece in map(with_more_fields, pieces):
        refuse_unknown(piece, ("delta", "text", *_ENDINGS), "chunk")
        delta = with_more_fields(optional(piece.get("delta"), dict, "delta"))
        refuse_unknown(delta, ("role", "tool_calls", "function_call", *_TEXTS, *_LISTS), "delta")
        if text := delta.get("content") or piece.get("text"):
            written.append(expect(text, str, "a chunk's text"))
            if choice.get("finish_reason"):
                raise ValueError(_MIXED)
        if piece.get("delta") is None:
            _append(choice, piece, "text")
        else:
            choice["message"] = message
        _append(choice, piece, "token_ids")
        choice |= {key: piece[key] for key in (*_ENDINGS, "prompt_token_ids") if piece.get(key)}
        _append(message, delta, *_TEXTS, *REASONING_LISTS)
        for part in objects(delta.get("tool_calls"), "tool_calls"):
            _add_to_calls(calls, part)
        if delta.get("function_call"):
            _add_to_calls(calls, {"function": delta["function_call"]})
    if not choice.get("finish_reason"):
        raise ValueError(_UNFINISHED)
    grows = (new != old and new.startswith(old) for old, new in itertools.pairwise(written))
    if len(written) > 2 and all(grows):
        raise ValueError("each chunk of its stream repeats the text before it")
    is_cut = choice["finish_reason"] == "length"
    if len(calls) > 1 and not all(map(_has_whole_arguments, calls[:-1] if is_cut else calls)):
        raise ValueError("the tool calls in its stream cannot be told apart")
    message["tool_calls"] = calls
    return choice


def _add_to_calls(calls: list[Record], part: Record) -> None:
    """Servers tell calls apart by an index, by an id, or only by starting each with its name. Some
    give all calls one index or one id, and some repeat the id and the name in every part."""
    if part.get("type") not in (None, "", "function"):
        raise unknown("type of tool call", part["type"])
    refuse_unknown(with_more_fields(part), ("function", "index"), "tool call")
    function = optional(part.get("function"), dict, "function")
    refuse_unknown(function, ("name", "arguments"), "tool call")
    index, id, name = part.get("index"), part.get("id"), function.get("name")
    indexed = [call for call in calls if index in (None, call["index"])]
    same_id = [call for call in indexed if id and call["id"] == id]
    call = (same_id or indexed)[-1] if indexed else None
    if call is None or _starts_another(part, call):
        calls.append(call := {"index": index, "id": id, "function": {}})
    call["id"] = call["id"] or id
    if name != call["function"].get("name"):
        _append(call["function"], function, "name")
    _append(call["function"], function, "arguments")


def _starts_another(part: Record, call: Record) -> bool:
    new, old = part.get("function") or {}, call["function"]
    if not new.get("name") or not old.get("name"):
        return False
    if part.get("id") and call["id"] and part["id"] != call["id"]:
        return True
    if new["name"] != old["name"]:  # It may be the rest of the name.
        return bool(old.get("arguments") or part.get("id") or part.get("index") is None)
    is_repeat = part.get("id") or (part.get("index") is not None and not new.get("arguments"))
    return not is_repeat and bool(old.get("arguments")) and _has_whole_arguments(call)


def _has_whole_arguments(call: Record) -> bool:
    return not isinstance(unquoted(call["function"].get("arguments")), str)


def _from_anthropic(events: list[Record]) -> Record:
    starts = [event for event in events if event.get("type") == "message_start"]
    if len(starts) > 1:
        raise ValueError(_MIXED)
    whole = dict(optional(starts[0].get("message"), dict, "message"))
    blocks: dict[str, Record] = {}
    for event in events:
        delta = optional(event.get("delta"), dict, "delta")
        match kind := event.get("type"):
            case "content_block_start":
                index = str(event.get("index", len(blocks)))
                if index in blocks:
                    raise ValueError(_MIXED)
                blocks[index] = dict(expect(event.get("content_block"), dict, "content_block"))
            case "content_block_delta":
                if (block := blocks.get(str(event.get("index", len(blocks) - 1)))) is None:
                    raise ValueError("its stream lacks the start of a block")
                if delta.get("type") not in (None, *_BLOCK_DELTAS):
                    raise unknown("type of delta", delta["type"])
                refuse_unknown(delta, ("citation", *_BLOCK_TEXTS), "delta")
                _append(block, delta, *_BLOCK_TEXTS)
            case "message_delta":
                whole["stop_reason"] = delta.get("stop_reason") or whole.get("stop_reason")
            case _ if kind not in ("message_start", "content_block_stop", "message_stop"):
                raise unknown("type of event", kind)
    if not whole.get("stop_reason"):
        raise ValueError(_UNFINISHED)
    for block in blocks.values():
        if "partial_json" in block:
            block["input"] = block.pop("partial_json")
    return whole | {"content": [*objects(whole.get("content"), "content"), *blocks.values()]}


def _from_responses(events: list[Record]) -> Record:
    """The last event repeats the whole response."""
    ends = [e for e in events if e.get("type") in ("response.completed", "response.incomplete")]
    if len(ends) != 1:
        raise ValueError(_MIXED if ends else _UNFINISHED)
    whole = expect(ends[0].get("response"), dict, "the stream's response")
    done = [e.get("item") for e in events if e.get("type") == "response.output_item.done"]
    return whole | {"output": whole.get("output") or done}


def _append(whole: Record, piece: Record, *fields: str) -> None:
    for field in fields:
        if piece.get(field):
            kind = list if field in _LISTS else str
            before: Any = optional(whole.get(field), kind, field)
            whole[field] = before + expect(piece[field], kind, field)

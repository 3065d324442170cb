"""Puts messages and tools from any API or data set into the form that chat templates take.

A message has a `role` and a text `content`, and may have `reasoning` and OpenAI's `tool_calls`.
Each function raises ValueError for what it cannot keep whole, and for any part that it does not
know.
"""

import contextlib
import json
import re
from typing import Any

from draftd.tools.log_values import (
    Record,
    expect,
    first,
    json_values,
    objects,
    optional,
    refuse_placeholders,
    refuse_unknown,
    unknown,
    unquoted,
)

Message = dict[str, Any]

REASONING_FIELDS = ("reasoning", "reasoning_content", "thinking")
# OpenRouter and LiteLLM have the reasoning in blocks too.
REASONING_LISTS = ("reasoning_details", "thinking_blocks")

_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")},
    **dict.fromkeys(("ai", "bot", "chatgpt", "gpt", "model"), "assistant"),
    **dict.fromkeys(("function", "observation"), "tool"),
    "human": "user",
}
_FIELDS = (
    *("role", "from", "content", "value", "name", "refusal", "tool_calls", "function_call"),
    *REASONING_FIELDS,
    *REASONING_LISTS,
)
# Where LiteLLM and LangChain keep more of a message's fields.
_MORE_FIELDS = ("provider_specific_fields", "additional_kwargs")
_TEXT_BLOCKS = ("text", "input_text", "output_text", "reasoning_text", "reasoning.text")
_ARGUMENTS = ("arguments", "input", "args", "parameters")
_SAVED_BLOCKS = re.compile(r"""\s*\[\s*\{\s*(["'])type\1:\s*\1(text|thinking|tool_use)\1\s*,""")


def read_messages(items: Any, name: str = "messages", joint: str = "\n") -> list[Message]:
    """`joint` goes between a message's blocks of text. vLLM puts a newline there."""
    if isinstance(items := unquoted(items), str):
        refuse_placeholders(items)
        raise ValueError(f"{name} is text that is not whole JSON")
    messages: list[Message] = []
    in_pieces = False
    for item in objects(items, name):
        is_piece = item.get("type") in ("reasoning", "function_call")
        for message in _read(item, joint):
            refuse_placeholders(message, is_answer=message["role"] == "assistant")
            # The Responses API has an item for each part of an answer.
            if (is_piece or in_pieces) and messages and both_answer(messages[-1], message):
                _extend(messages[-1], message)
            else:
                messages.append(message)
        in_pieces = is_piece
    return messages


def read_answer(items: list[Any]) -> Message:
    """The one message that a response's items make up."""
    answer: Message = {"role": "assistant", "content": ""}
    given = [
        item | {"role": first(item, ("role", "from")) or "assistant"}
        for item in objects(items, "the answer")
    ]
    for message in read_messages(given, joint=""):
        if message["role"] != "assistant":
            raise ValueError("the answer holds a message that the model did not write")
        _extend(answer, message)
    return answer


def read_tools(given: Any) -> list[Record]:
    """A provider's built-in tools are refused, since their text is not in the log."""
    tools = []
    for tool in objects(given, "tools"):
        schema = first(tool, ("input_schema", "inputSchema", "parameters"))
        is_anthropics = tool.get("type") == "custom" and schema is not None
        if tool.get("type") not in (None, "function") and not is_anthropics:
            raise unknown("type of tool", tool["type"])
        if tool.get("function") is None:
            function = {key: value for key, value in tool.items() if key in ("name", "description")}
            refuse_unknown(tool, (*function, "input_schema", "inputSchema", "parameters"), "tool")
            function["parameters"] = unquoted(schema) or {}
            tool = {"type": "function", "function": function}
        function = expect(tool["function"], dict, "a tool's function")
        expect(function.get("name"), str, "a tool's name")
        refuse_placeholders(function.get("description"))
        tools.append(tool)
    return tools


def with_more_fields(item: Record) -> Record:
    """The message, with the fields that a gateway has moved into an object of their own."""
    own = {key: value for key, value in item.items() if key not in _MORE_FIELDS}
    for name in _MORE_FIELDS:
        more = optional(item.get(name), dict, name)
        own |= {key: value for key, value in more.items() if not own.get(key)}
    return own


def both_answer(one: Message, other: Message) -> bool:
    return bool(one["role"] == other["role"] == "assistant")


def _read(item: Record, joint: str) -> list[Message]:
    match kind := item.get("type"):
        case "function_call":
            return [_calling([_call(item, item.get("call_id"))])]
        case "function_call_output":
            refuse_unknown(item, ("output", "name"), "tool result")
            return [_result(item.get("output"), item.get("call_id"))]
        case "reasoning":
            refuse_unknown(item, ("content", "summary", "encrypted_content"), "reasoning")
            if item.get("summary") and not item.get("content"):
                raise ValueError("it has only a summary of the model's reasoning")
            return [{"role": "assistant", "content": "", "reasoning": _text(item.get("content"))}]
    if kind not in (None, "message", "text", *_ROLES):
        raise unknown("type of item", kind)
    item = with_more_fields(item)
    refuse_unknown(item, _FIELDS, "message")
    role = expect(first(item, ("role", "from")), str, "a message's role").lower()
    content = first(item, ("content", "value"))
    if role == "function_call":  # LLaMA-Factory's, whose value is one call or a list of them.
        calls = unquoted(content)
        return [_calling(_calls(calls if isinstance(calls, list) else [calls]))]
    if role not in _ROLES:
        raise unknown("role", role)
    message = {key: item[key] for key in ("name", "tool_call_id") if item.get(key)}
    message |= {"role": _ROLES[role], "content": ""}
    calls = _calls(item.get("tool_calls"))
    for call in _calls([item["function_call"]] if item.get("function_call") else None):
        if call["function"] not in (other["function"] for other in calls):
            calls.append(call)
    _extend(message, {"tool_calls": calls})
    thoughts = [optional(item.get(field), str, field) for field in REASONING_FIELDS]
    thoughts += [_reasoning(objects(item.get(field), field)) for field in REASONING_LISTS]
    results: list[Message] = []
    if isinstance(content, list):
        thoughts.append(_reasoning([block for block in content if _type(block) == "thinking"]))
        results = _add_blocks(message, content, joint)
    else:
        message["content"] = _plain_content(content, message["role"])
    if (refusal := optional(item.get("refusal"), str, "refusal")) not in message["content"]:
        message["content"] += refusal
    if len({thought.strip() for thought in thoughts} - {""}) > 1:
        raise ValueError("a message has two reasonings that differ")
    _extend(message, {"reasoning": next(filter(None, thoughts), "")})
    return results if results and not message["content"] else [*results, message]


def _plain_content(content: Any, role: str) -> str:
    if role == "tool" and isinstance(content, dict):
        if "function" in content or "input_schema" in content:  # As Langfuse does for LangChain.
            raise ValueError("its tools are saved as if they were results")
        return json.dumps(content, ensure_ascii=False)
    text = optional(content, str, "content")
    if role != "tool" and _SAVED_BLOCKS.match(text):
        raise ValueError("a message's blocks are saved as text")
    return text


def _type(block: Any) -> Any:
    return block.get("type") if isinstance(block, dict) else None


def _add_blocks(message: Message, blocks: list[Any], joint: str) -> list[Message]:
    """Anthropic's tool results are blocks of a user's message. Returns a message for each."""
    texts, results = [], []
    called = [call.get("id") for call in message.get("tool_calls", ())]
    for block in blocks:
        match _type(block):
            case "thinking":
                pass
            case "tool_use":
                # LangChain has each call both as a block and in tool_calls.
                if not block.get("id") or block["id"] not in called:
                    _extend(message, {"tool_calls": [_call(block, block.get("id"))]})
            case "tool_result" if message["role"] != "assistant":
                refuse_unknown(block, ("content",), "tool result")
                results.append(_result(block.get("content"), block.get("tool_use_id")))
            case _:
                texts.append(_text([block]))
    message["content"] = joint.join(texts)
    return results


def _reasoning(blocks: list[Record]) -> str:
    thought = ""
    for block in blocks:
        if _type(block) == "thinking":
            refuse_unknown(block, ("thinking",), "block")
            thought += _text(block.get("thinking"))
        elif _type(block) != "reasoning.encrypted":
            thought += _text([{"text": ""} | block])  # It may hold only a signature.
    return thought


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return optional(content, str, "content")
    texts = []
    for block in content:
        block = {"text": block} if isinstance(block, str) else expect(block, dict, "a block")
        kind = block.get("type") or "text"
        if kind != "refusal" and kind not in _TEXT_BLOCKS:
            raise unknown("type of block", kind)
        field = "refusal" if kind == "refusal" else "text"
        refuse_unknown(block, (field,), "block")
        texts.append(expect(block.get(field), str, "a text"))
    return "\n".join(texts)


def _calls(given: Any) -> list[Record]:
    calls = []
    for call in objects(given, "tool_calls"):
        if call.get("type") not in (None, "function", "tool_call", "tool_use"):
            raise unknown("type of tool call", call["type"])
        if (function := unquoted(call.get("function"))) is not None:
            refuse_unknown(with_more_fields(call), ("function",), "tool call")
        calls.append(_call(expect(function or call, dict, "a tool call"), call.get("id")))
    return calls


def _call(function: Record, id: Any) -> Record:
    """Arguments that are not JSON stay text, since a model may have written anything."""
    refuse_unknown(function, ("name", "role", *_ARGUMENTS), "tool call")
    name = expect(function.get("name"), str, "a tool call's name")
    arguments = unquoted(first(function, _ARGUMENTS))
    if not name:
        raise ValueError("a tool call has no name")
    if isinstance(arguments, str):
        with contextlib.suppress(json.JSONDecodeError):
            if sum(isinstance(value, dict) for value in json_values(arguments)) > 1:
                raise ValueError("a logger has merged the arguments of several tool calls")
    call = {"type": "function", "function": {"name": name, "arguments": arguments or {}}}
    return call | ({"id": id} if id else {})


def _calling(calls: list[Record]) -> Message:
    return {"role": "assistant", "content": "", "tool_calls": calls}


def _result(content: Any, id: Any) -> Message:
    return {"role": "tool", "content": _text(content)} | ({"tool_call_id": id} if id else {})


def _extend(message: Message, more: Message) -> None:
    for field in ("content", "reasoning", "tool_calls"):
        if more.get(field):
            message[field] = message[field] + more[field] if field in message else more[field]

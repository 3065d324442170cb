"""Puts messages and tools from any API or data set into the form that chat templates take.

A message has a `role` and a text `content`, and may have `reasoning` and OpenAI's `tool_calls`.
Each function raises ValueError for what it cannot keep whole.
"""

import json
from typing import Any

from draftd.tools.log_values import expect, objects, optional, unquoted

Message = dict[str, Any]

_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bot": "assistant",
    "model": "assistant",
    "function": "tool",
    "observation": "tool",
}
_KNOWN_ROLES = ("system", "developer", "user", "assistant", "tool", "ipython")
_TEXT_BLOCKS = ("text", "input_text", "output_text", "reasoning_text")
_REASONING_FIELDS = ("reasoning", "reasoning_content", "thinking")


def read_messages(items: Any, name: str = "messages", joint: str = "\n") -> list[Message]:
    """`joint` goes between a message's blocks of text. vLLM puts a newline there."""
    messages: list[Message] = []
    in_pieces = False
    for item in objects(items, name):
        is_piece = item.get("type") in ("reasoning", "function_call")
        for message in _read(item, joint):
            # The Responses API has an item for each part of an answer.
            if (is_piece or in_pieces) and messages and _both_answer(messages[-1], message):
                _extend(messages[-1], message)
            else:
                messages.append(message)
        in_pieces = is_piece
    return messages


def read_answer(items: list[Any]) -> Message:
    """The one message that a response's items make up."""
    answer: Message = {"role": "assistant", "content": ""}
    given = [{"role": "assistant"} | item for item in objects(items, "the answer")]
    for message in read_messages(given, joint=""):
        if message["role"] != "assistant":
            raise ValueError("the answer holds a message that the model did not write")
        _extend(answer, message)
    return answer


def read_tools(request: dict[str, Any]) -> list[dict[str, Any]]:
    tools = []
    for tool in objects(request.get("tools") or request.get("functions"), "tools"):
        if "function" not in tool and "name" in tool:
            function = {key: value for key, value in tool.items() if key in ("name", "description")}
            function["parameters"] = tool.get("input_schema", tool.get("parameters", {}))
            tool = {"type": "function", "function": function}
        tools.append(tool)
    return tools


def _read(item: dict[str, Any], joint: str) -> list[Message]:
    match item.get("type"):
        case "function_call":
            return [_calling([_call(item, item.get("call_id"))])]
        case "function_call_output":
            return [_result(item.get("output"), item.get("call_id"))]
        case "reasoning":
            if item.get("summary") and not item.get("content"):
                raise ValueError("it has only a summary of the model's reasoning")
            return [{"role": "assistant", "content": "", "reasoning": _text(item.get("content"))}]
    role = expect(item.get("role", item.get("from")), str, "a message's role").lower()
    content = item.get("content", item.get("value"))
    if role == "function_call":  # LLaMA-Factory's, whose value is one call or a list of them.
        calls = unquoted(content)
        calls = objects(calls if isinstance(calls, list) else [calls], "function_call")
        return [_calling([_call(call, None) for call in calls])]
    if (role := _ROLES.get(role, role)) not in _KNOWN_ROLES:
        raise ValueError(f"a message has the unknown role {role[:40]!r}")
    if unknown := [name for name in ("parts", "audio") if item.get(name)]:
        raise ValueError(f"a message has {unknown[0]}, which cannot be read")
    message = {key: item[key] for key in ("name", "tool_call_id") if item.get(key)}
    message |= {"role": role, "content": ""}
    for field in _REASONING_FIELDS:
        if item.get(field) and "reasoning" not in message:
            message["reasoning"] = expect(item[field], str, field)
    calls = [
        _call(expect(call.get("function", call), dict, "a tool call"), call.get("id"))
        for call in objects(item.get("tool_calls"), "tool_calls")
    ]
    if item.get("function_call") and not calls:
        calls = [_call(expect(item["function_call"], dict, "function_call"), None)]
    _extend(message, {"tool_calls": calls})
    if isinstance(content, list):
        return _with_blocks(message, content, joint)
    if isinstance(content, dict) and role == "tool":
        content = json.dumps(content, ensure_ascii=False)
    return [message | {"content": optional(content or item.get("refusal"), str, "content")}]


def _with_blocks(message: Message, blocks: list[Any], joint: str) -> list[Message]:
    """Anthropic's tool results are blocks of a user's message. Each becomes a message before it."""
    texts, results = [], []
    for block in blocks:
        match block.get("type") if isinstance(block, dict) else None:
            case "thinking":
                _extend(message, {"reasoning": expect(block.get("thinking"), str, "thinking")})
            case "tool_use":
                _extend(message, {"tool_calls": [_call(block, block.get("id"))]})
            case "tool_result":
                results.append(_result(block.get("content"), block.get("tool_use_id")))
            case _:
                texts.append(_text([block]))
    return results + ([message | {"content": joint.join(texts)}] if texts or not results else [])


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return optional(content, str, "content")
    texts = []
    for block in content:
        block = {"text": block} if isinstance(block, str) else expect(block, dict, "a block")
        kind = block.get("type", "text")
        if kind != "refusal" and kind not in _TEXT_BLOCKS:
            raise ValueError(f"the tokens of a block of type {str(kind)[:40]!r} cannot be known")
        texts.append(expect(block.get("refusal" if kind == "refusal" else "text"), str, "a text"))
    return "\n".join(texts)


def _call(function: dict[str, Any], id: Any) -> dict[str, Any]:
    """Arguments that are not JSON stay text, since a model may have written anything."""
    arguments = unquoted(function.get("arguments", function.get("input")))
    name = expect(function.get("name"), str, "a tool call's name")
    call = {"type": "function", "function": {"name": name, "arguments": arguments or {}}}
    return call | ({"id": id} if id else {})


def _calling(calls: list[dict[str, Any]]) -> Message:
    return {"role": "assistant", "content": "", "tool_calls": calls}


def _result(content: Any, id: Any) -> Message:
    return {"role": "tool", "content": _text(content)} | ({"tool_call_id": id} if id else {})


def _both_answer(first: Message, second: Message) -> bool:
    return bool(first["role"] == second["role"] == "assistant")


def _extend(message: Message, more: Message) -> None:
    for field in ("content", "reasoning", "tool_calls"):
        if more.get(field):
            message[field] = message[field] + more[field] if field in message else more[field]

"""Finds the request in a log's record, and the prompt that it makes."""

import re
from collections.abc import Iterator
from typing import Any

from draftd.tools.log_values import (
    Record,
    expect,
    first,
    optional,
    refuse_placeholders,
    token_ids,
    unknown,
    unquoted,
)
from draftd.tools.messages import Message, read_messages, read_tools
from draftd.tools.rendering import Chat, Prompt

_CONVERSATIONS = ("messages", "conversations", "conversation")
_PROMPTS = (*_CONVERSATIONS, "instruction", "prompt")
_REQUESTS = ("request", "request_body", "requestBody", "proxy_server_request", "body", "params")
# Where gateways keep the rest of a request, beside its messages.
_SETTINGS = (
    *("model_parameters", "modelParameters", "optional_params", "invocation_params"),
    *("parameters", "kwargs", *_REQUESTS),
)
_SYSTEM = ("system", "instructions", "system_prompt", "system_message", "system_instruction")
_TOOLS = ("tools", "functions")
_TEMPLATE_OPTIONS = (
    "add_generation_prompt",
    "chat_template",
    "continue_final_message",
    "documents",
    "reasoning_effort",
)
# Each makes the engine's prompt differ from the one in the log.
_UNREAD = {
    "previous_response_id": "its earlier turns are behind a previous_response_id",
    "contents": "it has no messages, but Gemini's contents, which are not read",
    "suffix": "it has a suffix, whose place in the prompt cannot be known",
    "truncate_prompt_tokens": "the engine may have truncated its prompt",
    **dict.fromkeys(
        ("image", "images", "video", "videos", "audios", "prompt_embeds"),
        "the tokens of its images, videos or sounds cannot be known",
    ),
}
# What the prompt or the answer depends on, beside the messages.
_SHAPING = (
    *(*_SYSTEM, *_TOOLS, *_TEMPLATE_OPTIONS, *_UNREAD),
    *("chat_template_kwargs", "echo", "extra_body"),
)
_NAMES_TOOLS = re.compile(
    r"(\w+[_.])*(tools|functions|tool_?(definitions|defs|schemas|specs))", re.IGNORECASE
)
_SAVED_MESSAGES = re.compile(
    r"""["\s]*(
        \[[\s\[]* \w+Message\(
      | \[\s*[\[(]\s* \\*["'](system|user|human)\\*["'],
      | [\[{][\s\[{]* \\*["'] (.*?["'])?
        ( (role|from|type)\\*["']:\s*\\*["'](system|developer|user|human|assistant)\\*["']
        | (messages|contents|parts|kwargs)\\*["']:\s*[\[{] )
    )""",
    re.DOTALL | re.VERBOSE,
)


def is_saved(text: str) -> bool:
    """Whether it is messages, or a request with them, as JSON or as Python prints them. It may be
    cut short."""
    return bool(_SAVED_MESSAGES.match(text))


def has_prompt(record: Record) -> bool:
    """LiteLLM's table has empty messages beside the request."""
    return any(record.get(name) not in (None, "", "{}", {}, []) for name in _PROMPTS)


def wrapped_request(record: Record) -> Any:
    """The body of an API's request, if the record has one and no prompt of its own."""
    if has_prompt(record):
        return None
    is_setting = "input" in record and not first(record, _REQUESTS[:-1])
    return None if is_setting else first(record, _REQUESTS)


def read_request(record: Record) -> Record:
    """All of the request's fields, wherever the record keeps them."""
    layers = [record]
    while (inner := wrapped_request(layers[-1])) is not None:
        layers.append(expect(unquoted(inner), dict, "the request"))
    # Langfuse has the request there, as does OpenAI's format for preferences.
    if isinstance(inner := layers[-1].get("input"), dict) and not has_prompt(layers[-1]):
        layers.append(inner)
    request: Record = {}
    for layer in layers:
        for name in _SETTINGS:
            if isinstance(settings := unquoted(layer.get(name)), dict):
                request |= _given(settings, _SHAPING)
        request |= _given(layer, (*_TOOLS, "chat_template_kwargs", "system_prompt"))
    request |= _given(layers[-1], tuple(layers[-1]))
    return request | optional(unquoted(request.get("extra_body")), dict, "extra_body")


def refuse_other_tools(record: Any, prompt: Prompt) -> None:
    """Raises ValueError if the prompt has no tools, and the record defines some elsewhere."""
    if not (isinstance(prompt, Chat) and "tools" in prompt.options):
        for name in _places_of_tools(record, "", depth=0):
            raise unknown("field with tools", name)


def read_prompt(request: Record) -> Prompt:
    for name, cause in _UNREAD.items():
        if request.get(name):
            raise ValueError(cause)
    if request.get("input") and isinstance(unquoted(request.get("conversation")), dict | str):
        raise ValueError("its earlier turns are behind a conversation's id")
    if (conversation := first(request, _CONVERSATIONS)) is not None:
        return _chat(request, read_messages(conversation))
    if "instruction" in request:
        return _chat(request, _from_alpaca(request))
    if items := request.get("input"):
        if isinstance(request.get("prompt"), dict):
            raise ValueError("a part of its prompt is stored with the provider")
        if isinstance(items, str) and (request.get("prompt") or request.get("history")):
            raise ValueError("it does not say how its input joins its prompt or history")
        is_text = isinstance(items, str) and not is_saved(items)
        return _chat(request, read_messages([_user(items)] if is_text else items, "input"))
    match prompt := first(request, ("prompt", "input_ids", "text")):
        case None:
            raise ValueError("it has no messages, conversations, input or prompt")
        case [dict(), *_]:
            return _chat(request, read_messages(prompt, "prompt"))
        case str() if is_saved(prompt):
            return _chat(request, read_messages(prompt, "prompt"))
        case [str() | list() as only]:
            return read_prompt(request | {"prompt": only})
        case [str() | list(), *_]:
            raise ValueError("it has several prompts")
    if first(request, (*_SYSTEM, *_TOOLS, "history")):
        raise ValueError("its system message, tools or history have no place in a prompt of text")
    refuse_placeholders(prompt)
    return prompt if isinstance(prompt, str) else token_ids(prompt, "the prompt")


def _given(fields: Record, names: tuple[str, ...]) -> Record:
    return {name: fields[name] for name in names if fields.get(name) not in (None, [], {})}


def _places_of_tools(value: Any, name: str, depth: int) -> Iterator[str]:
    if depth < 5 and isinstance(value := unquoted(value), dict):
        for key, inner in value.items():
            if _NAMES_TOOLS.fullmatch(key) and _defines_tools(unquoted(inner)):
                yield name or key
            yield from _places_of_tools(inner, name or key, depth + 1)


def _defines_tools(value: Any) -> bool:
    """A list of names is only a note."""
    if isinstance(value, dict):
        value = list(value.values())
    return isinstance(value, list) and any(isinstance(unquoted(item), dict) for item in value)


def _chat(request: Record, messages: list[Message]) -> Chat:
    if system := first(request, _SYSTEM):
        is_blocks = isinstance(system, str) and system.lstrip().startswith('[{"')
        given = read_messages(
            [{"role": "system", "content": unquoted(system) if is_blocks else system}]
        )
        messages = messages if messages[:1] == given else given + messages
    if not messages:
        raise ValueError("it has no messages")
    options = {name: request[name] for name in _TEMPLATE_OPTIONS if request.get(name) is not None}
    if isinstance(reasoning := request.get("reasoning"), dict) and reasoning.get("effort"):
        options["reasoning_effort"] = reasoning["effort"]
    options |= optional(unquoted(request.get("chat_template_kwargs")), dict, "chat_template_kwargs")
    if tools := [tool for name in _TOOLS for tool in read_tools(request.get(name))]:
        options["tools"] = tools
    return Chat(messages, options)


def _user(content: str) -> Message:
    return {"role": "user", "content": content}


def _from_alpaca(record: Record) -> list[Message]:
    turns = []
    for pair in optional(unquoted(record.get("history")), list, "history"):
        if len(expect(pair, list, "an item of history")) != 2:
            raise ValueError("an item of history is not a question and an answer")
        turns += [_user(pair[0]), {"role": "assistant", "content": pair[1]}]
    parts = (optional(record.get(name), str, name) for name in ("instruction", "input", "context"))
    return read_messages([*turns, _user("\n".join(filter(None, parts)))])

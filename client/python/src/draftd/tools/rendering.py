"""Turns an exchange into the tokens that an engine saw, and checks that none of it was lost."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from draftd.tools.messages import Message

_MARK = "DRAFTD0ANSWER0MARK"
_THOUGHT = re.compile(r"\s*(?:<think>)?(.*?)</think>(.*)", re.DOTALL)


@dataclass(frozen=True)
class Chat:
    """A prompt that the chat template makes."""

    messages: list[Message]
    options: dict[str, Any] = field(default_factory=dict)  # For apply_chat_template.


Prompt = Chat | str | list[int]


class Origin(Enum):
    CALL = auto()  # The response to the record's request.
    LAST_TURN = auto()  # What a conversation ends with.
    HISTORY = auto()  # An earlier turn of one, which other records may hold too.


@dataclass(frozen=True)
class Exchange:
    """One prompt and one answer, each as the log has it. Lists are token ids."""

    prompt: Prompt
    answer: Message | str | list[int]
    is_cut: bool = False  # A limit or a stop string ended the answer, and not the model.
    origin: Origin = Origin.CALL
    response_id: str = ""


class Renderer:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._markers = {*tokenizer.get_added_vocab().values(), tokenizer.eos_token_id}

    def tokens(self, exchange: Exchange) -> tuple[list[int], list[int]]:
        """The prompt's and the answer's. Raises ValueError if they cannot be known."""
        prompt, answer = exchange.prompt, exchange.answer
        if isinstance(prompt, Chat):
            return self._chat_tokens(prompt, answer, exchange.is_cut)
        if isinstance(answer, dict):
            raise ValueError("a message answers a prompt that is not a chat")
        if isinstance(answer, str):
            end = self._tokenizer.eos_token_id
            answer = self._encode(answer) + ([] if exchange.is_cut or end is None else [end])
        return self._tokenizer.encode(prompt) if isinstance(prompt, str) else prompt, answer

    def _chat_tokens(self, chat: Chat, answer: Any, is_cut: bool) -> tuple[list[int], list[int]]:
        """Templates differ in the forms that they take, so this tries those of the engines."""
        if not self._tokenizer.chat_template and "chat_template" not in chat.options:
            raise ValueError("the tokenizer has no chat template")
        faults = []
        for form in _FORMS:
            try:
                template = _Template(self._tokenizer, chat, form)
                if isinstance(answer, list):
                    return self._encode(template.prompt), answer
                text, closing = template.answer(answer, is_cut)
                return self._encode(template.prompt), self._encode(text) + self._end(closing)
            except ValueError as fault:
                faults.append(fault)
        raise faults[0]

    def _encode(self, text: str) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise ValueError("its text holds half of a surrogate pair") from None
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _end(self, closing: str) -> list[int]:
        """What a template adds after the end token was not generated."""
        tokens = self._encode(closing)
        ends = (place + 1 for place, token in enumerate(tokens) if token in self._markers)
        return tokens[: next(ends, len(tokens))]


@dataclass(frozen=True)
class _Form:
    """A way to hand messages to a template."""

    arguments_as_text: bool = False
    content_as_blocks: bool = False
    omits_empty_content: bool = False

    def of(self, message: Message) -> Message:
        result = dict(message)
        if reasoning := message.get("reasoning"):
            result |= {"reasoning_content": reasoning, "thinking": reasoning}
        if self.content_as_blocks:
            result["content"] = [{"type": "text", "text": message["content"]}]
        if calls := message.get("tool_calls"):
            if self.omits_empty_content and not message["content"]:
                del result["content"]
            if self.arguments_as_text:
                result["tool_calls"] = [_with_text_arguments(call) for call in calls]
        return result


_FORMS = (
    _Form(),
    _Form(arguments_as_text=True),
    _Form(omits_empty_content=True),
    _Form(arguments_as_text=True, omits_empty_content=True),
    _Form(content_as_blocks=True),
)


class _Template:
    """The chat template, applied to one prompt."""

    def __init__(self, tokenizer: Any, chat: Chat, form: _Form) -> None:
        self._tokenizer, self._form = tokenizer, form
        self._options = dict(chat.options)
        self._source = str(self._options.get("chat_template") or tokenizer.chat_template)
        self._history = [form.of(self._with_known_role(message)) for message in chat.messages]
        continues = bool(self._options.pop("continue_final_message", False))
        self._opens_answer = self._options.pop("add_generation_prompt", True) and not continues
        self.prompt = self._render(
            self._history,
            add_generation_prompt=self._opens_answer,
            continue_final_message=continues,
        )
        asked = [message["content"] for message in chat.messages if message["role"] == "user"]
        if asked and not _holds(self.prompt, asked[-1]):
            raise ValueError("the chat template leaves out the user's message")

    def answer(self, message: Message, is_cut: bool) -> tuple[str, str]:
        """The answer's text, and what the template closes it with."""
        parts = _parts(message)
        if not parts:
            raise ValueError("the answer is empty")
        head, closing = self._around_answer()
        if self._opens_answer:
            text = self._shown(message, head)
            if _lost(text, parts):
                text = self._with_thought(message, head) or text
        else:
            text = message["content"] + closing
        if lost := _lost(text, parts):
            raise ValueError(f"the chat template leaves out the answer's {lost}")
        if not text.endswith(closing):  # A tool call may have an end token of its own.
            return text.rstrip(), ""
        text = text.removesuffix(closing)
        if not is_cut:
            return text, closing
        if not message.get("tool_calls"):  # It may have been cut while reasoning.
            last = parts[-1][1]
            last = last if last in text else last.strip()
            text = text[: text.rindex(last) + len(last)]
        return text, ""

    def _around_answer(self) -> tuple[str, str]:
        """What stands before and after an answer. The first may differ from the prompt, since some
        templates show earlier turns in another way once an answer follows them."""
        history = self._history
        if not self._opens_answer and history[-1]["role"] == "assistant":
            history = history[:-1]
        marked = self._render([*history, self._form.of({"role": "assistant", "content": _MARK})])
        head, mark, closing = marked.rpartition(_MARK)
        if not mark:
            raise ValueError("the chat template leaves out the answer's text")
        if head.startswith(self.prompt):
            return self.prompt, closing
        opening = self.prompt[len(os.path.commonprefix([self.prompt, self._render(history)])) :]  # noqa: RUF071
        # It must be this answer's opening, and not an earlier one's.
        if opening and head.count(opening) == self.prompt.count(opening):
            head = head[: head.rindex(opening) + len(opening)]
        return head, closing

    def _shown(self, message: Message, head: str) -> str:
        whole = self._render([*self._history, self._form.of(message)])
        for start in (self.prompt, head):
            if whole.startswith(start):
                return whole[len(start) :]
        raise ValueError("the chat template does not show where the answer starts")

    def _with_thought(self, message: Message, head: str) -> str | None:
        """Some templates never show reasoning. This puts back what an engine's parser took out."""
        if "</think>" not in self._source and "</think>" not in self._tokenizer.get_added_vocab():
            return None
        content: str = message["content"]
        thought: str
        if reasoning := message.get("reasoning"):
            thought = reasoning.strip("\n") + "\n</think>\n\n"
            content = content.lstrip("\n")
        elif inline := _THOUGHT.fullmatch(content):
            content = inline[2].lstrip()
            thought = inline[1].lstrip("\n") + "</think>" + inline[2].removesuffix(content)
        else:
            return None
        plain = {key: value for key, value in message.items() if key != "reasoning"}
        rest = self._shown(plain | {"content": content}, head)
        opening = "" if self.prompt.rstrip().endswith("<think>") else "<think>\n"
        return opening + thought + re.sub(r"\A\s*(<think>)?\s*</think>\s*", "", rest)

    def _with_known_role(self, message: Message) -> Message:
        is_unknown = message["role"] == "developer" and "developer" not in self._source
        return message | {"role": "system"} if is_unknown else message

    def _render(self, messages: list[Message], **options: Any) -> str:
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    messages, tokenize=False, **options, **self._options
                )
            )
        except Exception as error:  # A template can raise anything.
            raise ValueError(f"the chat template refuses it: {str(error)[:200]!r}") from None


def _with_text_arguments(call: dict[str, Any]) -> dict[str, Any]:
    arguments = call["function"]["arguments"]
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return call | {"function": call["function"] | {"arguments": text}}


def _parts(message: Message) -> list[tuple[str, str]]:
    """The texts that a rendered answer must hold, each with its name."""
    parts = [("reasoning", message.get("reasoning", ""))]
    # A template may space the tags in its own way.
    parts += [("text", text) for text in re.split("</?think>", message["content"])]
    for call in message.get("tool_calls", ()):
        parts.append(("tool call", call["function"]["name"]))
        parts += [("tool call's arguments", text) for text in _texts(call["function"]["arguments"])]
    return [(name, text) for name, text in parts if text.strip()]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value


def _lost(text: str, parts: list[tuple[str, str]]) -> str | None:
    if "{'type': 'text'" in text and not any("{'type': 'text'" in part for _, part in parts):
        return "text"  # The template has printed a list of blocks.
    for name, part in parts:
        forms = [part]
        if name == "tool call's arguments":
            forms += [json.dumps(part, ensure_ascii=False)[1:-1], json.dumps(part)[1:-1]]
            forms.append(repr(part)[1:-1])
        if not any(_holds(text, form) for form in forms):
            return name
    return None


def _holds(text: str, part: str) -> bool:
    return part.strip() in text

"""Turns OpenAI-style chat logs into a trace for `draftctl replay`, or into a corpus."""

import argparse
import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from draftd.options import fingerprint

Message = dict[str, Any]


def _normalised(message: Message) -> Message:
    """As chat templates expect it: the content as text, and a call's arguments as an object."""
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    result: Message = {key: value for key, value in message.items() if value} | {"content": content}
    for call in result.get("tool_calls", ()):
        function = call["function"]
        if isinstance(function.get("arguments"), str):
            with contextlib.suppress(ValueError):  # A model may have written anything.
                function["arguments"] = json.loads(function["arguments"])
    return result


def _conversation(record: Any) -> tuple[list[Message], Any, int]:
    """A record's messages and tools, and the first message that counts as generated."""
    request = record.get("request") or record.get("body") or record
    messages = list(request["messages"])
    response = record.get("response") or record
    choices = (response.get("body") or response).get("choices")
    # With a response, the earlier answers are history that other records hold.
    first = len(messages) if choices else 0
    messages += [{"role": "assistant", **choices[0]["message"]}] if choices else []
    return [_normalised(message) for message in messages], request.get("tools"), first


def recordings(record: Any, tokenizer: Any) -> Iterator[dict[str, Any]]:
    """One line of a trace for each answer in a line of a log."""
    messages, tools, first = _conversation(record)
    opening = next((i for i, message in enumerate(messages) if message["role"] == "assistant"), 0)
    group = hashlib.sha256(json.dumps(messages[:opening], sort_keys=True).encode()).hexdigest()[:16]
    for turn in range(max(first, 1), len(messages)):
        if messages[turn]["role"] != "assistant":
            continue
        before, after = (
            tokenizer.apply_chat_template(
                messages[:end], tools=tools, tokenize=False, add_generation_prompt=end == turn
            )
            for end in (turn, turn + 1)
        )
        # Some templates open an answer one way, and show it afterwards in another.
        answer = after[len(os.path.commonprefix([before, after])) :]  # noqa: RUF071  Not paths.
        response = tokenizer.encode(answer, add_special_tokens=False)
        if tokenizer.eos_token_id in response:  # What the template adds after it was not generated.
            del response[response.index(tokenizer.eos_token_id) + 1 :]
        if response:
            yield {
                "group": group,
                "prompt": tokenizer.encode(before, add_special_tokens=False),
                "response": response,
            }


def _convert(paths: list[Path], tokenizer: Any, corpus: bool, out: TextIO) -> tuple[int, int]:
    """Returns the lines written, and the lines of the logs that could not be used."""
    written = failed = 0
    for path in paths:
        with path.open("rb") as log:
            for number, line in enumerate(log, 1):
                try:
                    text = line.decode("utf-8-sig").strip()
                    lines = list(recordings(json.loads(text), tokenizer)) if text else []
                except Exception as error:  # A chat template can raise anything.
                    cause = f"{type(error).__name__}: {str(error)!r}"
                    print(f"{path}:{number}: skipped: {cause}", file=sys.stderr)
                    failed += 1
                    continue
                for recording in lines:
                    kept = {"tokens": recording["response"]} if corpus else recording
                    print(json.dumps(kept), file=out)
                written += len(lines)
    return written, failed


def main() -> None:
    parser = argparse.ArgumentParser(prog="draftd-trace", description=__doc__)
    parser.add_argument(
        "logs",
        type=Path,
        nargs="+",
        help="JSON Lines, with `messages` or a `request` and a `response`",
    )
    parser.add_argument(
        "--tokenizer", required=True, help="a name on the Hugging Face hub, or a folder"
    )
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument(
        "--corpus", action="store_true", help='write only the answers, as {"tokens": [...]}'
    )
    flags = parser.parse_args()
    partial = flags.out.with_name(flags.out.name + ".tmp")
    try:
        from transformers import AutoTokenizer  # Slow, so not before the flags are checked.

        if flags.out.exists() and any(flags.out.samefile(log) for log in flags.logs):
            raise ValueError("--out is one of the logs")
        tokenizer = AutoTokenizer.from_pretrained(flags.tokenizer)
        if not tokenizer.chat_template:
            raise ValueError(f"{flags.tokenizer} has no chat template")
        with partial.open("w") as out:
            written, failed = _convert(flags.logs, tokenizer, flags.corpus, out)
        if written == 0:
            raise ValueError("the logs hold no answers")
        partial.replace(flags.out)
    except (ImportError, OSError, ValueError) as error:
        partial.unlink(missing_ok=True)
        sys.exit(f"draftd-trace: {error}")
    print(f"{written} answers; {failed} lines skipped; --tokenizer-id {fingerprint(tokenizer)}")
    sys.exit(1 if failed else 0)

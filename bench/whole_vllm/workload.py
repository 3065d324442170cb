"""Requests from trace files, as docs/draftctl.md describes them, or from a file of questions. Both
may be compressed."""

import gzip
import itertools
import json
import lzma
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

T = TypeVar("T")
_OPENERS: dict[str, Callable[..., IO[Any] | gzip.GzipFile]] = {".xz": lzma.open, ".gz": gzip.open}


class Request(NamedTuple):
    prompt: list[int]
    most_tokens: int
    response: list[int] | None = None  # Without a recorded one, the model answers.


def read_workload(
    paths: Sequence[Path], max_prompt: int, max_response: int, equal_tokens: bool = False
) -> list[Request]:
    """One from each file in turn, or else so that any first part has an equal share of its tokens
    from each. Raises ValueError, naming the line at fault."""
    files = [
        [
            Request(prompt, min(len(response), max_response), response[:max_response])
            for prompt, response in _read(path, "prompt", "response")
            if 0 < len(prompt) <= max_prompt and response
        ]
        for path in paths
    ]
    requests = [request for turn in itertools.zip_longest(*files) for request in turn if request]
    if equal_tokens:
        if empty := [path for path, file in zip(paths, files, strict=True) if not file]:
            raise ValueError(f"{empty[0]} has no prompt of 1 to {max_prompt} tokens")
        requests = list(_in_equal_shares(files))
    if not requests:
        raise ValueError(f"no request has a response and a prompt of 1 to {max_prompt} tokens")
    return requests


def read_questions(path: Path, tokenizer: Any, max_prompt: int, max_response: int) -> list[Request]:
    """Each line is {"turns": [QUESTION...]}, as in MT-Bench and Spec-Bench, and its first turn is
    asked. They are shuffled, since such files are sorted by their kinds of task."""

    def ask(record: Any) -> list[int]:
        chat = [{"role": "user", "content": str(record["turns"][0])}]
        return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])

    prompts = [prompt for prompt in _lines(path, ask) if len(prompt) <= max_prompt]
    if not prompts:
        raise ValueError(f"{path} has no question of up to {max_prompt} tokens")
    random.Random(0).shuffle(prompts)
    return [Request(prompt, max_response) for prompt in prompts]


def read_documents(path: Path) -> Iterator[list[int]]:
    return (tokens for (tokens,) in _read(path, "tokens"))


def _in_equal_shares(files: Sequence[Sequence[Request]]) -> Iterator[Request]:
    """Ends when a file does, since a request that came again would be drafted from the corpus."""
    rests, tokens = [iter(file) for file in files], [0] * len(files)
    while request := next(rests[behind := tokens.index(min(tokens))], None):
        tokens[behind] += request.most_tokens
        yield request


def _read(path: Path, *keys: str) -> Iterator[list[list[int]]]:
    """The tokens under those keys, for each line."""

    def tokens(record: Any) -> list[list[int]]:
        texts = [list(record[key]) for key in keys]
        if not all(type(token) is int and token >= 0 for token in itertools.chain(*texts)):
            raise ValueError("a token is not a whole number from 0 up")
        return texts

    return _lines(path, tokens)


def _lines(path: Path, convert: Callable[[Any], T]) -> Iterator[T]:
    with _OPENERS.get(path.suffix, open)(path, "rt", encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    yield convert(json.loads(line))
            except (LookupError, TypeError, ValueError) as error:
                raise ValueError(f"{path}:{number} cannot be read: {error!r}") from None

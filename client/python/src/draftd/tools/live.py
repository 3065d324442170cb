"""A real model answers prompts with a daemon's drafts, and every forward pass is kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from draftd._wire import Int32s
from draftd.drafter import Drafter
from draftd.drafts import FORECAST_TOKENS
from draftd.tools.heads import Head
from draftd.tools.tree_model import TreeModel


@dataclass(frozen=True)
class ForwardPass:
    """One request's part in it. The first is the prefill, which has no draft."""

    length: int  # Of the history before it.
    top_tokens: Int32s
    top_logits: NDArray[np.float32]
    tokens: Int32s = field(default_factory=lambda: np.zeros(0, np.int32))
    parents: Int32s = field(default_factory=lambda: np.zeros(0, np.int32))
    probabilities: Sequence[float] = ()
    accepted: Sequence[int] = ()  # Indexes of the tokens.


@dataclass
class Answer:
    number: int  # Of its prompt.
    prompt: list[int]
    response: list[int] = field(default_factory=list)
    passes: list[ForwardPass] = field(default_factory=list)
    head_passes: list[ForwardPass] = field(default_factory=list)


@dataclass(frozen=True)
class Generation:
    batch: int
    max_draft: int
    max_response: int
    temperature: float
    sends_forecasts: bool = True


class LiveEngine:
    """A small inference engine. The Drafter's options say what kind of drafts it gets."""

    def __init__(
        self, model: TreeModel, drafter: Drafter, generation: Generation, head: Head | None = None
    ) -> None:
        self._head = head
        self._model, self._drafter, self._generation = model, drafter, generation
        self._running: dict[int, Answer] = {}  # By slot.

    def answer(self, prompts: Sequence[list[int]]) -> Iterator[Answer]:
        """Yields each answer as it ends."""
        waiting = [Answer(number, prompt) for number, prompt in enumerate(prompts)][::-1]
        while waiting or self._running:
            for slot in range(self._generation.batch):
                if waiting and slot not in self._running:
                    self._start(slot, waiting.pop())
            yield from self._take_ended()
            if self._running:
                self._step()
                yield from self._take_ended()

    def _start(self, slot: int, answer: Answer) -> None:
        self._running[slot] = answer
        self._drafter.open(answer.number, answer.prompt)
        samples, top_tokens, top_logits = self._sample(self._model.prefill(slot, answer.prompt))
        self._take(
            answer, ForwardPass(len(answer.prompt), top_tokens, top_logits), samples.tolist()
        )
        if self._head:
            self._head.start(slot, answer.prompt + answer.response, self._model.states[0])

    def _step(self) -> None:
        generation = self._generation
        ids = [answer.number for answer in self._running.values()]
        if self._head:
            self._run_head(self._head)
        drafts = self._drafter.submit(
            ids, max_draft=generation.max_draft, wait_for_index=True
        ).result()
        if error := self._drafter.last_error:
            raise error
        tokens, parents = np.zeros((2, generation.batch, 1 + generation.max_draft), np.int64)
        lengths = np.zeros(generation.batch, np.int64)
        for row, (slot, answer) in enumerate(self._running.items()):
            lengths[slot] = len(answer.prompt) + len(answer.response) - 1
            tokens[slot, : 1 + drafts.counts[row]] = [answer.response[-1], *drafts[row]]
            parents[slot, 1 : 1 + drafts.counts[row]] = drafts.parents[drafts.span(row)] + 1
        samples, top_tokens, top_logits = self._sample(self._model.verify(lengths, tokens, parents))
        moves = []
        for row, (slot, answer) in enumerate(self._running.items()):
            span, start = drafts.span(row), int(lengths[slot])
            path = _walk(
                drafts[row].tolist(), drafts.parents[span].tolist(), samples[slot].tolist()
            )
            moves += [(slot, start + node, start + depth) for depth, node in enumerate(path)]
            done = ForwardPass(
                start + 1,
                top_tokens[slot, : 1 + drafts.counts[row]].copy(),
                top_logits[slot, : 1 + drafts.counts[row]].copy(),
                drafts[row],
                drafts.parents[span],
                drafts.probabilities[span].tolist(),
                [node - 1 for node in path[1:]],
            )
            self._take(answer, done, samples[slot, path].tolist())
            if self._head:
                self._head.add(slot, samples[slot, path].tolist(), self._model.states[slot, path])
        self._model.move(moves)

    def _run_head(self, head: Head) -> None:
        top_tokens, top_logits = head.draft(list(self._running))
        for slot, answer in self._running.items():
            chain = top_tokens[slot, :-1, 0]
            parents = np.arange(-1, len(chain) - 1, dtype=np.int32)
            tops = top_tokens[slot].copy(), top_logits[slot].copy()
            length = len(answer.prompt) + len(answer.response)
            answer.head_passes.append(ForwardPass(length, *tops, chain.copy(), parents))
            self._drafter.forecast(answer.number, len(chain), chain, parents, *tops, head=True)

    def _sample(
        self, logits: torch.Tensor
    ) -> tuple[NDArray[np.int64], Int32s, NDArray[np.float32]]:
        """A token and a forecast for each row."""
        top_logits, top_tokens = logits.topk(FORECAST_TOKENS)
        samples = top_tokens[..., 0]
        if temperature := self._generation.temperature:
            noise = torch.empty_like(logits, dtype=torch.float32).exponential_().log_()
            samples = (logits.float() / temperature - noise).argmax(-1)
        return (
            samples.cpu().numpy(),
            top_tokens.int().cpu().numpy(),
            top_logits.float().cpu().numpy(),
        )

    def _take(self, answer: Answer, done: ForwardPass, tokens: list[int]) -> None:
        tokens = tokens[: self._generation.max_response - len(answer.response)]
        ends = [place for place, token in enumerate(tokens) if token in self._model.end_tokens]
        tokens = tokens[: ends[0] + 1] if ends else tokens
        answer.response += tokens
        answer.passes.append(done)
        if self._generation.sends_forecasts:
            draft = len(done.tokens), done.tokens, done.parents
            self._drafter.forecast(answer.number, *draft, done.top_tokens, done.top_logits)
        self._drafter.append(answer.number, len(tokens), tokens)

    def _take_ended(self) -> Iterator[Answer]:
        for slot, answer in list(self._running.items()):
            is_full = len(answer.response) == self._generation.max_response
            if is_full or answer.response[-1] in self._model.end_tokens:
                self._drafter.close(answer.number)
                yield self._running.pop(slot)


def _walk(tokens: list[int], parents: list[int], samples: list[int]) -> list[int]:
    """The accepted nodes. Node 0 is the root, and `samples` has the token sampled after each."""
    path = [0]
    for node, (token, parent) in enumerate(zip(tokens, parents, strict=True), 1):
        if parent + 1 == path[-1] and token == samples[path[-1]]:
            path.append(node)
    return path

"""Drafts for llama-cpp-python: `Llama(path, draft_model=DraftModel())`."""

import contextlib
import functools
import inspect
import threading
import time
import weakref
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import llama_cpp
import numpy as np
from llama_cpp.llama_speculative import LlamaDraftModel
from numpy.typing import NDArray

from draftd._log import logger
from draftd.engines.common.boundary import Feature, Features, wrap
from draftd.engines.common.bridge import tokenizer_id
from draftd.engines.common.sequences import SequenceDrafts
from draftd.engines.common.settings import Bounds, Settings
from draftd.engines.llama_cpp.names import TABLE
from draftd.options import Options

Steps = Generator[int, Sequence[int] | None, None]


class DraftModel(LlamaDraftModel):  # type: ignore[misc]
    """`settings` are those of Settings. Several models and threads may share one.

    `request` holds the draftd_corpus, draftd_hint and so on of the generations that start next.
    """

    def __init__(self, max_draft: int | None = None, **settings: Any) -> None:
        chosen = Settings.of_program(settings)
        features = Features([Feature.DRAFTS])
        features.check(TABLE)
        wrap(llama_cpp.Llama, "generate", _follow_generation)
        self.request: Mapping[str, Any] = {}
        self._drafts: SequenceDrafts | None = None
        if chosen.mode != "off" and Feature.DRAFTS in features:
            with features.guard(Feature.DRAFTS):
                options = Options(max_draft=max_draft)
                self._drafts = SequenceDrafts("llama.cpp", chosen, options, logger)
        if self._drafts and chosen.shape == "tree":
            self._drafts.tell_why_chains("llama.cpp, which verifies only chains")
        self.bridge = self._drafts.bridge if self._drafts else None
        self._thread = threading.local()
        self._tokenizer_ids: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()

    def __call__(self, input_ids: NDArray[np.intc], /, **_: Any) -> NDArray[np.intc]:
        generation = getattr(self._thread, "generation", None)
        return np.array(generation.draft() if generation else [], np.intc)

    def _follow(self, llama: Any, steps: Steps, arguments: Mapping[str, Any]) -> Steps:
        _make_room_for_logits(llama)
        if self._drafts is None:
            return (yield from steps)
        if cause := _why_no_drafts(llama, arguments):
            self._drafts.tell_why_none(cause)
            return (yield from steps)
        if llama not in self._tokenizer_ids:
            self._tokenizer_ids[llama] = tokenizer_id(_Vocabulary(llama))
        earlier = [] if arguments.get("reset", True) else llama.input_ids[: llama.n_tokens].tolist()
        start = functools.partial(
            self._drafts.open,
            request=self.request,
            bounds=Bounds(llama.n_ctx()),
            vocab_size=llama.n_vocab(),
            stop_tokens=[llama.token_eos()] if llama.token_eos() >= 0 else [],
            tokenizer_id=self._tokenizer_ids[llama],
        )
        generation = _Generation(llama, self._drafts, start, [*earlier, *arguments["tokens"]])
        with contextlib.closing(generation), contextlib.suppress(StopIteration):
            inserted = None
            while True:
                self._thread.generation = generation
                try:
                    token = steps.send(inserted)
                finally:
                    self._thread.generation = None
                generation.add(token)
                inserted = yield token
                if inserted is not None and len(inserted) > 0:
                    generation.insert(inserted)


class _Generation:
    def __init__(
        self,
        llama: Any,
        drafts: SequenceDrafts,
        start: Callable[[list[int]], int],
        prompt: list[int],
    ) -> None:
        self._llama, self._drafts, self._start = llama, drafts, start
        self._text, self._sent, self._id = prompt, len(prompt), start(prompt)
        self._pass: tuple[int, float] | None = None  # Its draft tokens, and when it started.
        self._sampler: Any = None

    def add(self, token: int) -> None:
        if self._pass is not None:
            self._drafts.note_time(self._pass[0], time.perf_counter() - self._pass[1])
        self._pass, self._sampler = None, self._llama._sampler
        self._text.append(token)

    def insert(self, tokens: Sequence[int]) -> None:
        """The caller's own tokens are prompt, so all the text so far becomes a new request's."""
        self._drafts.close(self._id, self._text[self._sent :])
        self._text.extend(tokens)
        self._sent, self._id = len(self._text), self._start(self._text)

    def draft(self) -> list[int]:
        # Only the logits of a pass's last batch can be sampled.
        left = min(self._llama.n_ctx() - len(self._text), self._llama.n_batch)
        draft = self._drafts.draft(self._id, self._text[self._sent :], left).tokens
        self._sent, self._pass = len(self._text), (len(draft), time.perf_counter())
        return draft

    def close(self) -> None:
        self._drafts.close(self._id, self._text[self._sent :])
        llama = self._llama
        is_latest = llama._sampler is self._sampler  # Each generation has a sampler of its own.
        if is_latest and llama.n_tokens >= len(self._text):  # It stopped inside a draft.
            llama.n_tokens, llama._requires_eval = len(self._text) - 1, True


class _Vocabulary:
    def __init__(self, llama: Any) -> None:
        self._llama = llama

    def get_vocab(self) -> dict[str, int]:
        return {self._llama._model.token_get_text(id): id for id in range(self._llama.n_vocab())}


def _why_no_drafts(llama: Any, arguments: Mapping[str, Any]) -> str | None:
    if llama._is_recurrent or llama._is_hybrid:
        return "a model with recurrent state"  # A rejected token could not be taken back.
    if not llama.context_params.swa_full and llama_cpp.llama_model_n_swa(llama.model) > 0:
        return "a sliding window with swa_full=False"
    if arguments.get("logits_processor"):
        return "a logits processor or logit_bias"  # It would be shown the draft as real tokens.
    return None


def _make_room_for_logits(llama: Any) -> None:
    """With a draft model, Llama keeps the logits of every token. It makes room for only one batch
    unless it is also given logits_all, and would fail on a longer text."""
    if len(llama.scores) < llama.n_ctx():
        scores = np.empty((llama.n_ctx(), llama.n_vocab()), np.single)
        scores[: llama.n_tokens] = llama.scores[: llama.n_tokens]
        llama.scores = scores


def _follow_generation(generate: Callable[..., Any], llama: Any, *args: Any, **kwargs: Any) -> Any:
    """It changes nothing for other draft models."""
    steps = generate(llama, *args, **kwargs)
    if not isinstance(model := getattr(llama, "draft_model", None), DraftModel):
        return steps
    arguments = inspect.signature(generate).bind(llama, *args, **kwargs).arguments
    return model._follow(llama, steps, arguments)

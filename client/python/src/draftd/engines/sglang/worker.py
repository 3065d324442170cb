"""SGLang's NGRAM worker, with its trees drafted by the daemon."""

import re
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from unittest import mock

import numpy as np
import torch
from numpy.typing import NDArray
from sglang.srt.runtime_context import get_parallel
from sglang.srt.speculative import ngram_worker

from draftd._log import logger
from draftd.drafts import Drafts
from draftd.engines.common.boundary import Feature, Features
from draftd.engines.common.bridge import Bridge, tokenizer_id
from draftd.engines.common.metrics import Reporter
from draftd.engines.common.settings import Bounds, Settings
from draftd.engines.sglang.forecasts import Forecasts
from draftd.engines.sglang.names import TABLE
from draftd.options import Options

if TYPE_CHECKING:
    from draftd.engines.sglang.grammars import SglangGrammars

# No hook tells of a request that is aborted while it waits. One that does come back is reopened.
_ABSENT_SECONDS = 60.0
_ELASTIC_KEY = re.compile(r"\|?elastic_ep_size=\d+$")


class _NoCorpus:
    """Stands in for the trie that NGRAM would build, and reserve memory for."""

    def __init__(self, **_: Any) -> None:
        self.list_external_corpora = dict
        self.synchronize = self.reset = self.erase_match_state = self.remove_external_corpus = (
            lambda *_: None
        )

    def load_external_corpus_named(self, *_: Any) -> int:
        raise ValueError("with DRAFTD, load corpora into the daemon: draftctl corpus add")


@dataclass
class _Running:
    id: int
    req: Any
    prompt_length: int
    sent: int  # Tokens of output.
    seen: float


class DraftdWorker(ngram_worker.NGRAMWorker):  # type: ignore[misc]
    """Rank 0 asks the daemon and broadcasts, since ranks with different drafts would hang."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        with mock.patch.object(ngram_worker, "NgramCorpus", _NoCorpus):
            super().__init__(*args, **kwargs)
        settings = Settings.load()
        self._running: dict[str, _Running] = {}
        self._next_sweep = 0.0
        self.bridge: Bridge | None = None
        self._grammars: SglangGrammars | None = None
        self._forecasts: Forecasts | None = None
        wanted = Feature.DRAFTS, Feature.FORECASTS, Feature.GRAMMARS, Feature.PUBLISHING
        self._features = Features(wanted)
        if settings.mode != "off" and get_parallel().tp_group.rank_in_group == 0:
            with self._features.guard(Feature.DRAFTS):
                self._connect(settings)

    def _connect(self, settings: Settings) -> None:
        self._features.check(TABLE)
        options = Options(
            max_draft=self.draft_token_num - 1,
            tree=self.topk > 1 and settings.may_blend and settings.shape != "chain",
            vocab_size=self.model_runner.model_config.vocab_size,
            tokenizer_id=tokenizer_id(self.target_worker.tokenizer),
        )
        if settings.grammar == "on" and Feature.GRAMMARS in self._features:
            with self._features.guard(Feature.GRAMMARS):
                from draftd.engines.sglang.grammars import SglangGrammars

                model_config = self.model_runner.model_config
                self._grammars = SglangGrammars(model_config, self.target_worker.tokenizer)
        if settings.shape == "tree" and not options.tree:
            logger.warning("draftd: trees are off, because the breadth of NGRAM is 1")
        self.bridge = Bridge("sglang", settings, options, Reporter(logger))
        if self.bridge.settings.wants_forecasts and Feature.FORECASTS in self._features:
            sizes = self.draft_token_num, self.model_runner.model_config.vocab_size
            self._forecasts = Forecasts(self.target_worker, self.bridge, self._features, *sizes)

    def insert_prompt_tails(self, batch: Any) -> None:
        """Called as a prefill is launched, a retracted request's too. Indexing overlaps it."""
        if self.bridge is None:
            return
        self._sweep(self.bridge)
        whole = (req for req in batch.reqs if req is not batch.chunked_req)
        self.bridge.flush([self._follow(self.bridge, req, len(req.output_ids)).id for req in whole])

    def note_request_finished(self, *, rid: str, **_: Any) -> None:
        if self.bridge is None or rid not in self._running:
            return
        self._close(self.bridge, rid)
        if not self._running:  # No step is coming to take it along.
            self.bridge.flush()

    def close_ended_requests(self) -> None:
        """Called while the scheduler is idle."""
        if self.bridge is not None and self._sweep(self.bridge):
            self.bridge.flush()

    def _update_ngram_corpus(self, batch: Any) -> None:
        """The daemon learns from the appends."""

    def _prepare_draft_tokens(self, batch: Any) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Exactly N nodes for each request, of which node 0 is its last token; and N x N masks, in
        which (i, j) is 1 if j is i or an ancestor of it."""
        rows, nodes = len(batch.reqs), self.draft_token_num
        tree = np.zeros((2, rows, nodes), np.int64)
        tokens, parents = tree
        # Spare nodes hang in a chain from the last real one. As siblings, equal tokens would be
        # counted twice when sampling.
        parents[:] = np.arange(-1, nodes - 1)
        if self.bridge is not None:
            self.bridge.drafter.expect_step()  # The next line may wait for the GPU.
        outputs = self._outputs(batch)
        tokens[:, 0] = [
            (late or req.output_ids or req.origin_input_ids_unpadded)[-1] for req, late in outputs
        ]
        if self.bridge is not None:
            drafts = self._step(self.bridge, outputs)
            drafted = np.arange(nodes - 1) < drafts.counts[:, None]
            tokens[:, 1:][drafted] = drafts.tokens
            parents[:, 1:][drafted] = drafts.parents + 1
        if (group := get_parallel().tp_group).world_size > 1:
            torch.distributed.broadcast(torch.from_numpy(tree), group.first_rank, group.cpu_group)
        masks = np.tile(np.eye(nodes, dtype=np.int64), (rows, 1, 1))
        for node in range(1, nodes):
            masks[:, node] |= masks[np.arange(rows), parents[:, node]]
        return tokens.ravel(), masks.ravel()

    def _outputs(self, batch: Any) -> list[tuple[Any, list[int]]]:
        """Each request, and the tokens of its last step that overlap has yet to give it."""
        late = [req.inflight_steps > 1 for req in batch.reqs]
        if not any(late):
            return [(req, []) for req in batch.reqs]
        accepted = batch.spec_info.accept_tokens.view(len(late), -1).tolist()
        counts = batch.spec_info.accept_lens.tolist()
        return [
            (req, row[: count * pending])
            for req, row, count, pending in zip(batch.reqs, accepted, counts, late, strict=True)
        ]

    def _step(self, bridge: Bridge, outputs: list[tuple[Any, list[int]]]) -> Drafts:
        now = time.monotonic()
        counts, tokens, left = [], [], []
        sent_before, sent = {}, {}
        for req, late in outputs:
            running = self._follow(bridge, req, len(req.output_ids) + len(late))
            limit = req.sampling_params.max_new_tokens
            limit = 1 << 30 if limit is None else min(limit, 1 << 30)
            late = late[: max(0, limit - len(req.output_ids))]  # SGLang has yet to cut these.
            length = len(req.output_ids) + len(late)
            added = [
                *req.output_ids[running.sent :],
                *late[max(0, running.sent - len(req.output_ids)) :],
            ]
            sent_before[running.id], sent[running.id] = running.sent, length
            running.sent, running.seen = length, now
            counts.append(len(added))
            tokens += added
            left.append(max(0, limit - length))
        self._sweep(bridge, spared=now)
        if self._forecasts:
            self._forecasts.send(sent_before)
        drafts = bridge.step(list(sent), counts, tokens, tokens_left=left)
        if self._forecasts:
            self._forecasts.expect(sent, drafts)
        return drafts

    def _sweep(self, bridge: Bridge, spared: float | None = None) -> bool:
        """Closes the requests whose end no hook told of, such as those that end at their prefill.
        Those that were seen at the time `spared` are in this step. Returns whether it found any."""
        now = time.monotonic()
        if now < self._next_sweep:
            return False
        self._next_sweep = now + 1
        ended = [
            rid
            for rid, running in self._running.items()
            if running.seen != spared
            and (running.req.finished() or running.seen < now - _ABSENT_SECONDS)
        ]
        for rid in ended:
            self._close(bridge, rid)
        return bool(ended)

    def _close(self, bridge: Bridge, rid: str) -> None:
        running = self._running.pop(rid)
        output = running.req.output_ids_through_stop
        bridge.truncate(running.id, running.prompt_length + len(output))
        bridge.close(running.id, output[running.sent :])

    def _follow(self, bridge: Bridge, req: Any, length: int) -> _Running:
        """Opens it if need be. Its output has that length, since a retraction takes tokens back."""
        if req.rid in self._running and self._running[req.rid].req is not req:
            self._close(bridge, req.rid)
        if req.rid not in self._running:
            self._running[req.rid] = self._open(bridge, req)
        running = self._running[req.rid]
        if running.sent > length:
            running.sent = len(req.output_ids)
            bridge.truncate(running.id, running.prompt_length + running.sent)
        running.seen = time.monotonic()
        return running

    def _open(self, bridge: Bridge, req: Any) -> _Running:
        id, prompt, output = bridge.new_id(), req.origin_input_ids_unpadded, req.output_ids
        model = self.model_runner.model_config
        # An image's tokens are padded with its hash.
        padded = [] if req.origin_input_ids == prompt else req.origin_input_ids
        media = np.asarray(padded, np.int64).tobytes() if req.input_embeds is None else None
        bridge.open(
            id,
            np.concatenate([np.asarray(part, np.int64) for part in (prompt, output)]),
            req.sampling_params.custom_params,
            output_length=len(output),
            name=str(req.rid),
            bounds=Bounds(model.context_len, self._publish(req), media),
            stop_tokens=_stop_tokens(req, model.vocab_size),
            grammar=self._grammars and self._grammars.of(req),
        )
        return _Running(id, req, len(prompt), len(output), time.monotonic())

    def _publish(self, req: Any) -> str:
        """The most that is safe."""
        asked = req.sampling_params
        # A lone token is a probe's, such as a health check's.
        if Feature.PUBLISHING not in self._features or _is_salted(req) or asked.max_new_tokens == 1:
            return "never"
        # With overlap, a step's tokens are sent before SGLang has looked for these in them.
        return "close" if asked.stop_strs or asked.stop_regex_strs else "running"


def _is_salted(req: Any) -> bool:
    """Its user wants no other request to gain from its text. SGLang adds to a user's key."""
    key = _ELASTIC_KEY.sub("", req.extra_key or "")
    return bool(req._plain_cache_salt()) or key not in ("", req.lora_id)


def _stop_tokens(req: Any, vocab_size: int) -> list[int]:
    """The daemon publishes nothing after one."""
    asked, tokenizer = req.sampling_params, req.tokenizer
    if asked.ignore_eos:
        return []
    ends = {*(asked.stop_token_ids or ()), *(req.eos_token_ids or ())}
    if tokenizer is not None:
        ends |= {tokenizer.eos_token_id, *(tokenizer.additional_stop_token_ids or ())}
    return [end for end in ends if end is not None and 0 <= end < vocab_size]

"""Tries a tree on the engine's own model, before any CUDA graph holds the kernels for trees.

The tree has two branches, whose nodes take turns. No node but the first thus follows its parent,
which spoils anything that mixes tokens outside attention. The second branch is accepted, and one
more step reads what was moved. Each branch also runs as a chain, with vLLM's own attention.

A chain also runs with the kernels for trees, and each layer's result is held to vLLM's own for the
same inputs. It is then changed in its last bit. That shows how far rounding alone moves the logits,
which is much further with experts or quantized weights, and sets the limit for the tree.
"""

import contextlib
import random
from collections.abc import Callable, Sequence
from typing import Any

import torch
from vllm.distributed.parallel_state import get_tp_group
from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.output import NewRequestData, SchedulerOutput
from vllm.v1.worker.gpu.warmup import _WarmupBlockIds

from draftd.engines.common.boundary import cause_of, wrapped
from draftd.engines.vllm.trees.steps import Trees

_NAME = "_warmup_proof_"
_PROMPT, _DEPTH = 13, 8  # The tree then crosses a block of 16 tokens.
_COMMON_TOKENS = 8192
# Relative errors that rounding stays within, by the bytes of a number.
_ROUNDING = {1: 0.25, 2: 0.03, 4: 0.005}
_NOISE_FACTOR, _MOST_NOISE = 3, 0.1


def why_trees_are_wrong(runner: Any, trees: Trees) -> str | None:
    """All ranks call it, and get the same answer. The cache must be free."""
    try:
        with torch.inference_mode(), runner.eplb.suppress():
            cause = _Proof(runner, trees).fault()
    except Exception as error:
        cause = cause_of(error)
    group = get_tp_group()
    causes: list[str | None] = [None] * group.world_size
    torch.distributed.all_gather_object(causes, cause, group.cpu_group)
    return next(filter(None, causes), None)


class _Proof:
    def __init__(self, runner: Any, trees: Trees) -> None:
        self._runner, self._trees = runner, trees
        self._depth = depth = min(_DEPTH, runner.num_speculative_steps // 2)
        known = range(min(runner.vocab_size, _COMMON_TOKENS))
        tokens = random.Random(0).sample(known, _PROMPT + 2 + 4 * depth)
        self._text, tokens = tokens[: _PROMPT + 1], tokens[_PROMPT + 1 :]
        self._nodes, self._later = tokens[: 2 * depth], tokens[2 * depth :]
        self._layer_errors: list[torch.Tensor] = []  # Over what rounding allows.

    def fault(self) -> str | None:
        if self._depth == 0:
            return "a draft of one token has no branches"
        blocks = self._take_blocks()
        depth, first, second = self._depth, self._nodes[::2], self._nodes[1::2]
        chain, parents = range(-1, 2 * depth - 1), [-1, *range(-1, 2 * depth - 2)]
        try:
            # Every draft has the same tokens, so that matrices and experts get the same rows.
            first_alone, _ = self._run(blocks, first + second, None, range(depth))
            second_alone, later_alone = self._run(blocks, second + first, None, range(depth))
            with contextlib.ExitStack() as stack:
                for layer in self._trees.attention.layers:
                    stack.enter_context(wrapped(layer.impl, "forward", self._compare_layer))
                as_chain = self._run(blocks, second + first, chain, range(depth))
            tree, later = self._run(blocks, self._nodes, parents, range(1, 2 * depth, 2))
        finally:  # A faulty kernel may have left NaN, which vLLM's kernels do not always mask.
            for cache in self._runner.kv_caches:
                cache[: 1 + max(map(max, blocks))].zero_()
        if not (worst := float(torch.stack(self._layer_errors).max())) <= 1:
            return f"their attention differed from vLLM's in a test, by {worst:.1f} times its limit"
        alone = torch.cat([second_alone, later_alone])
        # Most of a real model's logits is the same in every row: how common each token is.
        spread = float((alone - alone.mean(0)).std(1).median().clamp(min=1e-30))
        noise = _distance(torch.cat(as_chain), alone) / spread
        limit = _ROUNDING[self._runner.dtype.itemsize] + _NOISE_FACTOR * min(noise, _MOST_NOISE)
        for what, actual, expected in (
            ("a tree's nodes", tree[1::2], first_alone[1 : depth + 1]),
            ("a tree's nodes", tree[2::2], second_alone[1 : depth + 1]),
            ("the tokens after a side branch", later, later_alone),
        ):
            if not (error := _distance(actual, expected) / spread) <= limit:
                return f"{what} got other logits than their paths in a test, by {error:.0%}"
        return None

    def _take_blocks(self) -> tuple[list[int], ...]:
        runner, length = self._runner, len(self._text) + 3 * self._depth + 1
        counts = [-(-length // each.block_size) for each in runner.kv_cache_config.kv_cache_groups]
        pools = _WarmupBlockIds(runner)
        if length > runner.max_model_len or pools.num_reqs_fitting(counts) < 1:
            raise ValueError(f"there is no room for the {length} tokens of their test")
        pools.ensure(1, counts)
        return tuple(pools.alloc(counts))

    def _run(
        self,
        blocks: tuple[list[int], ...],
        draft: list[int],
        parents: Sequence[int] | None,
        path: Sequence[int],
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """A request that accepts that path. Returns the logits of the draft's step and of the next.
        Without `parents`, the draft is a chain that vLLM's own attention takes."""
        prompt, (root, *later) = self._text[:-1], self._later
        request = NewRequestData(
            req_id=_NAME,
            prompt_token_ids=prompt,
            mm_features=[],
            sampling_params=SamplingParams(temperature=0, max_tokens=4 * _DEPTH),
            pooling_params=None,
            block_ids=blocks,
            num_computed_tokens=0,
            lora_request=None,
            prefill_token_ids=prompt,
        )
        forced = [root] * (len(draft) + 1)
        for parent, node in zip([-1, *path], path, strict=False):
            forced[parent + 1] = draft[node]
        prefill = _step(len(prompt))
        prefill.scheduled_new_reqs = [request]
        try:
            self._logits(prefill, self._text[-1:])
            logits = self._logits(self._with_draft(len(prompt), draft, parents), forced)
            after = self._with_draft(len(self._text) + len(path), later, None)
            return logits, self._logits(after, [root] * len(self._later))
        finally:
            end = SchedulerOutput.make_empty()
            end.finished_req_ids = {_NAME}
            self._runner.execute_model(end)

    def _with_draft(self, computed: int, draft: list[int], parents: Sequence[int] | None) -> Any:
        states, batch = self._runner.req_states, self._trees.batch
        slot = states.req_id_to_index[_NAME]
        states.draft_tokens[slot, : len(draft)] = torch.tensor(draft)
        batch.allow(slot, parents is not None)
        if parents is not None:
            batch.parents[slot, : len(draft)] = torch.tensor(parents)
        step = _step(len(draft) + 1)
        step.scheduled_spec_decode_tokens = {_NAME: draft}
        cached = step.scheduled_cached_reqs
        cached.req_ids, cached.num_computed_tokens = [_NAME], [computed]
        cached.new_block_ids = [None]
        return step

    def _logits(self, step: Any, forced: list[int]) -> torch.Tensor:
        """Runs a step whose rows sample those tokens."""
        kept = []

        def force(compute: Callable[..., torch.Tensor], *args: Any, **kwargs: Any) -> torch.Tensor:
            logits = compute(*args, **kwargs)
            kept.append(logits[:, : self._runner.vocab_size].to("cpu", torch.float32, copy=True))
            logits.zero_()[range(len(forced)), forced] = 1
            return logits

        self._runner.execute_model(step)
        with wrapped(self._runner.model_state, "compute_sample_logits", force):
            self._runner.sample_tokens(None)
        return kept[0].where(kept[0] != -torch.inf, 0)

    def _compare_layer(
        self, forward: Callable[..., Any], *args: Any, output: torch.Tensor, **options: Any
    ) -> Any:
        """Takes the place of a layer's attention, and also changes its result in the last bit."""
        attention, (*_, cache, metadata) = self._trees.attention, args
        if requests := attention.requests:
            attention.requests, usual = 0, torch.empty_like(output)
            forward(*args, output=usual, **options)
            attention.requests = requests
        forward(*args, output=output, **options)
        if requests:
            rows = metadata.num_actual_tokens
            actual, expected = output[:rows].float(), usual[:rows].float()
            size = expected.norm().clamp(min=1e-30)
            self._layer_errors.append((actual - expected).norm() / size / _ROUNDING[cache.itemsize])
            output *= 1 + torch.finfo(output.dtype).eps
        return output


def _step(tokens: int) -> Any:
    step = SchedulerOutput.make_empty()
    step.num_scheduled_tokens, step.total_num_scheduled_tokens = {_NAME: tokens}, tokens
    return step


def _distance(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """It is the rows' median, since rounding can send one to another expert."""
    return float((actual - expected).std(1).median())

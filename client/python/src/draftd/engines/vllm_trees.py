"""Makes vLLM's model runner verify trees. Its scheduler sees an accepted chain, as usual."""

import copy
import functools
from typing import Any

import numpy as np
import torch
from vllm.config import get_layers_from_vllm_config
from vllm.model_executor.layers.attention import Attention
from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler

from draftd._log import logger
from draftd.engines.tree_attention import MOST_ROWS, TreeAttention
from draftd.engines.tree_batch import TreeBatch
from draftd.engines.versions import require_hooks
from draftd.engines.vllm_trace_replay import replay_traces
from draftd.engines.vllm_tree_safety import why_chain_for_request, why_chains_for_engine

_GPU = "vllm.v1.worker.gpu"
_HOOKS = {
    f"{_GPU}.model_runner:GPUModelRunner.prepare_attn": "input_batch",
    f"{_GPU}.model_runner:GPUModelRunner.prepare_dummy_attn": "input_batch",
    f"{_GPU}.spec_decode.rejection_sampler:RejectionSampler._verify": "logits pos cu_num_logits",
    f"{_GPU}.sample.sampler:Sampler.sample": "logits pos input_ids return_logprobs",
}


class VllmTrees:
    """Every rank has one. It takes over parts of the runner, once the model is loaded."""

    @classmethod
    def install(cls, runner: Any) -> "VllmTrees | None":
        """Returns None, and logs why, if this engine must keep to chains."""
        require_hooks("vllm", _HOOKS)
        layers = list(get_layers_from_vllm_config(runner.vllm_config, Attention).values())
        if cause := why_chains_for_engine(runner, layers):
            logger.warning("draftd: chains in place of trees, because of %s", cause)
            return None
        return cls(runner, layers)

    def __init__(self, runner: Any, layers: list[Any]) -> None:
        self._states, self._layers = runner.req_states, layers
        self.batch = TreeBatch(runner.max_num_reqs, runner.num_speculative_steps, runner.device)
        self._attention = TreeAttention(self.batch)
        self._long_requests: tuple[Any, Any] = None, None  # For a step's metadata.
        self._allowed = np.zeros(runner.max_num_reqs, bool)  # The host's copy of the batch's.
        self._causes_told: set[str] = set()
        self.serving = False
        # Where the step's tokens are in the cache, or None if the step can have no tree.
        self.places: torch.Tensor | None = None

        runner.prepare_attn = functools.partial(self._prepare, runner.prepare_attn)
        runner.prepare_dummy_attn = functools.partial(
            self._prepare_dummy, runner.prepare_dummy_attn
        )
        runner.rejection_sampler = _TreeSampler(runner, self)
        for layer in layers:
            layer.impl.forward = functools.partial(self._attend, layer.impl.forward)

    def start_warm_up(self) -> None:
        """From now on requests get chains, but their steps launch every kernel that a tree needs.
        One that was compiled later would stall the engine."""
        self.serving = False
        self.batch.use_caches([layer.kv_cache for layer in self._layers])

    def start_serving(self) -> None:
        """Call it once the cache has its final size."""
        self.serving = True
        self.batch.use_caches([layer.kv_cache for layer in self._layers])
        logger.info("draftd: drafts are verified as trees")

    def open(self, slot: int, sampling: Any) -> bool:
        """Returns whether the request may have trees."""
        cause = why_chain_for_request(sampling) if self.serving and sampling else ""
        if cause and cause not in self._causes_told:
            self._causes_told.add(cause)
            logger.warning("draftd: chains in place of trees for %s", cause)
        self._allowed[slot] = cause is None
        self.batch.allowed[slot].fill_(cause is None)
        return cause is None

    def _prepare(self, prepare: Any, step: Any) -> Any:
        block_tables, places = prepare(step)  # It goes by the positions of a chain.
        may_branch = self._allowed[step.idx_mapping_np].any()
        if step.num_draft_tokens > 0 and (may_branch or not self.serving):
            self.places = places[0]
            self.batch.lay_out(
                step.idx_mapping,
                step.cu_num_logits,
                step.query_start_loc,
                self._states.prefill_len.gpu,
                step.positions,
            )
        else:
            self._clear()
        return block_tables, places

    def _prepare_dummy(self, prepare: Any, *args: Any, **kwargs: Any) -> Any:
        self._clear()
        return prepare(*args, **kwargs)

    def _clear(self) -> None:
        if self.places is not None:
            self.places = None
            self.batch.clear()

    def _attend(
        self,
        forward: Any,
        layer: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        cache: torch.Tensor,
        metadata: Any,
        output: torch.Tensor,
        **options: Any,
    ) -> Any:
        # A graph must hold the kernels for trees, whatever is in the step that it is captured on.
        capturing = query.is_cuda and torch.cuda.is_current_stream_capturing()
        may_skip = self.places is None and self.serving and not capturing
        if may_skip or metadata is None or metadata.max_query_len == 1:
            return forward(layer, query, key, value, cache, metadata, output, **options)
        if metadata.max_query_len > MOST_ROWS:
            forward(layer, query, key, value, cache, self._only_long(metadata), output, **options)
        self._attention(
            query,
            output,
            cache,
            metadata.block_table,
            metadata.query_start_loc,
            metadata.seq_lens,
            layer.impl.scale,
        )
        return output

    def _only_long(self, metadata: Any) -> Any:
        """The requests that TreeAttention takes have no keys in it, so they cost vLLM's nothing."""
        if self._long_requests[0] is not metadata:  # A step's layers share it.
            long = copy.copy(metadata)
            long.seq_lens = metadata.seq_lens * (metadata.query_start_loc.diff() > MOST_ROWS)
            self._long_requests = metadata, long
        return self._long_requests[1]


class _TreeSampler(RejectionSampler):  # type: ignore[misc]
    """In a step with trees it samples at every node and walks them. A chain is one too."""

    def __init__(self, runner: Any, trees: VllmTrees) -> None:
        super().__init__(runner.sampler, runner.speculative_config, runner.device)
        self._trees, self._states = trees, runner.req_states

    def __call__(self, logits: torch.Tensor, step: Any, *args: Any) -> Any:
        result = super().__call__(logits, step, *args)
        if (places := self._trees.places) is not None:
            self._trees.batch.move_paths(
                step.idx_mapping, step.query_start_loc, places, result.num_sampled
            )
        return result

    def _verify(self, logits: torch.Tensor, *args: Any) -> Any:
        if self._trees.places is None:
            return super()._verify(logits, *args)
        if not self._trees.serving:  # Steps with no tree need their kernels compiled too.
            super()._verify(logits, *args)
        _, inputs, positions, starts, slots, slots_on_host, slot_of_row, *more = args
        samples, processed = self.sampler.sample(
            logits,
            slot_of_row,
            slots,
            slots_on_host,
            positions,
            inputs,
            *more,
            return_logprobs=True,
        )
        if (replay := self.sampler.trace_replay_state) is not None:
            replay_traces(replay, samples, slot_of_row, positions)
        prefill_lengths, drafts = self._states.prefill_len.gpu, self._states.draft_tokens
        return processed, *self._trees.batch.walk(
            samples, positions, slots, starts, prefill_lengths, drafts
        )

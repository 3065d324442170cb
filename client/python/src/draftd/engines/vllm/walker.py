"""Decides which of a draft's tokens are accepted, in place of vLLM's rejection sampler.

vLLM's own sampler draws a token at every node, and the walk follows those. Its noise depends only
on the seed, the position and the token, so a seed gives the text that it gives without drafts.
Rejection sampling has the same distribution and accepts as many tokens, but draws other noise.
"""

from typing import TYPE_CHECKING, Any

import torch
from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler

from draftd.engines.gpu.tree_batch import TreeBatch, replay_traces

if TYPE_CHECKING:
    from draftd.engines.vllm.trees.steps import Trees


class Walker(RejectionSampler):  # type: ignore[misc]
    """Without `trees`, every draft is a chain."""

    def __init__(self, runner: Any, trees: "Trees | None") -> None:
        if type(usual := runner.rejection_sampler) is not RejectionSampler:
            raise TypeError(f"the model has a sampler of its own, {type(usual).__name__}")
        super().__init__(runner.sampler, runner.speculative_config, runner.device)
        self._batch: TreeBatch = runner.speculator.drafts.trees
        self._trees, self._states = trees, runner.req_states

    def __call__(self, logits: torch.Tensor, step: Any, *args: Any, **kwargs: Any) -> Any:
        result = super().__call__(logits, step, *args, **kwargs)
        if self._trees:
            self._trees.keep_paths(step, result.num_sampled)
        return result

    def _verify(
        self,
        logits: torch.Tensor,
        draft_logits: Any,
        draft_sampled: torch.Tensor,
        pos: torch.Tensor,
        cu_num_logits: torch.Tensor,
        idx_mapping: torch.Tensor,
        idx_mapping_np: Any,
        expanded_idx_mapping: torch.Tensor,
        expanded_local_pos: torch.Tensor,
        seq_lens_upper_bound_np: Any,
        *_: Any,
        **__: Any,
    ) -> Any:
        sampler, states = self.sampler, self._states
        has_trees = self._trees is not None and self._trees.places is not None
        samples, processed = sampler.sample(
            logits,
            expanded_idx_mapping,
            idx_mapping,
            idx_mapping_np,
            pos,
            draft_sampled,
            expanded_local_pos,
            seq_lens_upper_bound_np,
            return_logprobs=True,
        )
        if (replay := sampler.trace_replay_state) is not None:
            traces = states.prompt_len.gpu, replay.trace_len.gpu, replay.trace_token_ids.gpu
            replay_traces(samples, expanded_idx_mapping, pos, *traces)
        tables = states.prefill_len.gpu, states.draft_tokens
        tokens, counts = self._batch.walk(
            samples, pos, idx_mapping, cu_num_logits, *tables, has_trees
        )
        # vLLM takes the log-probabilities of the accepted tokens from a request's first rows.
        if has_trees and sampler.get_logprobs_dims(idx_mapping_np) is not None:
            source = processed if sampler.logprobs_mode.startswith("processed") else logits
            self._batch.move_rows(source, idx_mapping, cu_num_logits, counts)
        return processed, tokens, counts

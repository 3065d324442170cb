"""Makes the steps of vLLM's model runner verify trees. Its scheduler sees an accepted chain."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from vllm.v1.worker.gpu.sample.bad_words import BadWordsState

from draftd.engines.common.boundary import Feature, wrap
from draftd.engines.gpu.cache_mover import CacheMover
from draftd.engines.gpu.penalties import BadWords, Paths, Penalties, ban_words, penalize
from draftd.engines.gpu.tree_batch import TreeBatch
from draftd.engines.vllm.trees.attention import LayerAttention


class Trees:
    """Every rank has one. It changes only the steps that it has laid out."""

    def __init__(self, runner: Any, layers: Sequence[Any]) -> None:
        self._drafts, self._states = runner.speculator.drafts, runner.req_states
        self.batch: TreeBatch = self._drafts.trees
        self.attention = LayerAttention(self.batch, layers)
        self._images_see_ahead: bool = runner.model_config.is_mm_prefix_lm
        self._move = CacheMover(self.batch, ())
        # Where the step's tokens are in each group's caches, or None if it can have no tree.
        self.places: torch.Tensor | None = None
        self._penalties = runner.sampler.penalties_state
        processors = runner.sampler.logits_processors
        (self._bad_words,) = (each for each in processors if isinstance(each, BadWordsState))
        wrap(self._penalties, "apply", self._penalize)
        wrap(self._bad_words, "apply", self._ban_words)
        self._head_reads_states = (
            runner.speculative_config.speculator_config.uses_target_hidden_states
        )
        if self._drafts.head_choices[-1] > 0:
            wrap(runner.speculator, "propose", self._show_chains)
        if Feature.GRAMMAR_TREES in self._drafts.features:
            wrap(runner.draft_tokens_handler, "set_draft_tokens", self._tag_drafts)
            drafts = self._states.draft_tokens
            self.batch.tagged(drafts, drafts.new_zeros(1))  # vLLM's warm-up would not compile it.

    def use_caches(self, groups: Sequence[Any]) -> None:
        """Call it when the layers have new ones. Raises ValueError for an unknown layout."""
        group_of = {name: index for index, each in enumerate(groups) for name in each.layer_names}
        layers = self.attention.layers
        owners = [layer for layer in layers if layer.kv_sharing_target_layer_name is None]
        for layer in owners:
            shape, strides = tuple(layer.kv_cache.shape), layer.kv_cache.stride()
            if shape[1::2] != (layer.num_kv_heads, 2 * layer.head_size) or strides[3:] != (1,):
                raise ValueError(f"the kernels do not know caches such as {shape} by {strides}")
        caches = ((layer.kv_cache, group_of[layer.layer_name]) for layer in owners)
        self._move = CacheMover(self.batch, caches)

    def lay_out(self, step: Any, places: torch.Tensor) -> None:
        """`places` were worked out from the positions of a chain."""
        if step.num_draft_tokens == 0 or not self.batch.allowed_on_host[step.idx_mapping_np].any():
            self.clear()
            return
        self.places, self.attention.requests = places, step.num_reqs_after_padding
        if self._images_see_ahead and step.has_prefill:
            # A chunk may hold an image, so vLLM's kernels get all but the drafts, which come first.
            self.attention.requests = int(np.count_nonzero(step.num_draft_tokens_per_req))
        self.batch.lay_out(
            step.idx_mapping,
            step.cu_num_logits,
            step.query_start_loc,
            self._states.prefill_len.gpu,
            step.positions,
        )

    def clear(self) -> None:
        if self.places is not None:
            self.places, self.attention.requests = None, 0
            self.batch.clear()

    def keep_paths(self, step: Any, counts: torch.Tensor) -> None:
        """After the walk, which has given the `counts`."""
        if self.places is not None:
            self._move(step.idx_mapping, step.query_start_loc, self.places, counts)

    def _show_chains(self, propose: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A head goes on from the step's rows, and takes the first ones for those accepted."""
        if self.places is not None:
            step, _, _, last_states, inner_states, counts = args[:6]
            walk = step.idx_mapping, step.query_start_loc, counts
            self.batch.straighten(step.input_ids, step.positions, *walk)
            tables = (inner_states or [last_states]) if self._head_reads_states else []
            for table in {each.data_ptr(): each for each in tables}.values():
                self.batch.move_rows(table.view(len(table), -1), *walk)
        return propose(*args, **kwargs)

    def _penalize(self, usual: Callable[..., Any], logits: torch.Tensor, rows: Any) -> Any:
        state = self._penalties
        if self.places is None or not state.use_penalty[rows.idx_mapping_np].any():
            return usual(logits, rows)
        sizes = state.repetition_penalty, state.frequency_penalty, state.presence_penalty
        tables = *(size.gpu for size in sizes), state.prompt_bin_mask, state.output_bin_counts
        penalize(logits, self._paths(rows), Penalties(*tables))
        return logits

    def _ban_words(self, usual: Callable[..., Any], logits: torch.Tensor, rows: Any) -> Any:
        state, states = self._bad_words, self._states
        most = int(state.num_bad_words.np[rows.idx_mapping_np].max())
        if self.places is None or most == 0:
            return usual(logits, rows)
        words = state.bad_word_token_ids, state.bad_word_offsets, state.num_bad_words
        tables = *words, states.all_token_ids, states.prompt_len, states.total_len
        ban_words(logits, self._paths(rows), BadWords(*(table.gpu for table in tables)), most)
        return logits

    def _paths(self, rows: Any) -> Paths:
        # In `rows`, vLLM has blanked any node that a chain would put within the prefill.
        drafts = self._states.draft_tokens, self.batch.parents
        return Paths(rows.expanded_idx_mapping, rows.expanded_local_pos, *drafts)

    def _tag_drafts(self, keep: Callable[..., None], step: Any, drafts: torch.Tensor) -> None:
        """vLLM keeps these for its scheduler, which makes a grammar's masks from them."""
        if step.has_structured_output_reqs and self._drafts.with_grammar_trees:
            tagged = self.batch.tagged(self._states.draft_tokens, step.idx_mapping)
            drafts = tagged[:, : drafts.shape[1]]
        keep(step, drafts)

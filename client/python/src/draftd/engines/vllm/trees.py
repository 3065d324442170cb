"""Makes vLLM's model runner verify trees. Its scheduler sees an accepted chain, as usual."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler

from draftd.engines.common.boundary import wrap
from draftd.engines.gpu.tree_attention import MOST_ROWS, TreeAttention
from draftd.engines.gpu.tree_batch import TreeBatch, check_caches, replay_traces


class Trees:
    """Every rank has one. It takes over the attention of `layers`, in steps that it has laid out.

    Until it is `serving`, requests get chains, but their steps launch every kernel that a tree
    needs. One that was compiled later would stall the engine.
    """

    def __init__(self, batch: TreeBatch, layers: Sequence[Any], prefill_lengths: Any) -> None:
        self.batch, self._layers, self._prefill_lengths = batch, layers, prefill_lengths
        self._attention = TreeAttention(batch)
        # What the layers of a step have in common: vLLM's metadata, the same for only the long
        # requests, and our attention for each kind of layer. A graph needs memory of its own.
        self._metadata: Any = None
        self._capturing = False
        self._long: Any = None
        self._bound: dict[tuple[Any, ...], Callable[..., None]] = {}
        self.serving, self.works = False, True
        # Where the step's tokens are in the cache, or None if the step can have no tree.
        self.places: torch.Tensor | None = None
        for layer in layers:
            wrap(layer.impl, "forward", self._attend)

    def check_caches(self) -> None:
        """Call it when the layers get new ones. If it raises, they go back to vLLM's attention."""
        self.works, first = False, self._layers[0]
        check_caches(
            [layer.kv_cache for layer in self._layers], first.num_kv_heads, first.head_size
        )
        self.works = True

    def start(self, serving: bool) -> None:
        """Call it before the warm-up, and again once the cache has its final size."""
        self.serving = serving
        self.batch.use_caches([layer.kv_cache for layer in self._layers])

    def lay_out(self, step: Any, places: torch.Tensor) -> None:
        """`places` were worked out from the positions of a chain."""
        may_branch = self.batch.allowed_on_host[step.idx_mapping_np].any() or not self.serving
        if step.num_draft_tokens == 0 or not may_branch:
            self.clear()
            return
        self.places = places
        self.batch.lay_out(
            step.idx_mapping,
            step.cu_num_logits,
            step.query_start_loc,
            self._prefill_lengths.gpu,
            step.positions,
        )

    def clear(self) -> None:
        if self.places is not None:
            self.places = None
            self.batch.clear()

    def _attend(
        self,
        forward: Callable[..., Any],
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
        if may_skip or not self.works or metadata is None or metadata.max_query_len == 1:
            return forward(layer, query, key, value, cache, metadata, output, **options)
        if self._metadata is not metadata or self._capturing != capturing:
            self._metadata, self._capturing = metadata, capturing
            self._long, self._bound = self._only_long(metadata), {}
        if self._long is not None:
            forward(layer, query, key, value, cache, self._long, output, **options)
        kind = query.stride(), output.stride(), query.shape, layer.impl.scale
        if (attend := self._bound.get(kind)) is None:
            tables = metadata.block_table, metadata.query_start_loc, metadata.seq_lens
            attend = self._bound[kind] = self._attention.bind(
                query, output, cache, *tables, kind[-1]
            )
        attend(query, output, cache)
        return output

    def _only_long(self, metadata: Any) -> Any:
        """The requests that TreeAttention takes have no keys in it, so they cost vLLM's nothing.
        None if it takes them all."""
        if metadata.max_query_len <= MOST_ROWS:
            return None
        long = copy.copy(metadata)
        long.seq_lens = metadata.seq_lens * (metadata.query_start_loc.diff() > MOST_ROWS)
        return long


class TreeSampler(RejectionSampler):  # type: ignore[misc]
    """In a step with trees it samples at every node and walks them. A chain is one too."""

    def __init__(self, sampler: Any, spec: Any, device: torch.device, trees: Trees) -> None:
        super().__init__(sampler, spec, device)
        self._trees, self._states = trees, sampler.req_states

    def __call__(self, logits: torch.Tensor, step: Any, *args: Any, **kwargs: Any) -> Any:
        result = super().__call__(logits, step, *args, **kwargs)
        if (places := self._trees.places) is not None:
            self._trees.batch.move_paths(
                step.idx_mapping, step.query_start_loc, places, result.num_sampled
            )
        return result

    def _verify(self, *args: Any, **kwargs: Any) -> Any:
        if self._trees.places is None:
            return super()._verify(*args, **kwargs)
        if not self._trees.serving:  # Steps with no tree need their kernels compiled too.
            super()._verify(*args, **kwargs)
        return self._walk(*args, **kwargs)

    def _walk(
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
        """It takes the arguments of `_verify`, under vLLM's names."""
        samples, processed = self.sampler.sample(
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
        states = self._states
        if (replay := self.sampler.trace_replay_state) is not None:
            traces = states.prompt_len.gpu, replay.trace_len.gpu, replay.trace_token_ids.gpu
            replay_traces(samples, expanded_idx_mapping, pos, *traces)
        return processed, *self._trees.batch.walk(
            samples, pos, idx_mapping, cu_num_logits, states.prefill_len.gpu, states.draft_tokens
        )

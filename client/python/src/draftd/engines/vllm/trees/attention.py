"""Puts the attention for trees into vLLM's layers."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from draftd.engines.common.boundary import wrap
from draftd.engines.gpu.tree_attention import MOST_ROWS, Layer, Scoring, TreeAttention
from draftd.engines.gpu.tree_batch import TreeBatch


class LayerAttention:
    """While it `is_on`, it takes the short ones among a step's first `requests`, and among all in a
    CUDA graph. The layer's own back end takes the rest."""

    def __init__(self, batch: TreeBatch, layers: Sequence[Any]) -> None:
        self.is_on, self.requests = False, 0
        self.layers, self._batch, self._attention = layers, batch, TreeAttention(batch)
        self._steps: dict[int, _Step] = {}  # By their metadata's id, which they keep alive.
        self._first_name: str = layers[0].layer_name
        for layer in layers:
            own = layer.impl.get_impl_variants()[0]
            scoring = Scoring(own.scale, layer.sliding_window or 0, own.logits_soft_cap)
            wrap(layer.impl, "forward", functools.partial(self._attend, own, scoring))

    def _attend(
        self,
        own: Any,
        scoring: Scoring,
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
        takes_some = self.is_on and (self.requests or capturing)
        if not takes_some or metadata is None or metadata.max_query_len == 1:
            return forward(layer, query, key, value, cache, metadata, output, **options)
        if layer.layer_name == self._first_name:  # A forward pass begins.
            self._attention, self._steps = TreeAttention(self._batch), {}
        if (step := self._steps.get(id(metadata))) is None:
            step = self._steps[id(metadata)] = _Step(metadata, None if capturing else self.requests)
        if step.rest is not None:
            forward(layer, query, key, value, cache, step.rest, output, **options)
        scales = (layer._q_scale, layer._k_scale, layer._v_scale) if cache.itemsize == 1 else ()
        tensors = Layer(query, output, cache, own.sinks, scales)
        kind = scoring, tensors.layout()
        if (attend := step.bound.get(kind)) is None:
            attend = step.bound[kind] = self._attention.bind(tensors, scoring, *step.tables)
        attend(tensors)
        return output


class _Step:
    """What the layers of one group have in common, in one forward pass."""

    def __init__(self, metadata: Any, requests: int | None) -> None:
        self._metadata = metadata
        self.bound: dict[object, Callable[[Layer], None]] = {}
        starts, lengths = metadata.query_start_loc, metadata.seq_lens
        leaves_some = requests is not None and requests < len(lengths)
        taken_starts = starts[: requests + 1] if requests and leaves_some else starts
        self.tables = metadata.block_table, taken_starts, lengths
        # For the layer's own back end. The requests that are taken have no history in it. They
        # keep a key for each row, since with none FlashAttention 2 writes outside its memory.
        self.rest: Any = None
        if leaves_some or metadata.max_query_len > MOST_ROWS:
            rows = starts.diff()
            is_left = rows > MOST_ROWS
            if leaves_some:
                is_left[requests:] = True
            self.rest = copy.copy(metadata)
            self.rest.seq_lens = lengths.where(is_left, rows)

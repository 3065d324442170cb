"""Lets a separate draft model follow steps whose lengths only the GPU knows.

vLLM gives that model's first pass the longest of the host's lengths, which are only an even split
of the total. A longer request would get no attention for its last tokens. It also finds no whole
CUDA graph for that pass, and launches it layer by layer.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from vllm.v1.worker.gpu.spec_decode import speculator

from draftd.engines.common.boundary import wrapped


class UnevenDraftModel:
    def __init__(self, config: Any) -> None:
        self._config = config
        self._longest: int | None = None  # Until the first pass has its metadata.
        self._fits_graph = False

    @contextlib.contextmanager
    def bounding(self, graphs: Any, step: Any) -> Iterator[None]:
        """For one draft. `graphs` are those of the first pass."""
        self._longest = int(step.num_scheduled_tokens.max()) + 1
        # Attention's buffers are made for no larger a graph than the model's own.
        largest = self._config.compilation_config.max_cudagraph_capture_size or 0
        self._fits_graph = step.decode_graph_eligible and step.num_tokens + step.num_reqs <= largest
        with contextlib.ExitStack() as stack:
            stack.enter_context(wrapped(speculator, "build_attn_metadata", self._build))
            if graphs is not None:
                stack.enter_context(wrapped(graphs, "dispatch", self._dispatch))
            yield

    def _dispatch(self, usual: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        graph = usual(
            *args, **kwargs | {"max_query_len": self._longest if self._fits_graph else None}
        )
        self._longest = graph.max_query_len or self._longest
        return graph

    def _build(self, usual: Callable[..., Any], **arguments: Any) -> Any:
        longest, self._longest = self._longest, None
        return usual(**arguments | ({"max_query_len": longest} if longest else {}))

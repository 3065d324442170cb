"""Keeps a step's forecasts on the device until the next step, which waits for it anyway."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from draftd.drafts import FORECAST_TOKENS, Drafts
from draftd.engines.common.boundary import Feature, Features, wrap
from draftd.engines.common.bridge import Bridge

# They take several passes over every row of logits, which only a small batch has time for.
_MOST_REQUESTS = 32


class Forecasts:
    """For the drafts of one worker, of which each request verifies `nodes` with its root."""

    def __init__(
        self, target: Any, bridge: Bridge, features: Features, nodes: int, vocabulary: int
    ) -> None:
        self._bridge, self._features = bridge, features
        self._nodes, self._vocabulary = nodes, vocabulary
        self._sent: dict[int, int] = {}
        self._drafts = Drafts.empty(0)
        self._top: Any = None
        wrap(target, "forward_batch_generation", self._take)

    def expect(self, sent: dict[int, int], drafts: Drafts) -> None:
        """The next pass verifies these. `sent` has each one's id, and the length of its output."""
        self._sent, self._drafts, self._top = sent, drafts, None

    def send(self, sent: Mapping[int, int]) -> None:
        """Before the next appends. It skips a request that has gone, or has been retracted."""
        if self._top is None:
            return
        drafts, ids = self._drafts, np.array(list(self._sent))
        same = np.array([sent.get(id) == length for id, length in self._sent.items()])
        rows = ((np.arange(self._nodes) <= drafts.counts[:, None]) & same[:, None]).ravel()
        own = same.repeat(drafts.counts)
        top_logits, top_tokens = (part.cpu().numpy()[rows] for part in self._top)
        draft = drafts.counts[same], drafts.tokens[own], drafts.parents[own]
        self._bridge.forecast(ids[same], *draft, top_tokens, top_logits)
        self._top = None

    def _take(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A grammar and the sampler then change the logits in place."""
        result = forward(*args, **kwargs)
        wanted = Feature.FORECASTS in self._features and 0 < len(self._sent) <= _MOST_REQUESTS
        if wanted and kwargs.get("is_verify"):
            with self._features.guard(Feature.FORECASTS):
                logits: torch.Tensor = result.logits_output.next_token_logits
                rows = logits.view(len(self._sent) * self._nodes, -1)[:, : self._vocabulary]
                values, indices = rows.topk(FORECAST_TOKENS)
                self._top = values.float(), indices
        return result

"""Keeps the other arguments of `generate` from breaking a grammar, which wins any conflict."""

from collections.abc import Mapping
from typing import Any

import torch
from transformers import LogitsProcessorList, StoppingCriteriaList, StopStringCriteria

from draftd._log import warn
from draftd.connection import DraftdError
from draftd.engines.transformers.schema import GrammarMasks


def constrained(masks: GrammarMasks, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """What takes the place of some `arguments` of `_sample`."""
    return {
        "logits_processor": LogitsProcessorList(
            [_Processors(masks, arguments["logits_processor"])]
        ),
        "stopping_criteria": _Criteria(masks, arguments["stopping_criteria"]),
    }


class _Processors:
    def __init__(self, masks: GrammarMasks, processors: LogitsProcessorList) -> None:
        self._masks, self._processors = masks, processors

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        # First, so that top-k and its like choose among the legal tokens.
        illegal = ~self._masks.legal(scores)
        scores = scores.masked_fill(illegal, -torch.inf)
        if not _has_a_token(scores).all():
            cause = "the grammar needs text that no token of this model's vocabulary has"
            raise DraftdError("FAILED_PRECONDITION", cause)
        for processor in self._processors:
            # One may bring a token back, or work in place.
            changed = processor(input_ids, scores.clone()).masked_fill(illegal, -torch.inf)
            if not (fits := _has_a_token(changed)).all():
                warn("draftd_schema overrules what leaves no legal token", type(processor).__name__)
            scores = torch.where(fits, changed, scores)
        return scores


class _Criteria(StoppingCriteriaList):  # type: ignore[misc]
    """The loop looks at what the list holds, so it stays a list of the caller's criteria."""

    def __init__(self, masks: GrammarMasks, criteria: StoppingCriteriaList) -> None:
        super().__init__(criteria)
        self._masks = masks

    def __call__(self, input_ids: Any, scores: Any, **kwargs: Any) -> Any:
        self._masks.advance(input_ids)
        complete = torch.tensor(self._masks.complete, device=input_ids.device)
        done = torch.zeros_like(complete)
        for criterion in self:
            stops = torch.as_tensor(criterion(input_ids, scores, **kwargs), device=done.device)
            if isinstance(criterion, StopStringCriteria):
                stops = stops & complete
            elif (stops & ~complete).any():
                warn("an output was cut off before its schema was met", type(criterion).__name__)
            done |= stops
        self._masks.stop(done.cpu().numpy())
        return done


def _has_a_token(scores: torch.Tensor) -> torch.Tensor:
    """`remove_invalid_values` turns the score of a banned token into the least finite one."""
    return (scores > torch.finfo(scores.dtype).min).any(-1, keepdim=True)

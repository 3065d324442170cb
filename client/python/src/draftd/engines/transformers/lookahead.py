"""Verifies drafts underneath transformers' own loop, which goes on taking one token at a time.

The loop's sampler, logits processors, stopping criteria and streamer see only real tokens, in the
usual order, so they act as they would without drafts. Even a seed gives the same text.
"""

import copy
import time
from typing import Any

import torch

from draftd.drafts import FORECAST_TOKENS
from draftd.engines.common.draft_tree import ROOT, DraftTree
from draftd.engines.common.sequences import SequenceDrafts
from draftd.engines.transformers.safety import growing_layers

_POSITION_LIMITS = ("max_position_embeddings", "max_seq_len", "max_target_positions")


def context_of(model: Any) -> int:
    """The longest text that it takes."""
    text_config = model.config.get_text_config(decoder=True)
    limits = [getattr(text_config, name, None) or 0 for name in _POSITION_LIMITS]
    return min((limit for limit in limits if limit > 0), default=1 << 30)


class LookAhead:
    """Stands in for the model in `_sample`, for one sequence, and is a context manager.

    A forward pass takes the newest token and a draft. While the loop's next tokens follow a branch
    of the draft, it is answered from that pass. When one does not, the rest is cut from the cache.
    """

    def __init__(
        self, model: Any, drafts: SequenceDrafts, id: int, prompt: torch.Tensor, config: Any
    ) -> None:
        self._model, self._drafts, self._id = model, drafts, id
        self._max_length: int = config.max_length
        self.text = prompt  # All tokens so far.
        self._sent = prompt.shape[1]
        self._draft = DraftTree()  # It is at the end of the cache.
        self._path: list[int] = []  # Its nodes that the loop has chosen.
        self._cache: Any = None
        self._outputs: Any = None
        self._pass_start: float | None = None
        self._began_recording: list[Any] = []
        self._positions = context_of(model)
        self._vocabulary: int = model.config.get_text_config(decoder=True).vocab_size

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __enter__(self) -> "LookAhead":
        return self

    def __exit__(self, *_: object) -> None:
        """Leaves the cache as the loop alone would have, since the caller may use it again."""
        self._drafts.close(self._id, self._take_unsent())
        self._cut_draft()
        for layer in self._began_recording:
            layer.record_past = False

    def _prefill(
        self, text: torch.Tensor, config: Any, kwargs: dict[str, Any], **options: Any
    ) -> Any:
        self._cache = kwargs["cache"]
        is_plain = kwargs.get("inputs_embeds") is None and config.prefill_chunk_size is None
        if not is_plain or self._cache.get_seq_length() > 0:
            return self._model._prefill(text, config, kwargs, **options)
        # A tree's mask would be the prompt's size squared.
        draft = self._new_draft().first_branch()
        text, kwargs = self._with(draft, kwargs)
        return self._keep(self._model._prefill(text, config, kwargs, **options), draft)

    def prepare_inputs_for_generation(
        self, input_ids: torch.Tensor, next_sequence_length: int, **kwargs: Any
    ) -> dict[str, Any]:
        """The loop hands the result to `__call__`."""
        return {"text": input_ids, "kwargs": kwargs}

    def __call__(self, text: torch.Tensor, kwargs: dict[str, Any], return_dict: bool) -> Any:
        self.text = text
        newest = int(text[0, -1])
        if self._pass_start is not None:  # Only now is an accelerator known to have finished.
            self._drafts.note_time(len(self._draft), time.perf_counter() - self._pass_start)
            self._pass_start = None
        if (node := self._draft.child(self._newest_node(), newest)) is not None:
            self._path.append(node)
            return self._outputs_so_far()
        self._send_forecasts()
        self._cut_draft()
        draft = self._new_draft()
        self._pass_start = time.perf_counter()
        text, kwargs = self._with(draft, kwargs)
        inputs = self._model.prepare_inputs_for_generation(
            text, next_sequence_length=len(draft) + 1, **kwargs
        )
        if not draft.is_chain:
            inputs |= self._as_tree(draft, inputs)
        return self._keep(self._model(**inputs, return_dict=True), draft)

    def _new_draft(self) -> DraftTree:
        for layer in growing_layers(self._cache):
            # A sliding window must keep the tokens that a draft pushes out of it.
            if layer.is_sliding and not layer.record_past:
                layer.activate_past_recording()
                self._began_recording.append(layer)
        length = self.text.shape[1]
        # A model with a table of positions fails on a draft that runs past it.
        room = self._positions - max(length - 1, self._cache.get_seq_length())
        return self._drafts.draft(
            self._id, self._take_unsent(), min(self._max_length - length, room)
        )

    def _with(self, draft: DraftTree, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The text and the model's arguments, as if the draft's tokens had been generated."""
        kwargs = dict(kwargs)
        for _ in draft.tokens:  # One at a time, since that is how the loop extends each argument.
            kwargs = self._model._update_model_kwargs_for_generation(
                {}, kwargs, is_encoder_decoder=self._model.config.is_encoder_decoder
            )
        if "logits_to_keep" in kwargs:
            kwargs["logits_to_keep"] = len(draft) + 1
        return torch.cat([self.text, self.text.new_tensor([draft.tokens])], 1), kwargs

    def _as_tree(self, draft: DraftTree, inputs: dict[str, Any]) -> dict[str, torch.Tensor]:
        """A node is placed by its depth, and attends to the history and to its own ancestors."""
        positions, padding = inputs["position_ids"], inputs.get("attention_mask")
        ancestry = torch.from_numpy(draft.ancestry()).to(positions.device)
        seen = torch.cat(
            [ancestry.new_ones(len(ancestry), self._cache.get_seq_length()), ancestry], 1
        )
        if padding is not None:
            seen &= padding.to(seen)
        dtype = self._model.dtype
        mask = torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, torch.finfo(dtype).min)
        depths = ancestry.sum(1) - 1
        return {"attention_mask": mask[None, None], "position_ids": positions[..., :1] + depths}

    def _keep(self, outputs: Any, draft: DraftTree) -> Any:
        self._outputs, self._draft = outputs, draft
        return self._outputs_so_far()

    def _send_forecasts(self) -> None:
        """The loop changes only copies of the logits."""
        if self._outputs is None or not self._drafts.bridge.settings.wants_forecasts:
            return
        logits = self._outputs.logits[0, -1 - len(self._draft) :, : self._vocabulary]
        top = logits.topk(min(FORECAST_TOKENS, logits.shape[1]))
        self._drafts.forecast(self._id, self._draft, top.indices.cpu(), top.values.float().cpu())

    def _newest_node(self) -> int:
        return self._path[-1] if self._path else ROOT

    def _outputs_so_far(self) -> Any:
        """As if the pass had ended at the newest real token."""
        outputs = copy.copy(self._outputs)
        outputs.logits = outputs.logits[:, self._newest_node() - len(self._draft), None]
        return outputs

    def _cut_draft(self) -> None:
        """Leaves the chosen nodes in the cache, where a chain would have put them."""
        if self._outputs is None:
            return
        chosen = [node - len(self._draft) for node in self._path]
        places = [place - len(self._draft) for place in range(len(chosen))]
        for layer in growing_layers(self._cache):
            if not layer.is_initialized:
                continue
            for states in (layer.keys, layer.values) if chosen != places else ():
                states[..., places, :] = states[..., chosen, :]
            layer.crop(len(chosen) - len(self._draft))
        self._outputs, self._draft, self._path = None, DraftTree(), []

    def _take_unsent(self) -> list[int]:
        added = self.text[0, self._sent :].tolist()
        self._sent += len(added)
        return added

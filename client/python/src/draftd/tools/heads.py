"""The drafters that `draftd-record` can run beside its model, as an engine runs its head."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from draftd._wire import Int32s
from draftd.drafts import FORECAST_TOKENS
from draftd.tools.eagle import Eagle
from draftd.tools.tree_model import TreeModel, load

Tops = tuple[Int32s, NDArray[np.float32]]  # By slot and pass, with the likeliest token first.


class Head:
    """An EAGLE head, or a smaller model with the same tokens."""

    def __init__(self, name: str, model: TreeModel, passes: int, slots: int, places: int) -> None:
        self._is_eagle = Eagle.is_in(Path(name))
        network = Eagle.load(model.model, Path(name)) if self._is_eagle else load(name)
        if network.config.vocab_size != model.model.config.vocab_size:
            raise ValueError(f"{name} has another vocabulary than the model")
        self._own, self._passes = TreeModel(network, slots, places), passes
        self._lengths = np.zeros(slots, np.int64)  # In its cache.
        self._unread: dict[int, tuple[list[int], torch.Tensor]] = {}

    def start(self, slot: int, text: list[int], states: torch.Tensor) -> None:
        """`text` ends with the first token of the answer. The model has a state for the others."""
        read = text[1 if self._is_eagle else 0 : -1]
        if read:
            self._own.prefill(slot, read, **self._inputs(states[None, :-1]))
        self._lengths[slot], self._unread[slot] = len(read), (text[-1:], states[-1:])

    def add(self, slot: int, tokens: list[int], states: torch.Tensor) -> None:
        """With the model's state before each of them."""
        self._unread[slot] = tokens, states

    @torch.inference_mode()
    def draft(self, slots: Sequence[int]) -> Tops:
        """For the slots that are in use. Each has had tokens since the last draft."""
        counts = np.ones_like(self._lengths)
        counts[slots] = [len(self._unread[slot][0]) for slot in slots]
        tokens = np.zeros((len(counts), counts.max()), np.int64)
        any_states = self._unread[slots[0]][1]
        states = any_states.new_zeros(*tokens.shape, any_states.shape[1])
        for slot in slots:
            tokens[slot, : counts[slot]], states[slot, : counts[slot]] = self._unread[slot]
        lengths = np.where(np.isin(range(len(counts)), slots), self._lengths, 0)
        self._lengths, rows, tops = lengths + counts, range(len(counts)), []
        for _ in range(self._passes):
            chains = np.broadcast_to(np.arange(tokens.shape[1]) - 1, tokens.shape)
            logits = self._own.verify(lengths, tokens, chains, **self._inputs(states))
            tops.append(logits[rows, counts - 1].topk(FORECAST_TOKENS))
            tokens = tops[-1].indices[:, :1].cpu().numpy()
            states = self._own.states[rows, counts - 1, None]
            lengths, counts = lengths + counts, np.ones_like(counts)
        top_logits, top_tokens = (torch.stack(column, 1) for column in zip(*tops, strict=True))
        return top_tokens.int().cpu().numpy(), top_logits.float().cpu().numpy()

    def _inputs(self, states: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"states": states} if self._is_eagle else {}

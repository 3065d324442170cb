"""Runs a causal model of transformers on a batch of trees, for `draftd-record`."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AttentionInterface, AutoModelForCausalLM


def load(name: str) -> Any:
    """On a GPU if there is one."""
    torch.backends.cuda.enable_cudnn_sdp(False)  # It would compile a kernel for each new length.
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model: Any = AutoModelForCausalLM.from_pretrained(name)
    return model.to(device)


class TreeModel:
    """Each sequence has a *slot*, with room for `places` tokens. Every layer must attend to all of
    the text. It keeps its own cache, since the sequences of a batch have different lengths."""

    def __init__(self, model: Any, slots: int, places: int) -> None:
        self.model, self._device, config = model, model.device, model.config
        AttentionInterface.register(attention := f"draftd_trees_{id(self)}", self._attend)
        config._attn_implementation = attention
        # What the last pass gave to the layer that makes logits, by sequence and token.
        self.states = torch.empty(0)
        model.base_model.register_forward_hook(self._keep_states)
        window = getattr(config, "sliding_window", None) or places
        kinds = set(getattr(config, "layer_types", None) or ())
        if window < places or not kinds <= {"full_attention", "sliding_attention"}:
            raise ValueError(
                f"{config.name_or_path} has layers that do not attend to all of the text"
            )
        self.end_tokens = {*np.ravel(model.generation_config.eos_token_id or []).tolist()}
        self._shape = config.num_hidden_layers, 2, slots, places
        self._cache: torch.Tensor | None = None  # Then it has heads, and their features.
        self._bias: torch.Tensor | None = None  # The mask of this pass, once a layer has made it.

    @torch.inference_mode()
    def prefill(self, slot: int, prompt: list[int], **inputs: torch.Tensor) -> torch.Tensor:
        """Returns the logits after its last token. `inputs` are more of the model's, as below."""
        places = torch.arange(len(prompt), device=self._device)[None]
        tokens = torch.tensor([prompt], device=self._device)
        return self._run(slice(slot, slot + 1), tokens, places, places, None, 1, inputs)[0]

    @torch.inference_mode()
    def verify(
        self,
        lengths: NDArray[np.int64],
        tokens: NDArray[np.int64],
        parents: NDArray[np.int64],
        **inputs: torch.Tensor,
    ) -> torch.Tensor:
        """Takes a tree for every slot, after the `lengths` tokens in its cache. Node 0 is the root,
        and its parent is ignored. Returns the logits after each node."""
        slots, nodes = tokens.shape
        ancestry = np.tile(np.eye(nodes, dtype=np.bool_), (slots, 1, 1))
        for node in range(1, nodes):
            ancestry[:, node] |= ancestry[np.arange(slots), parents[:, node]]
        start, sees, there = (
            torch.from_numpy(array).to(self._device)
            for array in (lengths[:, None], ancestry, tokens)
        )
        places = start + torch.arange(nodes, device=self._device)
        seen = -(-(int(lengths.max()) + nodes) // 64) * 64
        mask = torch.arange(min(seen, self._shape[-1]), device=self._device) < start[..., None]
        mask = mask.repeat(1, nodes, 1).scatter_(2, places[:, None].expand_as(sees), sees)
        return self._run(slice(None), there, start + sees.sum(2) - 1, places, mask, nodes, inputs)

    @torch.inference_mode()
    def move(self, moves: list[tuple[int, int, int]]) -> None:
        """Each is a slot, the place of an accepted node, and the place that it has in the text."""
        assert self._cache is not None
        slot, source, target = torch.tensor(moves, device=self._device).T
        self._cache[:, :, slot, target] = self._cache[:, :, slot, source]

    def _run(
        self,
        slots: slice,
        tokens: torch.Tensor,
        positions: torch.Tensor,
        places: torch.Tensor,
        mask: torch.Tensor | None,
        rows: int,
        inputs: dict[str, torch.Tensor],
    ) -> torch.Tensor:
        self._slots, self._places, self._mask, self._bias = slots, places, mask, None
        result = self.model(
            tokens, position_ids=positions, use_cache=False, logits_to_keep=rows, **inputs
        )
        logits: torch.Tensor = result.logits
        return logits

    def _keep_states(self, _: object, __: object, output: Any) -> None:
        self.states = output[0]

    def _attend(
        self,
        layer: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        _: object,
        scaling: float | None = None,
        **__: object,
    ) -> tuple[torch.Tensor, None]:
        """Each tensor is by sequence, head, token and feature."""
        sequences, heads, tokens, features = key.shape
        if self._cache is None:
            self._cache = key.new_zeros(*self._shape, heads, features)
        keys, values = self._cache[layer.layer_idx, :, self._slots]
        where = self._places[..., None, None].expand(-1, -1, heads, features)
        keys.scatter_(1, where, key.transpose(1, 2))
        values.scatter_(1, where, value.transpose(1, 2))
        attend = torch.nn.functional.scaled_dot_product_attention
        if self._mask is None:
            result = attend(query, key, value, is_causal=True, scale=scaling, enable_gqa=True)
            return result.transpose(1, 2), None
        # The fast kernels take a mask, or heads that share keys, but not both. So such heads go in
        # as further tokens.
        if self._bias is None:
            mask = self._mask.repeat(1, query.shape[1] // heads, 1)[:, None]
            self._bias = query.new_zeros(mask.shape).masked_fill_(~mask, -torch.inf)
        keys, values = (part[:, : self._mask.shape[2]].transpose(1, 2) for part in (keys, values))
        grouped = query.reshape(sequences, heads, -1, features)
        result = attend(grouped, keys, values, self._bias, scale=scaling)
        return result.reshape(sequences, -1, tokens, features).transpose(1, 2), None

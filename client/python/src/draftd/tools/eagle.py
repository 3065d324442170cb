"""An EAGLE head for a Llama, with the weights that vLLM's method `eagle` reads."""

import copy
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, LlamaForCausalLM

_WEIGHTS = "model.safetensors"


class Eagle(LlamaForCausalLM):  # type: ignore[misc]
    """One layer, with no norm before or after it. It reads a token and the model's state before
    that, and guesses the state after it. It shares the model's embeddings and last layer."""

    def __init__(self, model: Any, config: Any = None) -> None:
        config = config or copy.deepcopy(model.config)
        config.num_hidden_layers = 1
        super().__init__(config)
        self.fc = torch.nn.Linear(2 * config.hidden_size, config.hidden_size, bias=False)
        body: Any = self.model
        body.norm = body.layers[0].input_layernorm = torch.nn.Identity()
        self.to(model.device, torch.float32)
        body.embed_tokens, self.lm_head = model.get_input_embeddings(), model.lm_head

    @classmethod
    def load(cls, model: Any, folder: Path) -> "Eagle":
        head = cls(model, AutoConfig.from_pretrained(folder))
        head._own().load_state_dict(load_file(folder / _WEIGHTS))
        head._own().to(model.dtype)
        return head

    @staticmethod
    def is_in(folder: Path) -> bool:
        return (folder / _WEIGHTS).exists() and "fc.weight" in load_file(folder / _WEIGHTS)

    def save(self, folder: Path) -> None:
        self.config.save_pretrained(folder)
        weights = self._own().state_dict()
        save_file({name: weight.bfloat16() for name, weight in weights.items()}, folder / _WEIGHTS)

    def mixed(self, tokens: torch.Tensor, states: torch.Tensor) -> torch.Tensor:
        """What its layer reads."""
        both: torch.Tensor = self.fc(torch.cat([self.model.embed_tokens(tokens), states], -1))
        return both

    def forward(self, tokens: torch.Tensor, states: torch.Tensor, **options: Any) -> Any:
        return super().forward(inputs_embeds=self.mixed(tokens, states), **options)

    def _own(self) -> torch.nn.Module:
        return torch.nn.ModuleDict({"fc": self.fc, "layers": self.model.layers})

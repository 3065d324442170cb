"""Small models with random weights whose every prompt has the same image in it."""

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from small_model import VOCABULARY, Model, byte_tokenizer

_IMAGE = Image.fromarray(np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8))
_VISION = {"hidden_size": 128, "intermediate_size": 128, "patch_size": 16}
_START, _END, _PATCH = range(VOCABULARY - 3, VOCABULARY)
_PLAIN_TOKENS = VOCABULARY - 8


class _WithImages(Model):
    marks: tuple[int, ...]  # What stands for the image in a prompt.
    kinds: str  # The input that tells its tokens from those of text.

    def __init__(self, folder, device, family, processor):
        super().__init__(folder, device, family)
        processor.save_pretrained(folder)
        inputs = processor.image_processor(_IMAGE, return_tensors="pt").to(device)
        self._image = {name: inputs[name] for name in inputs if name != "num_crops"}

    def prompt(self, tokens):
        """The image comes after a third of them."""
        plain, third = [token % _PLAIN_TOKENS for token in tokens], len(tokens) // 3
        whole = [*plain[:third], *self.marks, *plain[third:]]
        return {"prompt_token_ids": whole, "multi_modal_data": {"image": _IMAGE}}

    def _other_inputs(self, tokens):
        images = {name: torch.cat([each] * len(tokens)) for name, each in self._image.items()}
        return images | {self.kinds: (tokens == _PATCH).long()}


class Qwen3WithImages(_WithImages):
    """Its positions have three parts, and those after the image lag behind its tokens' places."""

    marks, kinds = (_START, _PATCH, _END), "mm_token_type_ids"

    def __init__(self, folder, device):
        pieces = "<|video_pad|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>"
        size = {"shortest_edge": 32 * 32, "longest_edge": 128 * 128}
        processor = transformers.Qwen3VLProcessor(
            transformers.Qwen2VLImageProcessor(patch_size=16, size=size),
            byte_tokenizer(pieces),
            transformers.Qwen3VLVideoProcessor(),
        )
        super().__init__(folder, device, "Qwen3", processor)

    def _build(self, family, shape):
        rotary = {"rope_type": "default", "mrope_section": [24, 20, 20], "mrope_interleaved": True}
        layers = {"depth": 2, "num_heads": 2, "deepstack_visual_indexes": [0]}
        config = transformers.Qwen3VLConfig(
            text_config=shape | {"rope_parameters": rotary},
            vision_config=_VISION | layers | {"out_hidden_size": shape["hidden_size"]},
            video_token_id=_START - 1,
            vision_start_token_id=_START,
            vision_end_token_id=_END,
            image_token_id=_PATCH,
        )
        return transformers.Qwen3VLForConditionalGeneration(config)


class Gemma3WithImages(_WithImages):
    """The image's tokens see each other, the later ones too."""

    marks, kinds = (_START,), "token_type_ids"

    def __init__(self, folder, device):
        names = {
            "boi_token": "<start_of_image>",
            "eoi_token": "<end_of_image>",
            "image_token": "<image_soft_token>",
        }
        pieces = *("\n" * count for count in range(1, 5)), *names.values()
        processor = transformers.Gemma3Processor(
            transformers.Gemma3ImageProcessor(size={"height": 64, "width": 64}),
            byte_tokenizer(pieces, extra_special_tokens=names),
            image_seq_length=16,
        )
        super().__init__(folder, device, "Gemma3", processor)
        weights = load_file(path := f"{folder}/model.safetensors")
        published = "vision_tower.", "vision_tower.vision_model."  # vLLM knows only those names.
        save_file({name.replace(*published): each.clone() for name, each in weights.items()}, path)

    def _build(self, family, shape):
        layers = {"num_hidden_layers": 1, "num_attention_heads": 2, "vision_use_head": False}
        config = transformers.Gemma3Config(
            text_config=shape,
            vision_config=_VISION | layers | {"image_size": 64},
            mm_tokens_per_image=16,
            boi_token_index=_START,
            eoi_token_index=_END,
            image_token_index=_PATCH,
        )
        network = transformers.Gemma3ForConditionalGeneration(config)
        network.model.multi_modal_projector.mm_input_projection_weight.data.normal_(0, 0.1)
        network.get_input_embeddings().weight.data[_PLAIN_TOKENS:] = 0  # It never says those.
        return network

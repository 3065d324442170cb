"""A small model with random weights. transformers runs it in 32 bits."""

import torch

VOCABULARY, SPOKEN = 256, 6
LETTERS = "abcdef"  # Of the tokens that it speaks.
# A grammar that the model would not follow by itself.
PATTERN = "([ab]{3}[cdef]){20}"
_BY_FAMILY = {
    "Qwen3Next": {
        "layer_types": ["linear_attention", "linear_attention", "full_attention"],
        # Every token goes to every expert, or a near tie between two would change its logits.
        "num_experts": 4,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 256,
        "num_nextn_predict_layers": 1,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
}


def allowed_by_pattern(index):
    return range(2, SPOKEN) if index % 4 == 3 else range(2)


class Model:
    def __init__(self, folder, device, family="Llama", layers=3):
        import transformers

        torch.manual_seed(0)
        config = getattr(transformers, f"{family}Config")(
            vocab_size=VOCABULARY,
            hidden_size=512,
            intermediate_size=1024,
            num_hidden_layers=layers,
            num_attention_heads=8,
            num_key_value_heads=2,
            head_dim=128,
            sliding_window=None,
            eos_token_id=None,
            initializer_range=512**-0.5,
            **_BY_FAMILY.get(family, {}),
        )
        network = getattr(transformers, f"{family}ForCausalLM")(config)
        network.lm_head.weight.data[SPOKEN:] = 0  # With few tokens, even random drafts are right.
        network.bfloat16().save_pretrained(folder)
        self.folder = str(folder)
        loaded = type(network).from_pretrained(folder, dtype=torch.float32)
        self._network, self._device = loaded.to(device), device

    def add_tokenizer(self):
        """Each token is one byte."""
        import tokenizers
        import transformers

        by_bytes = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        pieces = dict.fromkeys([*LETTERS, *sorted(by_bytes.alphabet())])
        vocabulary = {piece: id for id, piece in enumerate(pieces)}
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
        tokenizer.pre_tokenizer, tokenizer.decoder = by_bytes, tokenizers.decoders.ByteLevel()
        template = "{% for message in messages %}{{ message.content }}{% endfor %}"
        whole = transformers.TokenizersBackend(tokenizer_object=tokenizer, chat_template=template)
        whole.save_pretrained(self.folder)

    @torch.inference_mode()
    def logits_after(self, texts):
        longest = max(map(len, texts))
        padded = [text + [0] * (longest - len(text)) for text in texts]
        logits = self._network(torch.tensor(padded, device=self._device)).logits
        return logits[range(len(texts)), [len(text) - 1 for text in texts]].cpu()

    def greedy(self, prompt, count, allowed=lambda index: range(VOCABULARY)):
        text = list(prompt)
        for index in range(count):
            text.append(max(allowed(index), key=self.logits_after([text])[0].tolist().__getitem__))
        return text[len(prompt) :]

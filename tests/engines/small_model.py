"""A small model with random weights. transformers runs it in 32 bits."""

import torch

VOCABULARY, SPOKEN = 256, 6
_TEXTS_AT_ONCE = 64
LETTERS = "abcdef"  # Of the tokens that it speaks.
# A grammar that the model would not follow by itself.
PATTERN = "([ab]{3}[cdef]){20}"
# Every token goes to every expert, or a near tie between two would change its logits.
_EXPERTS = {"num_experts_per_tok": 4, "moe_intermediate_size": 256}
_WINDOWS = {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
_GEMMA = _WINDOWS | {"head_dim": 256, "num_attention_heads": 4, "pad_token_id": None}
_BY_FAMILY = {
    "Qwen3Moe": _EXPERTS | {"num_experts": 4},
    "Glm4Moe": _EXPERTS | {"n_routed_experts": 4},
    "Mixtral": {"num_local_experts": 4, "num_experts_per_tok": 4},
    "GptOss": _WINDOWS | {"sliding_window": 40, "head_dim": 64, "num_local_experts": 4},
    "Gemma2": _GEMMA | {"sliding_window": 6, "attn_logit_softcapping": 1.5},
    "Gemma3": _GEMMA | {"sliding_window": 80},
    "Qwen3Next": {
        **_EXPERTS,
        "num_experts": 4,
        "layer_types": ["linear_attention", "linear_attention", "full_attention"],
        "num_nextn_predict_layers": 1,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
}


def allowed_by_pattern(index):
    return range(2, SPOKEN) if index % 4 == 3 else range(2)


def shape_of(family, layers=3):
    common = {
        "vocab_size": VOCABULARY,
        "hidden_size": 512,
        "intermediate_size": 1024,
        "num_hidden_layers": layers,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 128,
        "sliding_window": None,
        "eos_token_id": None,
        "initializer_range": 512**-0.5,
    }
    return common | _BY_FAMILY.get(family, {})


def byte_tokenizer(last_pieces=(), **options):
    """Each token is one byte, but for those at the end."""
    import tokenizers
    import transformers

    by_bytes = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    pieces = [*dict.fromkeys([*LETTERS, *sorted(by_bytes.alphabet())])]
    pieces[VOCABULARY - len(last_pieces) :] = last_pieces
    vocabulary = {piece: id for id, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = by_bytes, tokenizers.decoders.ByteLevel()
    tokenizer.add_tokens(list(last_pieces))
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    return transformers.TokenizersBackend(
        tokenizer_object=tokenizer, chat_template=template, **options
    )


class Model:
    def __init__(self, folder, device, family="Llama", layers=3, **changes):
        torch.manual_seed(0)
        network = self._build(family, shape_of(family, layers) | changes)
        if not network.config.tie_word_embeddings:
            network.lm_head.weight.data[SPOKEN:] = 0  # With few tokens, random drafts are right.
        for name, weight in network.named_parameters():
            if name.endswith("sinks"):  # They then take much of a head's attention.
                weight.data.uniform_(0, 4)
        network.bfloat16().save_pretrained(folder)
        self.folder = str(folder)
        # Its other kinds of attention pass over soft caps.
        loaded = type(network).from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager"
        )
        self._network, self._device = loaded.to(device), device

    def _build(self, family, shape):
        import transformers

        kind = getattr(transformers, f"{family}ForCausalLM")
        return kind(kind.config_class(**shape))

    def _other_inputs(self, tokens):
        return {}

    def add_tokenizer(self):
        byte_tokenizer().save_pretrained(self.folder)

    def prompt(self, tokens):
        """As vLLM takes it."""
        return {"prompt_token_ids": tokens}

    @torch.inference_mode()
    def logits_after(self, texts):
        starts = range(0, len(texts), _TEXTS_AT_ONCE)
        return torch.cat([self._run(texts[start : start + _TEXTS_AT_ONCE]) for start in starts])

    def _run(self, texts):
        longest = max(map(len, texts))
        padded = [text + [0] * (longest - len(text)) for text in texts]
        tokens = torch.tensor(padded, device=self._device)
        logits = self._network(tokens, **self._other_inputs(tokens)).logits
        return logits[range(len(texts)), [len(text) - 1 for text in texts]].cpu()

    def greedy(self, prompt, count, allowed=lambda index: range(VOCABULARY)):
        text = list(prompt)
        for index in range(count):
            text.append(max(allowed(index), key=self.logits_after([text])[0].tolist().__getitem__))
        return text[len(prompt) :]

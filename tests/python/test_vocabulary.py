"""A vocabulary's tokens mean to a grammar what they mean to their tokenizer's decoder."""

import json

import numpy as np
import pytest
import tiktoken
import tokenizers
from conftest import MODEL
from tokenizers import decoders, models, pre_tokenizers
from transformers import AutoTokenizer, ByT5Tokenizer, PerceiverTokenizer
from walks import Walker

from draftd import Vocabulary

STRING = {"type": "string"}


def sentencepiece():
    names = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    names += ["▁", "a", "c", "f", "ca", "▁a", '"']
    vocabulary = {name: id for id, name in enumerate(names)}
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, [("c", "a")], byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(left=1)])
    tokenizer.add_special_tokens(names[:3])
    return tokenizer


def with_tiktoken():
    ranks = {bytes([byte]): byte for byte in range(256)}
    special = {"<|endoftext|>": 256, "<|im_start|>": 258}
    return tiktoken.Encoding("bytes", pat_str=".", mergeable_ranks=ranks, special_tokens=special)


def from_transformers(tokenizer):
    special = [id for id, token in tokenizer.added_tokens_decoder.items() if token.special]
    return (
        Vocabulary.from_tokenizer(tokenizer),
        lambda text: tokenizer.encode(text, add_special_tokens=False),
        [*special, *tokenizer.all_special_ids],
    )


@pytest.fixture(params=["byte level", "ByT5", "Perceiver", "SentencePiece", "tiktoken"])
def kind(request):
    """A vocabulary, a function that tokenizes, and the special tokens."""
    if request.param == "SentencePiece":
        tokenizer = sentencepiece()
        return Vocabulary.from_tokenizer(tokenizer, [2]), lambda t: tokenizer.encode(t).ids, [0, 1]
    if request.param == "tiktoken":
        return Vocabulary.from_tokenizer(with_tiktoken()), with_tiktoken().encode, [257, 258]
    makers = {"ByT5": ByT5Tokenizer, "Perceiver": PerceiverTokenizer}
    return from_transformers(
        makers.get(request.param, lambda: AutoTokenizer.from_pretrained(MODEL))()
    )


def test_text_beyond_ascii_passes_as_it_is_tokenized(daemon, kind):
    (vocabulary, encode, _), walker = kind, Walker(daemon)
    assert not walker.use({"enum": ["café a 日本"]}, vocabulary=vocabulary)
    for text, legal in ("café a 日本", True), ("caf a 日本", False):
        tokens = encode(json.dumps(text, ensure_ascii=False))
        assert walker.passes([*tokens, vocabulary.end_tokens[0]]) == legal


@pytest.mark.parametrize(
    "grammar",
    [
        {"schema": STRING},
        {"regex": '"[^"]*"'},
        {"structural_tag": {"type": "structural_tag", "format": {"type": "any_text"}}},
    ],
    ids=["schema", "regex", "tag"],
)
def test_a_control_token_is_not_text(daemon, kind, grammar):
    (vocabulary, encode, special), walker = kind, Walker(daemon)
    control = sorted({*special} - {*vocabulary.end_tokens})
    assert not walker.use(vocabulary=vocabulary, **grammar)
    assert walker.passes(encode('"a'))
    assert not walker.masks([0])[0, control].any()
    walker.drafter.append([0], [1], control[:1])
    assert walker.ask([0]).masks(0) is None


def test_a_grammar_that_spells_out_a_control_token_takes_it(daemon):
    tokenizer, walker = AutoTokenizer.from_pretrained(MODEL), Walker(daemon)
    vocabulary, tokens = Vocabulary.from_tokenizer(tokenizer), tokenizer.encode("<|im_start|>a")
    tag = {"type": "structural_tag", "format": {"type": "const_string", "value": "<|im_start|>a"}}
    for grammar in {"regex": r"<\|im_start\|>.*"}, {"structural_tag": tag}:
        assert not walker.use(vocabulary=vocabulary, **grammar)
        assert walker.passes(tokens)
        assert not walker.masks([0])[0, tokenizer.convert_tokens_to_ids("<repo_name>")]


def test_a_token_that_its_decoder_writes_otherwise_is_not_text(daemon):
    tokenizer, walker = sentencepiece(), Walker(daemon)
    tokenizer.decoder = decoders.Sequence([decoders.Replace("f", '"'), tokenizer.decoder])
    assert not walker.use(STRING, vocabulary=Vocabulary.from_tokenizer(tokenizer, [2]))
    assert walker.passes([tokenizer.token_to_id('"')])
    legal = set(map(tokenizer.id_to_token, np.flatnonzero(walker.masks([0])[0])))
    assert legal & {"a", "f"} == {"a"}


def test_a_tokenizer_that_puts_spaces_between_tokens_is_refused():
    names = ["[UNK]", "a", "b", "##a", "{", "}"]
    tokenizer = tokenizers.Tokenizer(models.WordPiece({name: id for id, name in enumerate(names)}))
    tokenizer.decoder = decoders.WordPiece()
    with pytest.raises(ValueError, match="not the texts of its tokens end to end"):
        Vocabulary.from_tokenizer(tokenizer, [0])

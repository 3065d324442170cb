"""Constrained generation with a real model, from the daemon's masks."""

import json
import os
import subprocess
import sys

import jsonschema
import pytest
import tasks
import torch
import xgrammar
from conftest import MODEL
from transformers import AutoModelForCausalLM, AutoTokenizer
from xgrammar.contrib.hf import LogitsProcessor

from draftd import DraftdError, Grammar, Vocabulary
from draftd.engines.transformers import Speculator

QUESTION = [{"role": "user", "content": "Describe Ada Lovelace in one line of JSON."}]


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL, padding_side="left")


@pytest.fixture(scope="module")
def model():
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)


@pytest.fixture(scope="module")
def plain(tokenizer):
    """The arguments of plain constrained decoding."""
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer))

    def arguments(schema):
        return {
            "logits_processor": [LogitsProcessor(compiler.compile_json_schema(json.dumps(schema)))]
        }

    return arguments


def generate(model, tokenizer, /, questions=(QUESTION,), before_pass=int, **options):
    """Returns the texts, and the forward passes that they took."""
    inputs = tokenizer.apply_chat_template(
        list(questions), add_generation_prompt=True, return_tensors="pt", padding=True
    )
    passes = []

    def count(*_):
        passes.append(before_pass(len(passes)))

    with model.register_forward_pre_hook(count):
        output = model.generate(**inputs, **{"max_new_tokens": 100, "do_sample": False} | options)
    return tokenizer.batch_decode(
        output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True
    ), len(passes)


def speculator(tokenizer, daemon, **settings):
    return Speculator(
        tokenizer, 8, server=daemon.address, deadline_ms=10_000, lengths="fixed", **settings
    )


def test_schemas_give_the_same_valid_json_in_fewer_passes(model, tokenizer, plain, daemon):
    ours, passes = speculator(tokenizer, daemon), [0, 0]
    for schema in tasks.SCHEMAS[:: 1 if "DRAFTD_ALL_SCHEMAS" in os.environ else 7]:
        expected, plain_passes = generate(model, tokenizer, **plain(schema))
        texts, our_passes = generate(model, tokenizer, custom_generate=ours, draftd_schema=schema)
        assert texts == expected
        jsonschema.validate(json.loads(texts[0]), schema)
        passes = [passes[0] + plain_passes, passes[1] + our_passes]
    print(f"forward passes: {passes[0]} plain, {passes[1]} with draftd")
    assert passes[1] < 0.85 * passes[0]


@pytest.mark.parametrize("settings", [{"shape": "tree"}, {"mode": "off"}], ids=str)
def test_a_seed_gives_the_same_text_even_across_a_restart(
    model, tokenizer, plain, daemon, settings
):
    sampling = {"do_sample": True, "top_k": 3, "max_new_tokens": 20}
    torch.manual_seed(0)
    expected, _ = generate(model, tokenizer, **sampling, **plain(tasks.SCHEMAS[0]))
    ours = {
        "custom_generate": speculator(tokenizer, daemon, **settings),
        "draftd_schema": tasks.SCHEMAS[0],
    }
    torch.manual_seed(0)
    texts, _ = generate(
        model, tokenizer, before_pass=lambda n: n == 3 and daemon.start(), **sampling, **ours
    )
    assert texts == expected


def test_a_batch_obeys_any_grammar(model, tokenizer, daemon):
    questions = [
        [{"role": "user", "content": text}]
        for text in ("Is ice cold?", "What is 12 * 12? Digits only.")
    ]
    grammar = Grammar(Vocabulary.from_tokenizer(tokenizer), regex="Yes|1[0-9]{3}")
    texts, _ = generate(
        model,
        tokenizer,
        questions,
        custom_generate=speculator(tokenizer, daemon),
        draftd_schema=grammar,
    )
    assert texts[0] == "Yes"
    assert len(texts[1]) == 4
    assert texts[1].isdigit()


WITH_NO_SETTINGS = """
import sys
import draftd._native
draftd._native.default_address = lambda: sys.argv[2]
from transformers import AutoModelForCausalLM, AutoTokenizer
from draftd.engines.transformers import Speculator

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
output = AutoModelForCausalLM.from_pretrained(sys.argv[1]).generate(
    **tokenizer("Hello", return_tensors="pt"),
    custom_generate=Speculator(tokenizer),
    draftd_schema={"enum": ["north", "south"]},
)
print(tokenizer.decode(output[0, 1:], skip_special_tokens=True))
"""


def test_a_private_daemon_gives_the_masks(installed, tmp_path):
    nobody = f"unix:{tmp_path}/draftd-{os.geteuid()}/socket"
    command = [sys.executable, "-c", WITH_NO_SETTINGS, MODEL, nobody]
    environment = os.environ | {"PYTHONPATH": str(installed)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.stderr.count("private daemon; watch it") == 1, result.stderr
    assert json.loads(result.stdout) in ("north", "south")


def test_it_fails_closed(model, tokenizer, daemon, monkeypatch):
    ours = {"custom_generate": speculator(tokenizer, daemon)}
    with pytest.raises(DraftdError, match="not valid"):
        generate(model, tokenizer, draftd_schema={"type": "nothing"}, **ours)
    with pytest.raises(DraftdError, match='"uniqueItems" at # cannot be enforced'):
        generate(
            model, tokenizer, draftd_schema={"uniqueItems": True}, before_pass=pytest.fail, **ours
        )
    with pytest.raises(ValueError, match="beam search"):
        generate(model, tokenizer, draftd_schema={}, num_beams=2, **ours)
    monkeypatch.setattr("draftd.engines.transformers.schema._PATIENCE_SECONDS", 0.5)
    daemon.kill()
    with pytest.raises(DraftdError, match="UNAVAILABLE"):
        generate(model, tokenizer, draftd_schema={}, **ours)


LAUGH = {"const": "ha ha ha ha ha"}


@pytest.mark.parametrize(
    "options",
    [
        {"no_repeat_ngram_size": 2},
        {"no_repeat_ngram_size": 1, "remove_invalid_values": True, "do_sample": True},
        {"min_new_tokens": 50},
        {"exponential_decay_length_penalty": (1, 2.0)},
        {"sequence_bias": [[[1], float("inf")]]},
        {"suppress_tokens": list(range(49152))},
        {"stop_strings": ["ha ha"]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_the_schema_overrules_an_argument_that_would_break_it(model, tokenizer, daemon, options):
    ours = {"custom_generate": speculator(tokenizer, daemon), "tokenizer": tokenizer}
    texts, _ = generate(model, tokenizer, draftd_schema=LAUGH, **ours, **options)
    assert json.loads(texts[0]) == LAUGH["const"]


def test_an_argument_that_leaves_a_choice_still_counts(model, tokenizer, daemon):
    ours = {"custom_generate": speculator(tokenizer, daemon), "draftd_schema": {"type": "boolean"}}
    for banned, left in ("t", "false"), ("f", "true"):
        tokens = [id for name, id in tokenizer.get_vocab().items() if name[0] == banned]
        assert generate(model, tokenizer, suppress_tokens=tokens, **ours)[0] == [left]


@pytest.mark.parametrize("keeps_its_own", [True, False])
def test_generates_end_tokens_end_a_grammars_output_only_where_it_is_complete(
    model, tokenizer, daemon, keeps_its_own
):
    other = tokenizer.encode(" ha")[0]
    texts, _ = generate(
        model,
        tokenizer,
        custom_generate=speculator(tokenizer, daemon),
        draftd_schema=Grammar(Vocabulary.from_tokenizer(tokenizer), json_schema=LAUGH),
        eos_token_id=[tokenizer.eos_token_id] * keeps_its_own + [other],
    )
    assert json.loads(texts[0].removesuffix(" ha")) == LAUGH["const"]


def test_a_row_that_is_cut_off_is_logged_and_costs_the_others_nothing(
    model, tokenizer, daemon, caplog, monkeypatch
):
    monkeypatch.setattr("draftd._log._quiet_until", {})
    ours = {"custom_generate": speculator(tokenizer, daemon), "draftd_schema": LAUGH}
    first_only = [lambda *_: torch.tensor([True, False])]
    texts, _ = generate(model, tokenizer, [QUESTION] * 2, stopping_criteria=first_only, **ours)
    assert json.loads(texts[1]) == LAUGH["const"] != texts[0]
    assert "cut off before its schema was met" in caplog.text


def test_a_schema_that_the_vocabulary_cannot_write_raises(model, tokenizer, daemon):
    grammar = Grammar(Vocabulary([b"", b"", b"", b"a"], [2]), json_schema=LAUGH)
    with pytest.raises(DraftdError, match="no token of this model's vocabulary"):
        generate(
            model, tokenizer, custom_generate=speculator(tokenizer, daemon), draftd_schema=grammar
        )

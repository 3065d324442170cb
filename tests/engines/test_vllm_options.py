"""In vLLM's own server with a real model, each sampling option gives with trees the tokens and the
log-probabilities that it gives with no speculation."""

import pytest
from conftest import started
from engine_server import approximately
from vllm_server import SIDE_BRANCHES, vllm

QUESTION = {
    "messages": [{"role": "user", "content": "Tell me about the sea."}],
    "max_tokens": 40,
    "return_tokens_as_token_ids": True,
}
COMMA, FULL_STOP = 28, 30
OPTIONS = {
    "none": {},
    "seed": {"temperature": 0.8, "seed": 3},
    "top": {"temperature": 0.9, "seed": 3, "top_p": 0.8, "top_k": 5, "min_p": 0.05},
    "repetition_penalty": {"repetition_penalty": 1.3},
    "frequency_penalty": {"frequency_penalty": 1.5},
    "presence_penalty": {"presence_penalty": 2},
    "bad_words": {"bad_words": ["vast, mysterious", "human imagination", "for centuries"]},
    "min_tokens": {"min_tokens": 26, "stop_token_ids": [FULL_STOP]},
    "logit_bias": {"logit_bias": {COMMA: -5}},
    "grammar": {"structured_outputs": {"regex": r"(The sea( [a-z]{1,8}){3,6}\. )+"}},
}


@pytest.fixture(scope="module")
def plain():
    with vllm(None) as server:
        yield server


@pytest.fixture(scope="module")
def usual(plain):
    return plain.scored(**QUESTION)


@pytest.fixture(scope="module")
def server():
    speculation = {"method": "draftd", "num_speculative_tokens": 16}
    settings = {"DRAFTD_SHAPE": "tree", "DRAFTD_LENGTHS": "fixed"}
    with started() as daemon, vllm(speculation, daemon, "DecoyWorker", **settings) as server:
        yield server


def tokens_of(scored):
    return [int(tokens[0].removeprefix("token_id:")) for tokens, _ in scored]


@pytest.mark.parametrize("name", OPTIONS)
def test_whole_engine_follows_an_option_along_side_branches(server, plain, usual, name):
    fields = QUESTION | OPTIONS[name]
    expected = plain.scored(**fields) if OPTIONS[name] else usual
    assert (tokens_of(expected) == tokens_of(usual)) == (name == "none")
    before, hint = server.metric(SIDE_BRANCHES), {"draftd_hint": tokens_of(expected)}
    assert server.scored(**fields, vllm_xargs=hint) == approximately(expected)
    assert server.metric(SIDE_BRANCHES) > before + 2

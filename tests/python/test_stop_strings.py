"""How much of a vLLM request may be published. It needs no running engine."""

import random

import pytest

from draftd.engines.vllm.requests.sharing import length_through_stop


@pytest.mark.parametrize("seed", range(40))
def test_output_is_cut_after_the_token_that_completes_the_first_stop(seed):
    rng = random.Random(seed)
    pieces = [b"a", b"b", b"ab", b"c ", b"\xc3", b"\xa9", b"abcab", b""]

    def decode(tokens):
        return b"".join(pieces[token] for token in tokens).decode(errors="replace")

    tokens = rng.choices(range(len(pieces)), k=rng.choice([0, 1, 30, 1500]))
    starts = (rng.randint(0, len(tokens)) for _ in range(rng.randint(1, 3)))
    stops = [decode(tokens[at : at + rng.choice([3, 12, 400])]).strip("\ufffd ") for at in starts]
    stops = [*filter(None, stops), "never"]
    texts = ((end, decode(tokens[:end])) for end in range(len(tokens) + 1))
    ends = (end for end, text in texts if any(stop in text for stop in stops))
    assert length_through_stop(tokens, stops, decode) == next(ends, len(tokens))

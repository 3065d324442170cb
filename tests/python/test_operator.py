"""What an operator sets in an adapter, and what an adapter tells them."""

import itertools
import logging
from types import SimpleNamespace

import pytest

from draftd import Options, fingerprint
from draftd.engines.common import summary
from draftd.engines.common.bridge import tokenizer_id
from draftd.engines.common.settings import Settings, hint_of

SHARING = ("never", "close", "running")


@pytest.mark.parametrize(("operators", "requests"), list(itertools.product(range(3), repeat=2)))
def test_a_request_may_narrow_sharing_and_never_widen_it(operators, requests):
    settings = Settings.load({"corpus": "c", "publish": SHARING[operators]})
    options = settings.options_for(Options(), {"draftd_publish": SHARING[requests]})
    assert options.publish == SHARING[min(operators, requests)]


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"draftd_publish": "all"}, "draftd_publish must be one of"),
        ({"draftd_pubish": "never"}, "no draftd_pubish"),
        ({"draftd_corpus": ["a"]}, "draftd_corpus must be text"),
        ({"draftd_hint": "secret"}, "draftd_hint must be token ids"),
        ({"draftd_hint": [1.5]}, "draftd_hint must be token ids"),
        ({"draftd_hint": [-4321]}, "draftd_hint holds a number"),
    ],
)
def test_a_requests_wrong_setting_is_named_without_its_tokens(wrong, cause):
    with pytest.raises(ValueError, match=cause) as error:
        Settings().options_for(Options(), wrong), hint_of(wrong)
    assert "secret" not in str(error.value)
    assert "4321" not in str(error.value)


def test_any_tokenizer_lets_an_engine_start(caplog):
    pieces = {0: b"a", 2: b"\xff"}
    with_bytes = SimpleNamespace(get_vocab=lambda: {piece: id for id, piece in pieces.items()})
    tiktoken = SimpleNamespace(n_vocab=3, decode_single_token_bytes=pieces.__getitem__)
    assert tokenizer_id(with_bytes) == fingerprint(tiktoken) != ""
    assert tokenizer_id(object()) == ""
    assert "has no fingerprint" in caplog.text


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ({"drafted_tokens": 9}, "2.50 tokens per step and 8.0 ms per step, over 100 tokens."),
        ({}, "because the daemon found nothing worth drafting."),
        ({"skipped": 3, "timeouts": 1}, "deadline, and the daemon was gone or behind in 3 steps."),
        ({"shadow_steps": 4, "shadow_tokens": 6, "drafted_tokens": 9}, "they would give 1.50."),
    ],
)
def test_the_summary_says_what_drafts_gave_and_why_they_were_missing(counts, words):
    usual = {"generated_tokens": 100, "request_steps": 40}
    timed = {"timed_steps": 10, "step_microseconds": 80_000}
    assert summary.describe(usual | timed | counts).endswith(words)


def test_the_summary_is_of_the_last_minute_with_tokens(monkeypatch, caplog):
    """The engine takes five minutes to start, and is later idle."""
    monkeypatch.setattr(summary, "time", SimpleNamespace(monotonic=lambda: now))
    log = summary.Summary(logging.getLogger("engine"))
    with caplog.at_level(logging.INFO):
        for now in range(0, 900, 10):
            steps = min(max(now - 300, 0), 140)
            log({"generated_tokens": steps * steps, "request_steps": steps, "timeouts": 1})
    assert [message.split()[1] for message in caplog.messages] == ["70.00", "210.00"]

"""What an operator sets in an adapter, and what an adapter tells them."""

import importlib.metadata
import itertools
import logging
from types import SimpleNamespace

import pytest

from draftd import Options, fingerprint
from draftd.engines import summary, versions
from draftd.engines.bridge import tokenizer_id
from draftd.engines.settings import Settings, hint_of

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


def test_the_summary_is_of_the_last_minute(monkeypatch, caplog):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(summary, "time", clock)
    now = 0
    log = summary.Summary(logging.getLogger("engine"))
    with caplog.at_level(logging.INFO):
        for now in range(0, 130, 10):
            log({"generated_tokens": now * now, "request_steps": now})
    assert [message.split()[1] for message in caplog.messages] == ["60.00", "180.00"]


def test_a_changed_hook_is_told_in_one_line(monkeypatch, caplog):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "9.0+cpu")
    versions.require_hooks("vllm", {"json:loads": "s cls"})
    for hooks, cause in (
        ({"json:gone": ""}, "has no json:gone"),
        ({"json:loads": "x"}, "takes no x"),
    ):
        with pytest.raises(
            versions.HookChangedError, match=f"^draftd was tested.* 9.0, .*{cause}$"
        ):
            versions.require_hooks("vllm", hooks)
    versions.warn_if_untested("vllm")
    assert f"tested with vllm {versions.TESTED['vllm']}, and this is 9.0" in caplog.text

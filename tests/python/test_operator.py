"""What an operator sets in an adapter, and what an adapter tells them."""

import itertools
import logging
from types import SimpleNamespace

import numpy as np
import pytest

from draftd import Options, fingerprint
from draftd.engines.common import summary
from draftd.engines.common.bridge import tokenizer_id
from draftd.engines.common.settings import Bounds, Settings, hint_of

SHARING = ("never", "close", "running")


@pytest.mark.parametrize("levels", list(itertools.product(SHARING, repeat=3)))
def test_a_request_and_its_engine_may_narrow_sharing_and_never_widen_it(levels):
    operators, requests, engines = levels
    settings = Settings.load({"corpus": "c", "publish": operators})
    request, bounds = {"draftd_publish": requests}, Bounds(publish=engines)
    options = settings.options_for(Options(), request, bounds=bounds)
    assert options.publish == min(levels, key=SHARING.index)


OWN, NONE = ("globex", "main"), ("globex", "")


@pytest.mark.parametrize(
    ("tenant", "corpus", "by_default", "if_allowed"),
    [
        (..., ..., OWN, OWN),
        ("globex", "main", OWN, OWN),
        ("", ..., OWN, OWN),
        (..., "", NONE, NONE),
        (..., "other", NONE, ("globex", "other")),
        ("acme", ..., NONE, ("acme", "main")),
        ("acme", "main", NONE, ("acme", "main")),
        (0, ..., NONE, ("0", "main")),
    ],
)
def test_a_request_chooses_only_where_the_operator_allows(tenant, corpus, by_default, if_allowed):
    fields = {"draftd_tenant": tenant, "draftd_corpus": corpus}
    request = {name: value for name, value in fields.items() if value is not ...}

    def chosen(load, **more):
        settings = load({"tenant": "globex", "corpus": "main", **more})
        options = settings.options_for(Options(), request)
        assert options.publish == ("running" if options.corpus else "never")
        return options.tenant, options.corpus

    assert chosen(Settings.load) == by_default
    assert chosen(Settings.load, request_corpus="allow") == if_allowed
    assert chosen(Settings.load, request_corpus="ignore") == OWN
    assert chosen(Settings.of_program) == if_allowed
    assert chosen(Settings.of_program, request_corpus="deny") == by_default


def test_prompts_that_differ_only_in_their_images_have_corpora_of_their_own():
    settings = Settings.load({"corpus": "run", "corpus_per": "prompt"})
    plain, cat, dog, same_dog, unknown = (
        settings.options_for(Options(), {}, [1, 2], Bounds(media=media)).corpus
        for media in (b"", b"cat", b"dog", b"dog", None)
    )
    assert len({plain, cat, dog}) == 3
    assert (same_dog, unknown) == (dog, "")


@pytest.mark.parametrize("form", [list, tuple, np.asarray, lambda tokens: [list(tokens)] * 2])
def test_a_hint_is_cut_to_the_engines_context(form):
    assert hint_of({"draftd_hint": form(range(1000))}, 5).tolist() == [0, 1, 2, 3, 4]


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

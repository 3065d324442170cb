"""What the engine adapters share."""

import json
import logging

import pytest
from conftest import LOOP
from prometheus_client import REGISTRY

from draftd import Options
from draftd.engines.common.bridge import Bridge
from draftd.engines.common.metrics import Reporter
from draftd.engines.common.settings import Settings


def bridge_to(daemon, options=None, report=None, **settings):
    chosen = Settings.load({"server": daemon.address, "deadline_ms": 60_000, **settings})
    bridge = Bridge("test", chosen, options or Options(max_draft=3), report)
    assert bridge.drafter.wait_ready(60)
    return bridge


@pytest.mark.parametrize(
    "wrong",
    [
        {"mode": "of"},
        {"deadline_ms": "soon"},
        {"draft_cost": -1},
        {"sever": "x"},
        {"corpus": "c", "policy": "ngram"},
    ],
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        Settings.load(wrong)


def test_a_setting_of_null_is_not_given():
    assert Settings.load({"corpus": None, "deadline_ms": None}) == Settings()


def test_a_request_chooses_its_corpus_unless_the_operator_forbids_it():
    def chosen(request, **settings):
        options = Settings.load(settings).options_for(Options(), request)
        return options.corpus, options.publish

    for rule, tenant in ("allow", "b"), ("ignore", "a"):
        settings = Settings.load({"tenant": "a", "request_corpus": rule})
        assert settings.options_for(Options(), {"draftd_tenant": "b"}).tenant == tenant
    assert chosen({}) == ("", "never")
    assert chosen({}, corpus="all") == ("all", "running")
    assert chosen({"draftd_corpus": ""}, corpus="all") == ("", "never")
    assert chosen({"draftd_corpus": "a", "draftd_publish": "never"}) == ("a", "never")
    assert chosen({"draftd_corpus": "a"}, corpus="all", request_corpus="ignore") == (
        "all",
        "running",
    )


@pytest.mark.parametrize(
    "wrong",
    [
        {"draftd_hint": "text"},
        {"draftd_hint": [2**70]},
        {"draftd_hint": [-5]},
        {"draftd_publish": 3},
        {"draftd_corpus": "x" * 999},
        ["list"],
    ],
)
def test_a_users_wrong_choice_costs_only_that_requests_drafts(daemon, wrong):
    bridge = bridge_to(daemon, corpus="c")
    bridge.open(1, LOOP, wrong)
    bridge.open(2, LOOP, None)
    assert bridge.step([1, 2], [1, 1], [13, 13]).counts.tolist() == [0, 3]


@pytest.mark.parametrize("tree", [False, True])
def test_shadow_mode_counts_the_steps_that_a_replay_takes(daemon, sample, tmp_path, tree):
    lines = sample.read_text().splitlines()[:6]
    (tmp_path / "trace").write_text("\n".join(lines))
    bridge = bridge_to(daemon, Options(max_draft=8, tree=tree), mode="shadow", policy="blend")
    for id, recording in enumerate(map(json.loads, lines)):
        bridge.open(id, recording["prompt"], None)
        for token in recording["response"][:-1]:
            assert not bridge.step([id], [1], [token]).counts.any()
        bridge.close(id, recording["response"][-1:])
    replay = daemon.json("replay", tmp_path / "trace", *["--tree"] * tree)
    assert bridge.totals()["shadow_steps"] == pytest.approx(replay["steps"], rel=0.02)


def test_counts_reach_the_engines_prometheus_registry(daemon):
    bridge = bridge_to(daemon, report=Reporter(logging.getLogger()))
    bridge.open(1, LOOP, None)
    bridge.step([1], [0], [])
    assert REGISTRY.get_sample_value("draftd_client_drafted_tokens_total") == 3

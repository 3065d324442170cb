"""What the engine adapters share."""

import json
import logging

import pytest
from conftest import LOOP
from prometheus_client import REGISTRY

from draftd import Connection, Options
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


def test_one_line_tells_the_operator_how_to_let_requests_choose(daemon, caplog):
    bridge = bridge_to(daemon, tenant="globex", corpus="main")
    bridge.open(1, LOOP, {"draftd_corpus": ""})
    assert "DRAFTD_REQUEST_CORPUS" not in caplog.text
    for id in range(2, 5):
        bridge.open(id, LOOP, {"draftd_tenant": f"tenant {id}", "draftd_corpus": "main"})
    assert caplog.text.count("DRAFTD_REQUEST_CORPUS=allow") == 1
    assert bridge.step([2], [1], [13]).counts.tolist() == [3]
    connection = Connection(daemon.address)
    assert connection.corpora("globex") == connection.corpora("tenant 2") == []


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
    bridge = bridge_to(daemon, corpus="c", request_corpus="allow")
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

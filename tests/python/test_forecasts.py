"""Forecasts through the Python client, draftctl and the metrics."""

import json

import numpy as np
import pytest
from conftest import ROOT, eventually, started

from draftd import Drafter, Options, Recovery, Source

PROMPT = [1, 2, 3, 4, 5, 6]
# The model rejected this draft in favour of 20, and said what would follow each of its tokens.
TOKENS, PARENTS = [90, 20, 21, 22], [-1, 0, 1, 2]
TOP_TOKENS = [[20, 7], [20, 7], [21, 7], [22, 7], [23, 7]]
TOP_LOGITS = [[9.0, 0.0]] * 5


def connected(daemon):
    options = Options(max_draft=3, vocab_size=100)
    drafter = Drafter(daemon.address, options, deadline=60, recovery=Recovery(jitter=0))
    assert drafter.wait_ready(60)
    return drafter


def begin(drafter, id, top_tokens=TOP_TOKENS):
    drafter.open(id, PROMPT)
    drafter.forecast([id], [4], TOKENS, PARENTS, top_tokens, TOP_LOGITS)
    drafter.append([id], [1], [20])


@pytest.mark.usefixtures("transport")
def test_each_row_goes_to_its_own_request(daemon):
    drafter = connected(daemon)
    for id in 1, 2, 3:
        drafter.open(id, PROMPT)
    tops = [[20, 7], *TOP_TOKENS, [20, 7], [20, 7], [40, 7]]
    logits = np.array([[9, 0]] * 9, np.float16)
    drafter.forecast([3, 1, 2], [0, 4, 2], [*TOKENS, 91, 20], [*PARENTS, -1, 0], tops, logits)
    drafts = drafter.step([1, 2, 3], [1, 1, 1], [20, 20, 20], max_draft=[3, 1, 3])
    assert (drafts[0].tolist(), drafts[1].tolist()) == ([21, 22, 23], [40])
    assert drafts.sources[0] == Source.FORECAST
    assert all(drafts[2] <= 20)


def test_bad_ones_cost_their_request_nothing_else(daemon, caplog):
    drafter = connected(daemon)
    begin(drafter, 1, [[100, 7]] * 5)
    begin(drafter, 2)
    drafter.forecast([9], [0], [], [], [[1]], [[0.0]])
    assert drafter.submit([1, 2]).result()[1].tolist() == [21, 22, 23]
    assert "top_tokens[0]" in str(drafter.error(1))
    assert "forecasts were dropped" in caplog.text
    assert drafter.step([1], [2], [1, 2])[0].tolist() == [3, 4, 5]
    assert (drafter.stats.row_errors, drafter.stats.reopens, drafter.stats.faults) == (2, 0, 0)
    with pytest.raises(ValueError, match="a forecast for each id and each token"):
        drafter.forecast([2], [4], TOKENS, PARENTS, TOP_TOKENS[:4], TOP_LOGITS[:4])


def test_unsent_ones_go_with_the_text_that_they_were_for(daemon):
    drafter = connected(daemon)
    begin(drafter, 1)
    drafter.open(1, [*PROMPT, 20])
    begin(drafter, 2)
    drafter.truncate(2, 3)
    drafts = drafter.step([1, 2], [0, 4], [4, 5, 6, 20])
    assert all(drafts.tokens <= 20)
    assert drafter.stats.row_errors == 0


def test_they_give_way_to_text_in_a_full_message():
    with started("--max-message-bytes", "64KiB") as daemon:
        drafter, ids = connected(daemon), range(1, 21)
        for id in ids:
            drafter.open(id, PROMPT)
            top = np.full((129, 8), 1)
            drafter.forecast([id], [128], [1] * 128, range(-1, 127), top, np.zeros(top.shape))
        drafts = drafter.step(ids, [2] * 20, [1, 2] * 20)
        assert drafts.counts.tolist() == [3] * 20
        assert (drafter.stats.row_errors, drafter.stats.faults) == (0, 0)


def test_older_weights_draft_as_if_there_were_none():
    with started("--weights", ROOT / "tests/data/v2-cf0c461.weights") as daemon:
        assert "forecasts are ignored" in daemon.log
        drafter = connected(daemon)
        begin(drafter, 1)
        assert all(drafter.submit([1]).result().tokens <= 20)
        assert drafter.stats.row_errors == 0


@pytest.mark.parametrize("version", range(1, 5))
def test_weights_of_every_version_weigh_a_head(tmp_path, version):
    tops = {"top_tokens": [[20, 7], [21, 7], [22, 7]], "top_logits": TOP_LOGITS[:3]}
    line = {"head": True, "length": 6, "tokens": [20, 21], "parents": [-1, 0]} | tops
    (path := tmp_path / "passes.jsonl").write_text(json.dumps(line))
    weights = ROOT / f"tests/data/v{version}.weights"
    with started("--weights", weights, "--metrics-listen", "127.0.0.1:0") as daemon:
        (drafter := connected(daemon)).open(1, PROMPT)
        drafter.forecast([1], [2], [20, 21], [-1, 0], *tops.values(), head=True)
        assert drafter.submit([1]).result()[0].tolist() == [20, 21, 22]
        command = "draft", "--tokens", "1,2,3,4,5,6", "--max-draft", 3, "--forecasts", path
        assert daemon.json(*command)["tokens"] == [20, 21, 22]
        eventually(lambda: daemon.metric("head_forecasts_total", fate="kept") == 6)


def test_draftctl_explains_them_and_the_metrics_count_them(tmp_path):
    line = {"length": 6, "tokens": TOKENS, "parents": PARENTS, "note": "an extra key"}
    line |= {"top_tokens": TOP_TOKENS, "top_logits": TOP_LOGITS}
    (path := tmp_path / "passes.jsonl").write_text(f"\ufeff{json.dumps(line)}\r\n\r\n")
    command = "draft", "--tokens", "1,2,3,4,5,6,20", "--max-draft", 3, "--forecasts", path
    with started("--metrics-listen", "127.0.0.1:0") as daemon:
        origins = daemon.json(*command, "--explain")["origins"]
        assert [(each["token"], each["source"]) for each in origins] == [
            (token, "forecast") for token in (21, 22, 23)
        ]
        eventually(lambda: daemon.metric("forecasts_total", fate="kept") == 5)
        eventually(lambda: daemon.metric("forecast_tokens_total", fate="drafted") == 3)
        for change, cause in [
            ({"top_logits": "high"}, 'line 1: "top_logits" is not'),
            ({"parents": [-1]}, "line 1: it needs a parent for each token"),
            ({"length": 8}, "line 1: forecasts.lengths is 8"),
            ({"head": 1}, 'line 1: "head" is not true or false'),
        ]:
            path.write_text(json.dumps(line | change))
            assert cause in daemon.error(*command)

"""Drafts do not change by accident, and older weights keep what they gave.

A digest is a hash of all the drafts of a replay, with their parents and probabilities. Change one
only together with a deliberate change to a policy or to the built-in weights.
"""

import json
import shutil

import pytest
from conftest import ROOT, started

DATA = ROOT / "tests/data"
RECORDED = json.loads((DATA / "digests.json").read_text())
RELEASED = "--weights", DATA / "v2-cf0c461.weights"
# The state folder has one corpus, into which the sample's first 12 lines were loaded.
RESTORED = "--corpus kept --publish never --tree --max-draft 16"


@pytest.mark.parametrize(("flags", "digest"), RECORDED["cf0c461"].items())
def test_the_released_weights_draft_what_they_did_and_lose_under_1_percent(sample, flags, digest):
    with started(*RELEASED) as daemon:
        replay = daemon.json("replay", sample, *flags.split())
    assert replay["digest"] == digest
    if "ngram" not in flags and "automaton" not in flags:  # Those have the release's digests.
        assert replay["tokens_per_step"] >= 0.99 * RECORDED["cf0c461 tokens per step"][flags]


@pytest.mark.parametrize(
    "weights",
    [(), *(("--weights", DATA / f"v{n}.weights") for n in (3, 4))],
    ids=["built-in", "v3", "v4"],
)
@pytest.mark.parametrize(("flags", "digest"), RECORDED["v3"].items())
def test_weights_of_versions_3_and_4_draft_what_they_did(sample, weights, flags, digest):
    with started(*weights) as daemon:
        assert daemon.json("replay", sample, *flags.split())["digest"] == digest


@pytest.mark.parametrize(("flags", "digest"), RECORDED["v2"].items())
def test_weights_of_version_2_draft_what_they_did(sample, flags, digest):
    with started("--weights", DATA / "v2.weights") as daemon:
        assert daemon.json("replay", sample, *flags.split())["digest"] == digest


@pytest.mark.parametrize(("flags", "before"), RECORDED["v1 tokens per step"].items())
def test_weights_of_version_1_lose_at_most_2_percent_by_being_widened(sample, flags, before):
    with started("--weights", DATA / "v1.weights") as daemon:
        assert daemon.json("replay", sample, *flags.split())["tokens_per_step"] >= 0.98 * before


def test_an_old_snapshot_drafts_what_it_did(sample, tmp_path):
    shutil.copytree(DATA / "state-3146e36", tmp_path / "state")
    with started(*RELEASED, "--state-dir", tmp_path / "state") as daemon:
        replay = daemon.json("replay", sample, *RESTORED.split())
        assert replay["digest"] == RECORDED["state-3146e36"]

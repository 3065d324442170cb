"""With its weights, drafts are those of release 3146e36, which recorded every digest but "v2".

A digest is a hash of all the drafts of a replay, with their parents and probabilities. Change one
only together with a deliberate change to a policy.
"""

import json
import shutil

import pytest
from conftest import ROOT, started

DATA = ROOT / "tests/data"
DIGESTS = json.loads((DATA / "digests.json").read_text())
# The state folder has one corpus, into which the release loaded the sample's first 12 lines.
RESTORED = "--corpus kept --publish never --tree --max-draft 16"


@pytest.mark.parametrize("flags", DIGESTS["replays"])
def test_a_replay_drafts_what_it_always_has(sample, flags):
    with started("--weights", DATA / "v1.weights") as daemon:
        assert daemon.json("replay", sample, *flags.split())["digest"] == DIGESTS["replays"][flags]


@pytest.mark.parametrize("flags", DIGESTS["v2"])
def test_weights_of_version_2_draft_what_they_did(sample, flags):
    with started("--weights", DATA / "v2.weights") as daemon:
        assert daemon.json("replay", sample, *flags.split())["digest"] == DIGESTS["v2"][flags]


def test_a_snapshot_of_the_release_drafts_what_it_did(sample, tmp_path):
    shutil.copytree(DATA / "state-3146e36", tmp_path / "state")
    with started("--state-dir", tmp_path / "state", "--weights", DATA / "v1.weights") as daemon:
        replay = daemon.json("replay", sample, *RESTORED.split())
        assert replay["digest"] == DIGESTS["state-3146e36"]

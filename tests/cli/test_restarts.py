"""Real daemons that stop, die and start again on one state folder."""

import json
import os
import random
import resource
import shutil
import stat
import subprocess
import time
from contextlib import suppress

import numpy as np
import pytest
from conftest import BUILD, ROOT, eventually, run, started

from draftd import Connection, Drafter, Options, _wire


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def daemon(state):
    with started("--state-dir", state) as running:
        yield running


def first_tokens(daemon, tokens, *flags):
    return daemon.json("draft", "--tokens", tokens, "--corpus", "c", "--max-draft", 2, *flags)[
        "tokens"
    ]


def exported_tokens(daemon, name, tenant):
    request = _wire.message("ExportRequest")(name=name, tenant=tenant).SerializeToString()
    with Connection(daemon.address).channel() as channel:
        messages = channel.unary_stream("/draftd.v1.Corpora/Export")(request, 60)
        return [
            np.frombuffer(document.tokens, np.int32).tolist()
            for message in messages
            for document in _wire.message("LoadRequest").FromString(message).documents
        ]


def publish(daemon):
    drafter = Drafter(daemon.address, Options(corpus="c", publish="close"), deadline=60)
    assert drafter.wait_ready(60)
    drafter.open(1, [7])
    drafter.submit([1]).result()
    drafter.append([1], [4], [81, 82, 83, 84])
    drafter.close(1)
    drafter.submit(wait_for_index=True).result()
    return drafter


def test_published_text_outlives_a_sigterm_with_streams_open(daemon, state):
    drafter = publish(daemon)
    assert first_tokens(daemon, "81,82") == [83, 84]
    daemon.process.terminate()
    assert daemon.process.wait(timeout=60) == 0
    daemon.start()
    assert first_tokens(daemon, "81,82") == [83, 84]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (state, *state.glob("*.corpus"))] == [
        0o700,
        0o600,
    ]
    drafter.shutdown()


def test_published_text_is_saved_now_and_then(state):
    with started("--state-dir", state, "--snapshot-seconds", "1") as daemon:
        publish(daemon)
        eventually(lambda: any(path.stat().st_size > 200 for path in state.glob("*.corpus")))
        daemon.start()
        assert first_tokens(daemon, "81,82") == [83, 84]


def test_a_load_and_a_drop_are_on_disk_when_they_are_acknowledged(daemon):
    connection = Connection(daemon.address)
    connection.load_corpus("c", [[1, 2, 3]])
    daemon.start()
    assert first_tokens(daemon, "1,2")[0] == 3
    connection.drop_corpus("c")
    daemon.start()
    assert connection.corpora() == []


def test_a_damaged_snapshot_is_set_aside_whole_and_the_others_are_restored(daemon, state):
    connection = Connection(daemon.address)
    connection.load_corpus("c", [[81, 82, 83, 84]])
    (path,) = state.glob("*.corpus")
    connection.load_corpus("d", [[1]])
    damaged = bytearray(path.read_bytes())
    damaged[-5] ^= 1
    path.write_bytes(damaged)
    daemon.start()
    assert "set aside" in daemon.log
    assert [corpus.name for corpus in connection.corpora()] == ["d"]
    connection.load_corpus("c", [[5]])
    assert [aside.read_bytes() for aside in state.glob("*.aside-*")] == [damaged]


def test_killed_at_any_point_of_a_snapshot_it_has_the_old_corpus_or_the_new(
    daemon, state, tmp_path
):
    connection, rng = Connection(daemon.address), random.Random(1)
    (tmp_path / "more").write_text(json.dumps({"tokens": list(range(319_999))}))
    command = [BUILD / "bin/draftctl", "--server", daemon.address, "corpus", "add", "c"]

    def on_disk():
        with suppress(FileNotFoundError):
            return sum(path.stat().st_size for path in state.glob("*.corpus*"))

    size = caught_writing = 0
    for _ in range(15):
        before = on_disk()
        with subprocess.Popen(
            [*command, tmp_path / "more"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as add:
            while add.poll() is None and on_disk() == before:
                pass
            time.sleep(rng.choice([0, 0, 0.002, 0.05]))
            daemon.kill()
        daemon.start()
        grown = sum(corpus.tokens for corpus in connection.corpora()) - size
        assert grown in ((320_000,) if add.returncode == 0 else (0, 320_000))
        assert {path.suffix for path in state.glob("*.*")} <= {".corpus"}
        caught_writing += grown == 0
        size += grown
    assert caught_writing > 0


def test_a_clean_stop_saves_a_corpus_for_each_of_many_prompts(daemon):
    with Drafter(daemon.address, deadline=60) as drafter:
        assert drafter.wait_ready(60)
        for ids in np.arange(20_000).reshape(-1, 500):
            for id in ids.tolist():
                drafter.open(id, [7], Options(corpus=str(id), publish="close"))
            drafter.submit(ids).result()
            drafter.append(ids, np.ones_like(ids), ids)
            for id in ids.tolist():
                drafter.close(id)
            drafter.submit().result()
    daemon.process.terminate()
    assert daemon.process.wait(timeout=60) == 0
    daemon.start()
    assert [corpus.tokens for corpus in Connection(daemon.address).corpora()] == [32] * 20_000


def test_a_disk_that_takes_no_more_is_reported_and_serving_goes_on(daemon, tmp_path):
    Connection(daemon.address).load_corpus("c", [[1, 2, 3]])
    (tmp_path / "more").write_text(json.dumps({"tokens": list(range(100, 2000))}))
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
    assert "not yet on disk" in daemon.error("corpus", "add", "c", tmp_path / "more")
    assert first_tokens(daemon, "100,101") == [102, 103]
    daemon.process.terminate()
    assert daemon.process.wait(timeout=60) == 1
    daemon.start()
    assert (first_tokens(daemon, "1,2")[0], first_tokens(daemon, "100,101")) == (3, [])


@pytest.mark.parametrize(
    ("memory", "count", "prompt", "hint"), [("256MiB", 129, 65_536, 0), ("512MiB", 17, 1, 10**6)]
)
def test_a_burst_of_requests_leaves_a_load_whole(state, memory, count, prompt, hint):
    rng = np.random.default_rng(1)
    with started("--state-dir", state, "--memory", memory) as daemon:
        loaded = np.arange(3_000_000).reshape(300, -1)
        Connection(daemon.address).load_corpus("c", loaded)
        with Drafter(daemon.address, deadline=60) as drafter:
            assert drafter.wait_ready(60)
            for id in range(count):
                drafter.open(id, rng.integers(50_000, size=prompt), hint=rng.integers(9, size=hint))
                drafter.submit([id]).result()
            assert daemon.requests() < count, "some were refused"
        for _ in range(2):
            assert exported_tokens(daemon, "c", "") == loaded.tolist()
            assert eventually(lambda: first_tokens(daemon, "2000100,2000101"))[0] == 2_000_102
            daemon.process.terminate()
            assert daemon.process.wait(timeout=60) == 0
            daemon.start()


def test_a_second_daemon_is_refused_and_a_dead_ones_socket_is_taken_over(daemon, state, tmp_path):
    for flags in (
        ["--listen", daemon.address],
        ["--listen", f"unix:{tmp_path}/s", "--state-dir", state],
    ):
        second = run("draftd", *flags)
        assert second.returncode == 1
        assert "another daemon is using" in second.stderr
    assert daemon.json("health")["status"] == "SERVING"
    daemon.start()
    assert daemon.json("health")["status"] == "SERVING"


def test_a_corpus_is_exported_and_imported_under_another_name(daemon, tmp_path):
    connection = Connection(daemon.address)
    loaded = connection.load_corpus("old", [[81, 82, 83, 84], range(100, 99_000)], tokenizer_id="t")
    daemon.json("corpus", "export", "old", tmp_path / "file")
    assert "no corpus" in daemon.error("corpus", "export", "none", tmp_path / "file")
    whole = (tmp_path / "file").read_bytes()
    (tmp_path / "cut").write_bytes(whole[:-1])
    assert "cut short" in daemon.error("corpus", "import", "c", tmp_path / "cut")
    assert daemon.json("corpus", "import", "c", tmp_path / "file")["tokens"] == loaded.tokens
    assert first_tokens(daemon, "81,82", "--tokenizer-id", "t") == [83, 84]


def test_an_export_of_version_1_is_imported(daemon):
    assert daemon.json("corpus", "import", "c", ROOT / "tests/data/v1.export")["tokens"] == 64
    assert first_tokens(daemon, "81,82", "--tokenizer-id", "t") == [83, 84]


def test_a_state_folder_of_version_1_opens(state):
    shutil.copytree(ROOT / "tests/data/state-v1", state)
    with started("--state-dir", state) as daemon:
        assert first_tokens(daemon, "81,82", "--tenant", "a", "--tokenizer-id", "t") == [83, 84]
        assert first_tokens(daemon, "5,6", "--tenant", "a", "--tokenizer-id", "t")[0] == 2**31 - 1


@pytest.mark.parametrize("name", ["state-v1", "state-v2", "state-v3"])
def test_the_log_says_when_a_state_folder_may_hold_prompts(state, name):
    shutil.copytree(ROOT / "tests/data" / name, state)
    with started("--state-dir", state) as daemon:
        assert ("drop each one and load it again" in daemon.log) == (name != "state-v3")


@pytest.mark.parametrize("name", ["state-v1", "state-3146e36", "state-v2", "state-v3"])
def test_a_state_folder_of_any_version_is_imported_and_added_to_whole(state, tmp_path, name):
    shutil.copytree(ROOT / "tests/data" / name, state)
    (path,) = state.glob("*.corpus")
    tenant = "a" if name == "state-v1" else ""
    with started("--state-dir", state) as daemon:
        connection = Connection(daemon.address)
        (corpus,) = connection.corpora(tenant=tenant)
        assert daemon.json("corpus", "import", "copy", path)["tokens"] == corpus.tokens > 0
        daemon.json("corpus", "drop", "copy")
        daemon.json("corpus", "export", corpus.name, tmp_path / "before", "--tenant", tenant)
        connection.load_corpus(corpus.name, [[1]], tenant=tenant, tokenizer_id=corpus.tokenizer_id)
        daemon.start()
        assert path.read_bytes()[8] == 3
        daemon.json("corpus", "export", corpus.name, tmp_path / "after", "--tenant", tenant)
    # Each is one message, after a preamble and a frame's header, and ends with a few flags.
    assert (tmp_path / "before").read_bytes()[32:-8] in (tmp_path / "after").read_bytes()
    assert (tmp_path / "after").stat().st_size == (tmp_path / "before").stat().st_size + 8


@pytest.mark.parametrize("name", ["state-v1", "state-3146e36", "state-v2", "state-v3"])
def test_loaded_text_in_a_state_folder_of_any_version_outlasts_published_text(state, name):
    shutil.copytree(ROOT / "tests/data" / name, state)
    tenant = "a" if name == "state-v1" else ""
    with started("--state-dir", state, "--max-corpus-bytes", "64KiB") as daemon:
        connection = Connection(daemon.address)
        (corpus,) = connection.corpora(tenant=tenant)
        before = exported_tokens(daemon, corpus.name, tenant)
        options = Options(
            corpus=corpus.name, tenant=tenant, tokenizer_id=corpus.tokenizer_id, publish="close"
        )
        with Drafter(daemon.address, options, deadline=60) as drafter:
            assert drafter.wait_ready(60)
            for id in range(50):
                drafter.open(id, [7])
                drafter.submit([id]).result()
                drafter.append([id], [200], [10**6 + id] * 200)
                drafter.close(id)
                drafter.submit(wait_for_index=True).result()
        after = exported_tokens(daemon, corpus.name, tenant)
    assert [10**6 + 49] * 200 in after
    assert [10**6] * 200 not in after
    # Version 3 knows that its last passage was published.
    loaded = before[:-1] if name == "state-v3" else before
    assert [text for text in after if text in before] == loaded


def test_a_disk_that_hangs_does_not_keep_it_from_exiting_by_the_deadline(state):
    with started("--state-dir", state, "--shutdown-seconds", "1") as daemon:
        Connection(daemon.address).load_corpus("c", [[1, 2]])
        (file,) = state.glob("*.corpus")
        file.unlink()
        os.mkfifo(file)
        publish(daemon)
        daemon.process.terminate()
        assert daemon.process.wait(timeout=60) == 1
        assert "still stopping after 1 seconds" in daemon.later_log()


def test_corpora_are_restored_where_they_only_just_fit(state):
    with started("--state-dir", state) as daemon:
        for name in "ab":
            Connection(daemon.address).load_corpus(name, [range(17_000)])
    with started("--state-dir", state, "--memory", "1MiB") as daemon:
        assert [corpus.tokens for corpus in Connection(daemon.address).corpora()] == [17_024] * 2

import signal

import pytest
from conftest import LOOP, run, started, started_on_tcp

from draftd import Drafter, Options


def test_auto_says_which_device_it_chose_and_why(daemon):
    health = daemon.json("health")
    assert health["status"] == "SERVING"
    assert f"device {health['device']}, because {health['device_reason']}" in daemon.log


@pytest.mark.parametrize(
    ("flags", "causes"),
    [
        (["--device", "cuda:99"], ["no usable CUDA GPU"]),
        (["--device", "tpu"], ["tpu", "auto, cpu, cuda"]),
        (["--min-ngram", 5, "--max-ngram", 3], ["--min-ngram 5", "--max-ngram 3"]),
        (["--max-request-tokens", 0], ["max_request_tokens is 0"]),
        (["--max-buffered-bytes", "1MiB"], ["--max-buffered-bytes", "--max-message-bytes"]),
        (["--memory", "lots"], ["--memory"]),
        (["--memory", "-1"], ["--memory", "negative"]),
        (["--memory", "0"], ["memory is 0"]),
        (["--memory", "8"], ["memory is 8"]),
        (["--tenant-memory", "8"], ["tenant_memory is 8"]),
        (["--max-buffered-bytes", "-1"], ["--max-buffered-bytes", "negative"]),
        (["--max-corpus-bytes", "-1GiB"], ["--max-corpus-bytes", "negative"]),
        (["--listen", "localhost"], ["HOST:PORT"]),
        (["--listen", "127.0.0.1:99999"], ["HOST:PORT"]),
        (["--listen", "unix:/no/such/folder/socket"], ["/no/such/folder", "No such file"]),
        (["--listen", "0.0.0.0:0"], ["other machines", "--allow-insecure"]),
        (["--listen", "127.0.0.1:0"], ["other users", "--credentials", "--allow-insecure"]),
        (["--listen", "localhost:0"], ["other users", "leave out --listen"]),
        (["--listen", "[::1]:0"], ["other users"]),
        (["--listen", "unix-abstract:0"], ["--allow-insecure"]),
        (["--socket-mode", "rw"], ["--socket-mode"]),
        (["--credentials", ""], ["--credentials"]),
        (["--state-dir", "/no/such/folder"], ["cannot make /no/such/folder"]),
    ],
)
def test_bad_flags_stop_start_up_and_are_named(flags, causes):
    result = run("draftd", *flags)
    assert result.returncode > 0
    for cause in causes:
        assert cause in result.stderr


def test_flags_set_the_defaults_and_limits():
    flags = ["--policy", "ngram", "--max-draft", "2", "--memory", "3MiB", "--lease-seconds", "7"]
    with started(*flags) as daemon:
        limits = daemon.json("health")["limits"]
        assert (limits["memory_bytes"], limits["lease_seconds"]) == (3 << 20, 7)
        assert daemon.json("draft", "--tokens", "1,2,3,4,1")["tokens"] == [2, 3]


def test_serves_tcp_and_does_not_share_its_port():
    with started_on_tcp() as daemon:
        assert daemon.json("draft", "--tokens", "1,2,1")["tokens"][0] == 2
        assert (
            "cannot listen" in run("draftd", "--allow-insecure", "--listen", daemon.address).stderr
        )


def test_sigterm_ends_it_cleanly_and_no_token_was_logged(daemon):
    daemon.json("draft", "--tokens", "987654321,2,987654321")
    daemon.error("draft", "--tokens", "987654321", "--vocab-size", 5)
    daemon.process.send_signal(signal.SIGTERM)
    assert daemon.process.wait(timeout=30) == 0
    assert "987654321" not in daemon.later_log()


def test_streams_are_served_whether_or_not_they_poll_and_sigterm_ends_them():
    with started("--polling-streams", "1", "--cpu-threads", "3") as daemon:
        drafters = [Drafter(daemon.address, Options(max_draft=3), deadline=60) for _ in range(3)]
        for id in range(20):
            for drafter in drafters:
                assert drafter.wait_ready(60)
                drafter.open(id, LOOP)
                assert drafter.submit(range(id + 1)).result().tokens.tolist() == [13, 14, 15] * (
                    id + 1
                )
        daemon.process.send_signal(signal.SIGTERM)
        assert daemon.process.wait(timeout=30) == 0
        assert "warning" not in daemon.later_log()

"""draftctl top, while a client steps."""

import json
import os
import pty
import subprocess

from conftest import BUILD, eventually, run

import draftd


def watching(daemon, *flags, **options):
    command = [BUILD / "bin/draftctl", "--server", daemon.address, "top", "--interval=0.05", *flags]
    return subprocess.Popen(command, text=True, **{"stdout": subprocess.PIPE} | options)


def test_a_frame_shows_what_has_happened_since_the_last(daemon):
    draftd.Connection(daemon.address).load_corpus("notes", [[1, 2, 3]])
    options = draftd.Options(max_draft=2, policy="automaton")
    with (
        draftd.Drafter(daemon.address, options=options, deadline=60, name="engine") as drafter,
        watching(daemon, "--json") as top,
    ):
        try:
            assert drafter.wait_ready(60)
            drafter.open(7, [1, 2, 3, 1, 2, 3])
            frames = map(json.loads, top.stdout)

            def busy_frame():
                drafter.step([7], [3], [1, 2, 3])
                frame = next(frames)
                return any(client["tokens_per_step"] for client in frame["clients"]) and frame

            frame = eventually(busy_frame)
            (client,) = frame["clients"]
            assert client["id"].startswith("engine")
            assert (client["requests"], client["errors"]) == (1, 0)
            assert (client["tokens_per_step"], client["draft_length"]) == (3, 2)
            assert 0 < client["p50_us"] <= client["p99_us"]
            assert [corpus["name"] for corpus in frame["corpora"]] == ["notes"]
            eventually(lambda: next(frames)["clients"][0]["tokens_per_step"] is None)

            daemon.kill()
            eventually(lambda: "error" in next(frames))
            daemon.start()
            eventually(lambda: next(frames).get("corpora") == [])
        finally:
            top.kill()


def test_a_terminal_is_redrawn_with_what_fits_and_names_stay_text(daemon):
    for number in range(10):
        draftd.Connection(daemon.address).load_corpus(f"\x1b[2J{number}", [[1, 2, 3]])
    terminal, screen = pty.openpty()
    with watching(daemon, "--count=2", stdout=screen) as top:
        assert top.wait() == 0
    shown = os.read(terminal, 1 << 16).decode()
    os.close(terminal)
    os.close(screen)
    assert shown.startswith("\x1b[H\x1b[J")
    assert "\x1b[2J" not in shown
    assert "corpora not shown  2" in shown


def test_with_no_daemon_it_says_so(tmp_path):
    result = run("draftctl", "--server", f"unix:{tmp_path}/none", "top")
    assert result.returncode == 1
    assert "no answer from a daemon" in result.stderr

"""What an engine's own process does to its Drafter: forks, interrupts, bad tokens, and exits."""

import contextlib
import logging
import multiprocessing
import random
import signal
import subprocess
import sys
import threading
import time

import pytest
from conftest import LOOP, eventually, started
from test_drafter import EXACT, connected, drafts

from draftd import Drafter, Options

pytestmark = pytest.mark.usefixtures("transport")


def loop_from(base):
    return [base + token - 10 for token in LOOP]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_each_get_their_own_drafts_and_the_parent_goes_on(daemon):
    drafter = connected(daemon, Options(policy="automaton", max_draft=3), jitter=0)
    drafter.open(9, LOOP)
    assert drafts(drafter, [9]) == [[13, 14, 15]]
    parent = drafter.client_id

    def work(base):
        for _ in range(200):
            drafter.open(1, loop_from(base))
            assert drafts(drafter, [1, 9]) == [[base + 3, base + 4, base + 5], [13, 14, 15]]
        assert drafter.client_id != parent
        drafter.shutdown(60)

    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=work, args=(base,), daemon=True) for base in (200, 300)]
    for worker in workers:
        worker.start()
    for worker in workers:
        assert drafts(drafter, [9]) == [[13, 14, 15]]
        worker.join(60)
        assert worker.exitcode == 0
    assert drafts(drafter, [9]) == [[13, 14, 15]]
    assert (drafter.stats.reopens, daemon.requests()) == (0, 1)


@contextlib.contextmanager
def interrupted_after(seconds):
    old = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012  It may come before the next line.
            signal.setitimer(signal.ITIMER_REAL, seconds)
            yield
    finally:
        signal.signal(signal.SIGALRM, old)


def test_wherever_an_interrupt_lands_no_request_gets_anothers_draft(daemon):
    drafter, rng = connected(daemon, Options(policy="automaton", max_draft=3)), random.Random(1)
    bases = iter(range(100, 10**9, 10))

    def check():
        drafter.open(1, loop_from(base := next(bases))[:-1])
        assert drafter.step([1], [1], [base + 2])[0].tolist() == [base + 3, base + 4, base + 5]

    old = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(400):
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 2e-3))
                for _ in range(1000):
                    check()
                time.sleep(1)
            except KeyboardInterrupt:
                check()
    finally:
        signal.signal(signal.SIGALRM, old)


def test_a_long_wait_can_be_interrupted(daemon):
    drafter = connected(daemon, deadline=600, patience=600)
    drafter.open(1, LOOP)
    daemon.stop()
    for wait in drafter.submit([1]).result, lambda: drafter.wait_ready(600), drafter.submit:
        with interrupted_after(0.1):
            wait()
    daemon.resume()
    assert drafts(drafter, [1]) == [[13, 14, 15]]


@pytest.mark.parametrize("bad", [-1, 100, 2**32 + 13])
def test_an_append_with_a_bad_token_is_left_out_and_its_request_goes_on(daemon, caplog, bad):
    drafter = connected(daemon)
    for id in 1, 2:
        drafter.open(id, LOOP)
    result = drafter.step([1, 2], [2, 1], [13, bad, 13])
    assert result.tokens.tolist() == [13, 14, 15, 14, 15, 16]
    assert drafter.lengths([1, 2]).tolist() == [8, 9]
    assert (drafter.error(1).code, drafter.error(2)) == ("INVALID_ARGUMENT", None)
    assert "request 1: nothing was appended" in caplog.text
    assert drafter.step([1], [1], [13])[0].tolist() == [14, 15, 16]


def test_a_prompt_with_a_bad_token_drafts_once_that_is_cut_off(daemon):
    drafter = connected(daemon)
    drafter.open(1, [*LOOP, -1])
    assert drafts(drafter, [1]) == [[]]
    assert drafter.last_error.code == "INVALID_ARGUMENT"
    drafter.truncate(1, len(LOOP))
    assert drafts(drafter, [1]) == [[13, 14, 15]]


def test_more_changes_than_a_step_holds_are_spread_over_steps():
    with started("--max-step-rows", "4") as daemon:
        drafter = connected(daemon)
        for id in range(30):
            drafter.open(id, [*LOOP, 7])
            drafts(drafter, [id])
        for id in range(30):
            drafter.truncate(id, 8)
            drafter.append([id], [1], [13])
            if id > 0:
                drafter.close(id)
        for _ in range(8):
            assert drafts(drafter, [0]) == [[14, 15, 16]]
        assert (daemon.requests(), drafter.stats.faults) == (1, 0)


def test_wait_ready_waits_for_a_daemon_that_is_starting_and_the_log_follows_it(daemon, caplog):
    caplog.set_level(logging.INFO, "draftd")
    daemon.kill()
    drafter = Drafter(daemon.address, EXACT, deadline=60)
    starter = threading.Timer(0.3, daemon.start)
    starter.start()
    assert drafter.wait_ready(60)
    starter.join()
    daemon.kill()
    drafts(drafter, [1])
    headlines = [record.getMessage().split(": ")[1].split(",")[0] for record in caplog.records]
    assert headlines == ["cannot reach the daemon", "connected to the daemon", "lost the daemon"]


def test_late_drafts_are_counted_and_logged(daemon, caplog):
    drafter = connected(daemon, deadline=0.02)
    drafter.open(1, LOOP)
    daemon.stop()
    assert drafts(drafter, [1]) == [[]]
    daemon.resume()
    assert drafter.wait_ready(60)
    assert (drafter.stats.timeouts, drafter.stats.late_drafts) == (1, 1)
    assert "ms, and the deadline is 20 ms" in caplog.text


def test_the_transport_is_the_one_that_was_asked_for(daemon, transport, monkeypatch):
    assert connected(daemon).on_lane == (transport == "lane")
    with started("--no-lanes") as plain:
        drafter = Drafter(plain.address)
        assert drafter.wait_ready(60) == (transport == "grpc")
        assert transport == "grpc" or "--no-lanes" in str(drafter.last_error)
        monkeypatch.delenv("DRAFTD_TRANSPORT")
        assert (connected(daemon).on_lane, connected(plain).on_lane) == (True, False)
    monkeypatch.setenv("DRAFTD_TRANSPORT", "lame")
    with pytest.raises(ValueError, match="DRAFTD_TRANSPORT"):
        Drafter(daemon.address)


def test_a_drafter_that_is_dropped_leaves_no_thread(daemon):
    before = set(threading.enumerate())
    connected(daemon)
    eventually(lambda: set(threading.enumerate()) <= before)


def test_the_interpreter_exits_cleanly_while_a_thread_is_in_a_step(daemon):
    program = f"""
import threading, time, draftd
def loop():
    drafter = draftd.Drafter({daemon.address!r}, deadline=1)
    while True:
        drafter.submit([1]).result()
threading.Thread(target=loop, daemon=True).start()
time.sleep(0.3)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, b"")

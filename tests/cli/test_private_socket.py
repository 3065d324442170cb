"""The default address, and what another user of the host can get."""

import fcntl
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, eventually, run, started
from own_host import NOBODY

from draftd import Connection, Drafter

FOLDER = "/dev/shm/draftd-0"
ADDRESS = f"unix:{FOLDER}/socket"
SECRET = 987654321
# It holds a request open until its input is closed.
ENGINE = f"""
import sys, draftd
from draftd.engines.common.bridge import Bridge
from draftd.engines.common.settings import Settings

bridge = Bridge("test", Settings.load(), draftd.Options(max_draft=1))
bridge.open(1, [5, {SECRET}], {{}})
draft = bridge.step([1], [1], [5])[0]
print(bridge.connection.address, bridge.drafter.client_id, draft, flush=True)
sys.stdin.read()
"""
CALLS = """
import draftd
drafter = draftd.Drafter()
drafter.open(1, [1, 2, 1])
drafter.submit([1])
drafter.wait_ready(0.5)
print(drafter.last_error)
connection = draftd.Connection()
for call in connection.info, lambda: connection.load_corpus("c", [[1, 2]]):
    try:
        call()
    except draftd.DraftdError as error:
        print(error)
"""


def start_engine(host, **variables):
    engine = host.start(sys.executable, "-c", ENGINE, DRAFTD_DEADLINE_MS=60000, **variables)
    address, client, draft = engine.stdout.readline().split(maxsplit=2)
    return address, client, draft == f"[{SECRET}]\n"


def errors_of_every_client(host, sample):
    commands = ["health"], ["draft", "--tokens=1,2"], ["corpus", "add", "c", sample]
    commands += ["replay", sample], ["corpus", "export", "c", "/dev/shm/export"]
    errors = [host.run("draftctl", *command).stderr for command in commands]
    errors += host.run(sys.executable, "-c", CALLS).stdout.splitlines()
    assert len(errors) == 8
    return errors


def test_every_client_finds_the_daemon_whatever_their_variables(host):
    login = {"HOME": "/root", "XDG_RUNTIME_DIR": "/run/user/0", "TMPDIR": "/var/tmp"}
    assert host.daemon(**login).address == ADDRESS
    assert host.path(FOLDER).stat().st_mode & 0o777 == 0o700
    for variables in {}, login, {"TMPDIR": "/no/such/folder", "DRAFTD_SERVER": ""}:
        assert "SERVING" in host.run("draftctl", "health", **variables).stdout
        assert int(host.run("decode_loop", **variables).stdout.split()[3]) < 25
    assert start_engine(host)[::2] == (ADDRESS, True)


def test_the_readmes_example_runs_as_it_is_written(host):
    readme = (ROOT / "README.md").read_text()
    start, example = re.search(r"\(`(draftd .*?&)`\):\s+```python\n(.*?)```", readme, re.S).groups()
    script = f'{start} trap "kill $!; wait" EXIT; {sys.executable} -c "$EXAMPLE"'
    assert host.shell(script, EXAMPLE=example).strip() == example.rsplit("# ", 1)[1].strip()


@pytest.mark.parametrize(("read_only", "parent"), [("/tmp", "/dev/shm"), ("/dev/shm", "/tmp")])
def test_a_user_with_no_name_or_home_needs_one_writable_folder(host, read_only, parent):
    host.shell(f"mount -t tmpfs tmpfs /tmp; mount -o remount,ro {read_only}")
    assert host.daemon(user=123456).address == f"unix:{parent}/draftd-123456/socket"
    assert "SERVING" in host.run("draftctl", "health", user=123456).stdout


def test_a_service_with_a_tmp_of_its_own_finds_it(host):
    host.daemon()
    script = "mount -t tmpfs tmpfs /tmp; draftctl health"
    assert "SERVING" in host.run("unshare", "--mount", "sh", "-ec", script).stdout


@pytest.mark.parametrize("killed", [False, True])
def test_with_no_daemon_each_client_says_where_it_looked_and_what_to_do(host, sample, killed):
    if killed:
        daemon = host.daemon()
        daemon.kill()
        daemon.wait()
    for error in errors_of_every_client(host, sample):
        assert ADDRESS in error
        assert "DRAFTD_SERVER=127.0.0.1:7433" in error


@pytest.mark.parametrize(
    ("planting", "cause"),
    [
        (f"mv /dev/shm/theirs {FOLDER}", f"user {NOBODY} owns it"),
        (f"ln -s theirs {FOLDER}; chown -h {NOBODY} {FOLDER}", f"user {NOBODY} owns it"),
        (f"ln -s theirs {FOLDER}", "a link"),
        (f"mkdir -m 777 {FOLDER}; mv /dev/shm/theirs/socket {FOLDER}", "open to other users"),
        (f"mkdir -m 770 {FOLDER}; mv /dev/shm/theirs/socket {FOLDER}", "open to other users"),
        (f"mkdir -m 700 {FOLDER}; ln /dev/shm/theirs/socket {FOLDER}", "not a socket of this user"),
        (f"mkdir -m 700 {FOLDER}; ln -s ../theirs/socket {FOLDER}", "not a socket of this user"),
    ],
)
def test_both_ends_refuse_what_another_user_could_have_planted(host, sample, planting, cause):
    host.shell("mkdir -m 700 /dev/shm/theirs", user=NOBODY)
    host.daemon("--listen=unix:/dev/shm/theirs/socket", "--socket-mode=666", user=NOBODY)
    host.shell(planting)
    for error in host.run("draftd", "--device=cpu").stderr, *errors_of_every_client(host, sample):
        assert f"{FOLDER} is not private" in error
        assert cause in error


def test_a_folder_that_other_users_could_replace_is_passed_over(host):
    host.shell("mount -t tmpfs tmpfs /tmp; chmod 777 /dev/shm")
    assert host.daemon().address == "unix:/tmp/draftd-0/socket"
    host.shell("chmod 777 /tmp")
    assert "other users could replace it" in host.run("draftd", "--device=cpu").stderr


def test_an_adapter_passes_over_other_users_daemons_and_starts_its_own(host, installed):
    host.shell(f"mkdir {FOLDER}", user=NOBODY)
    theirs = [
        host.daemon("--listen=127.0.0.1:7433", "--allow-insecure", user=NOBODY),
        host.daemon(f"--listen={ADDRESS}", "--socket-mode=666", user=NOBODY),
    ]
    assert start_engine(host, DRAFTD_TOKEN="secret")[::2] == (ADDRESS, False)
    address, _, drafted = start_engine(host, DRAFTD_TOKEN="secret", PYTHONPATH=installed)
    assert address.startswith(f"unix:{FOLDER}-")
    assert drafted
    for daemon in theirs:
        seen = host.run("draftctl", "--json", f"--server={daemon.address}", "inspect", user=NOBODY)
        assert json.loads(seen.stdout)["clients"] == []


def test_a_socket_that_a_cleaner_has_removed_comes_back(host):
    host.daemon()
    shutil.rmtree(host.path(FOLDER))
    eventually(lambda: host.run("draftctl", "health").returncode == 0)
    assert "another daemon is using" in host.run("draftd", "--device=cpu").stderr


@pytest.mark.parametrize("kind", ["default", "named", "private"])
def test_another_user_reads_no_token_from_a_daemon(host, installed, kind):
    variables = {"DRAFTD_SERVER": "unix:/dev/shm/named"} if kind == "named" else {}
    if kind != "private":
        host.daemon(*(f"--listen={address}" for address in variables.values()))
    address, client, drafted = start_engine(host, PYTHONPATH=installed, **variables)
    assert drafted
    inspect = "draftctl", "--json", f"--server={address}", "inspect", client
    assert len(json.loads(host.run(*inspect).stdout)["requests"]) == 1
    # Not even as a member of the daemon's group.
    for stranger in [f"--regid={NOBODY}"], ["--regid=0"]:
        refused = host.run("setpriv", f"--reuid={NOBODY}", *stranger, "--clear-groups", *inspect)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert "Permission denied" in refused.stderr


def test_another_user_reads_no_token_from_files_or_metrics(host):
    host.shell("mkdir -m 755 /dev/shm/files /dev/shm/files/state")
    files = host.path("/dev/shm/files")
    (files / "in").write_text(json.dumps({"tokens": [SECRET] * 9}))
    np.save(files / "logits.npy", np.zeros((1, 32), np.float32))
    np.save(files / "mask.npy", np.ones((1, 1), np.int32))
    daemon = host.daemon("--state-dir=/dev/shm/files/state", "--metrics-listen=127.0.0.1:9433")
    host.shell(
        "cd /dev/shm/files; umask 0; draftctl corpus add c in; draftctl corpus export c export; "
        "draftctl mask --logits logits.npy --bitmask mask.npy --out out; rm in *.npy"
    )
    assert start_engine(host)[2]
    fetch = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:9433/metrics').read())"
    metrics = host.run(sys.executable, "-c", fetch).stdout
    assert "draftd_requests" in metrics
    assert str(SECRET) not in metrics
    daemon.terminate()
    assert daemon.wait() == 0
    readable = "find /dev/shm/files -type f -size +0 -readable"
    assert len(host.shell(readable).split()) >= 3
    assert host.shell(readable, user=NOBODY) == ""


def test_an_export_does_not_go_into_a_pipe_that_another_user_has_planted(host, sample):
    host.daemon()
    host.shell(f"draftctl corpus add c {sample}")
    host.shell("cd /dev/shm; mkfifo -m 666 pipe; ln -s pipe link", user=NOBODY)
    for name in "pipe", "link":
        refused = host.run("draftctl", "corpus", "export", "c", f"/dev/shm/{name}")
        assert "another user's" in refused.stderr


def test_a_client_on_loopback_gets_a_lane_from_another_users_daemon(host, sample):
    daemon = host.daemon("--listen=127.0.0.1:0", "--allow-insecure", user=NOBODY)
    command = "draftctl", f"--server={daemon.address}", "replay", sample
    assert host.run(*command, DRAFTD_TRANSPORT="lane").returncode == 0


def test_a_daemon_starts_again_while_another_removes_its_dead_folder(daemon):
    daemon.kill()
    socket = Path(daemon.address.removeprefix("unix:"))
    socket.parent.mkdir(mode=0o700, exist_ok=True)  # Another test's daemon may have been quicker.
    with socket.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        daemon.launch()
        with pytest.raises(subprocess.TimeoutExpired):
            daemon.process.wait(0.1)
        shutil.rmtree(socket.parent)
    assert daemon.await_listening(), daemon.log
    eventually(lambda: Drafter(daemon.address).wait_ready(1))


@pytest.mark.parametrize("name", ["a b", "%41?x=1#y", "é:1"])
def test_a_named_socket_may_have_any_path_that_fits(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with started(listen=f"unix:{name}") as daemon:
        assert (tmp_path / name).is_socket()
        assert daemon.json("health")["version"] == Connection(daemon.address).info()["version"]
        assert Drafter(daemon.address).wait_ready(60)
    assert "too long" in run("draftd", "--device=cpu", f"--listen=unix:{'x' * 108}").stderr

"""The image, run as docs/deployment.md says. scripts/test-image builds it and runs these."""

import hashlib
import json
import os
import resource
import subprocess
import uuid

import numpy as np
import pytest
from conftest import LOOP, eventually

import draftd

ENGINE = os.environ["DRAFTD_CONTAINER_ENGINE"]
IMAGE = os.environ["DRAFTD_IMAGE"]
# Podman's defaults may be more than this process can give.
OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
LIMITS = f"--ulimit=nofile={OPEN_FILES}:{OPEN_FILES}", "--ulimit=nproc=4096:4096"
TOKEN = "a secret"
TCP = "--env=DRAFTD_LISTEN=0.0.0.0:7433", "--publish=127.0.0.1::7433"


def engine(*arguments, check=True, **options):
    result = subprocess.run([ENGINE, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0 or not check, result.stderr
    return result


class Container:
    """One at a time, on volumes that outlive it."""

    def __init__(self):
        self.name = f"draftd-test-{uuid.uuid4().hex}"
        self.socket = f"--volume={self.name}-socket:/run/draftd"

    def start(self, *options, flags=()):
        state = f"--volume={self.name}-state:/var/lib/draftd"
        volumes = self.socket, state
        engine("run", "--detach", f"--name={self.name}", *LIMITS, *volumes, *options, IMAGE, *flags)
        eventually(self.is_healthy)

    def is_healthy(self):
        assert self.state()["Running"], engine("logs", self.name).stderr
        # Podman leaves the timing of checks to systemd, which this host may lack.
        if ENGINE == "podman":
            return engine("healthcheck", "run", self.name, check=False).returncode == 0
        return self.state()["Health"]["Status"] == "healthy"

    def state(self):
        return json.loads(engine("inspect", self.name).stdout)[0]["State"]

    def address(self):
        return engine("port", self.name, "7433").stdout.strip()

    def draftctl(self, *arguments, group="10001", **options):
        """From another container and another user, as an engine would call it."""
        caller = "--user=1000:1000", f"--group-add={group}", "--network=none", self.socket
        program = "--entrypoint=draftctl", IMAGE, "--server=unix:/run/draftd/draftd.sock", "--json"
        return engine("run", "--rm", "-i", *LIMITS, *caller, *program, *arguments, **options)

    def stop(self):
        engine("stop", "--time=30", self.name)
        state = self.state()
        engine("rm", self.name)
        assert (state["ExitCode"], state["OOMKilled"]) == (0, False)


@pytest.fixture
def container():
    own = Container()
    yield own
    engine("rm", "--force", own.name, check=False)
    engine("volume", "rm", f"{own.name}-socket", f"{own.name}-state", check=False)


def check_drafts_and_masks(connection):
    with draftd.Drafter(connection, draftd.Options(max_draft=3), deadline=30) as drafter:
        drafter.open(1, LOOP[:-1])
        assert drafter.wait_ready(30)
        assert drafter.step([1], [1], LOOP[-1:])[0].tolist() == [13, 14, 15]

        # The daemon starts a process to compile a grammar.
        vocabulary = draftd.Vocabulary([b"a", b"b", b"c", b""], end_tokens=[3])
        drafter.open(2, [0], draftd.Options(grammar=draftd.Grammar(vocabulary, regex="[bc]+")))
        drafts = drafter.submit([2], want_masks=True, wait_for_index=True).result()
        assert drafts.masks(0)[0].tolist() == [0b0110]

    logits = np.array([[0.5, 1.5, 2.5, 3.5]], np.float32)
    masker = draftd.Masker(connection, timeout=30, fall_back=False)
    masked = masker.mask(logits, np.array([[0b0101]], np.int32), vocab_size=4)
    assert masked.logits.tolist() == [[0.5, -np.inf, 2.5, -np.inf]]


def test_only_a_container_with_the_volume_and_the_group_gets_drafts(container):
    container.start()
    draft = "draft", f"--tokens={LOOP}", "--max-draft=3"
    assert json.loads(container.draftctl(*draft).stdout)["tokens"] == [13, 14, 15]
    assert "no answer from a daemon" in container.draftctl(*draft, group="1000", check=False).stderr
    container.stop()


def test_a_client_on_the_host_gets_drafts_and_masks_over_tls(container, tmp_path, pem):
    certificate, key = pem("daemon", "draftd")
    callers = [{"token_sha256": hashlib.sha256(TOKEN.encode()).hexdigest(), "tenants": ["*"]}]
    (tmp_path / "callers.json").write_text(json.dumps(callers))
    tmp_path.chmod(0o755)
    key.chmod(0o644)
    container.start(
        *TCP,
        f"--volume={tmp_path}:/secrets:ro",
        "--env=DRAFTD_SERVER=127.0.0.1:7433",
        "--env=DRAFTD_TLS_CA=/secrets/daemon.crt",
        flags=[
            "--credentials=/secrets/callers.json",
            "--tls-cert=/secrets/daemon.crt",
            "--tls-key=/secrets/daemon.key",
        ],
    )
    credentials = draftd.Credentials(token=TOKEN, authority=certificate.read_bytes())
    check_drafts_and_masks(draftd.Connection(container.address(), credentials=credentials))


def test_loaded_and_published_text_outlive_a_stop(container):
    container.start()
    container.draftctl("corpus", "add", "c", "/dev/stdin", input='{"tokens": [71, 72, 73, 74]}')
    trace = '{"prompt": [1], "response": [81, 82, 83, 84]}'
    container.draftctl("replay", "/dev/stdin", "--corpus=c", input=trace)
    container.stop()
    container.start()
    for first in 71, 81:
        draft = container.draftctl("draft", f"--tokens={first},{first + 1}", "--corpus=c")
        assert json.loads(draft.stdout)["tokens"][:2] == [first + 2, first + 3]


def test_it_fills_its_budget_with_a_read_only_root_under_the_documented_limit(container):
    budget = 256 << 20
    limit = int(1.15 * budget) + (64 << 20)
    confined = "--read-only", "--cap-drop=ALL", f"--memory={limit}", f"--memory-swap={limit}"
    # Docker gives a read-only container no /tmp, and Podman would.
    if ENGINE == "podman":
        confined += ("--read-only-tmpfs=false",)
    container.start(*TCP, *confined, flags=["--allow-insecure", f"--memory={budget}"])
    connection = draftd.Connection(container.address())
    check_drafts_and_masks(connection)

    random = np.random.default_rng(1)
    options = draftd.Options(corpus="c", publish="running")
    with draftd.Drafter(connection, options, deadline=30) as drafter:
        for id in range(150):
            drafter.open(id, random.integers(50_000, size=100_000))
            drafter.append([id], [6400], random.integers(50_000, size=6400))
            drafter.submit([id], wait_for_index=True).result()
        assert drafter.last_error.code == "RESOURCE_EXHAUSTED"
    check_drafts_and_masks(connection)
    container.stop()

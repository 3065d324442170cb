"""Credentials, tenants and TLS, against real daemons."""

import hashlib
import json
import shutil
import stat

import numpy as np
import pytest
from conftest import LOOP, run, started, started_on_tcp

from draftd import Connection, Credentials, DraftdError, Drafter, Masker, Options

TENANTS = {"engine": ["a", "b"], "only-b": ["b"], "admin": ["*"]}


@pytest.fixture
def credentials(tmp_path):
    entries = [
        {
            "token_sha256": hashlib.sha256(token.encode()).hexdigest(),
            "tenants": tenants,
            "note": token,
        }
        for token, tenants in TENANTS.items()
    ]
    text = json.dumps([*entries, {"common_name": "client", "tenants": ["a"]}], indent=1)
    (tmp_path / "credentials").write_text("\ufeff" + text, newline="\r\n")
    return tmp_path / "credentials"


@pytest.fixture
def daemon(credentials):
    with started("--credentials", credentials, "--tenant-memory", "4MiB") as running:
        yield running


def connect(daemon, token):
    return Connection(daemon.address, credentials=Credentials(token))


def drafter_for(connection):
    drafter = Drafter(connection, deadline=60)
    assert drafter.wait_ready(60)
    return drafter


def first_tokens(drafter, tenants, tokens=(91, 92)):
    for id, tenant in enumerate(tenants):
        drafter.open(id, tokens, Options(max_draft=1, corpus="c", tenant=tenant))
    drafts = drafter.submit(range(len(tenants)), wait_for_index=True).result()
    return [drafts[row].tolist() for row in range(len(tenants))]


def test_a_corpus_is_a_hit_within_its_tenant_and_a_miss_across(daemon):
    engine, other = connect(daemon, "engine"), connect(daemon, "only-b")
    engine.load_corpus("c", [[91, 92, 93]], tenant="a")
    assert first_tokens(drafter_for(engine), ["a", "b", ""]) == [[93], [], [93]]
    outsider = drafter_for(other)
    assert first_tokens(outsider, ["a", "b", ""]) == [[], [], []]
    assert outsider.stats.row_errors == 2  # Its open, and its draft.
    other.load_corpus("c", [[91, 92, 99]], tokenizer_id="")
    assert first_tokens(drafter_for(connect(daemon, "admin")), ["a", "b", ""]) == [[93], [99], []]
    other.drop_corpus("c")
    assert (len(engine.corpora("a")), other.corpora()) == (1, [])


def test_no_call_reaches_another_tenant(daemon, monkeypatch, tmp_path):
    connect(daemon, "engine").load_corpus("c", [[1, 2]])
    (tmp_path / "in").write_text('{"tokens": [1]}')
    monkeypatch.setenv("DRAFTD_TOKEN", "only-b")
    for call in (
        ["list"],
        ["drop", "c"],
        ["add", "c", tmp_path / "in"],
        ["export", "c", tmp_path / "out"],
    ):
        assert 'may not act for tenant "a"' in daemon.error("--tenant", "a", "corpus", *call)
    assert "no corpus" in daemon.error("corpus", "export", "c", tmp_path / "out")


def test_histories_and_clients_are_their_credentials_own(daemon, monkeypatch):
    drafter = drafter_for(connect(daemon, "engine"))
    first_tokens(drafter, ["a"])
    assert connect(daemon, "engine").read_history(drafter.client_id, 1).tolist() == [91, 92]
    with pytest.raises(DraftdError, match="NOT_FOUND"):
        connect(daemon, "only-b").read_history(drafter.client_id, 1)
    monkeypatch.setenv("DRAFTD_TOKEN", "only-b")
    assert (daemon.json("inspect")["clients"], daemon.json("inspect")["steps"]) == ([], 0)
    for client in [], ["--client", drafter.client_id]:
        assert "no open request" in daemon.error("request", 0, *client)
    monkeypatch.setenv("DRAFTD_TOKEN", "engine")
    assert [client["id"] for client in daemon.json("inspect")["clients"]] == [drafter.client_id]
    assert daemon.json("request", 0)["requests"][0]["history"] == [91, 92]


@pytest.mark.parametrize("token", ["", "wrong"])
def test_every_method_needs_a_credential(daemon, token):
    from draftd._wire import _POOL

    connection = connect(daemon, token)
    services = [
        _POOL.FindServiceByName(f"draftd.v1.{name}") for name in ("Drafter", "Corpora", "Masker")
    ]
    with connection.channel() as channel:
        for method in (method for service in services for method in service.methods):
            stub = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
            assert stub(iter([b""]), 60, connection.metadata).code().name == "UNAUTHENTICATED", (
                method.name
            )
    masked = Masker(connection).mask(np.ones(2, np.float32), np.int32([1]))
    assert (masked.logits.tolist(), masked.daemon_error.code) == ([1, -np.inf], "UNAUTHENTICATED")


def test_a_tenant_that_fills_its_memory_leaves_the_others_theirs(daemon):
    engine = connect(daemon, "engine")
    with pytest.raises(DraftdError, match="the tenant's memory budget"):
        engine.load_corpus("c", [range(200_000)], tenant="a")
    drafter = drafter_for(engine)
    assert first_tokens(drafter, ["a", "a", "b"], LOOP * 12_000) == [[11], [], [11]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "not empty"),
        ("{}", "JSON array"),
        ('[\n{"token_sha256": secret}]', "not valid JSON, at line 2"),
        ('["secret"]', "credential 1: it is not a JSON object"),
        ('[{"common_name": "x", "tenants": "a"}]', "must be an array of names"),
        ('[{"common_name": 7, "tenants": ["a"]}]', "common_name must be a string"),
        ('[{"common_name": "x"}]', "tenants"),
        ('[{"common_name": "x", "tenants": []}]', "no tenants"),
        ('[{"tenants": ["a"]}]', "needs one of"),
        ('[{"token_sha256": "secret", "tenants": ["a"]}]', "hexadecimal"),
        (
            json.dumps([{"common_name": "x", "tenants": ["a"]}] * 2),
            "credential 2: it is there twice",
        ),
    ],
)
def test_wrong_credentials_stop_start_up(tmp_path, text, cause):
    (tmp_path / "file").write_text(text)
    result = run(
        "draftd", "--listen", f"unix:{tmp_path}/socket", "--credentials", tmp_path / "file"
    )
    assert result.returncode == 1
    assert cause in result.stderr
    assert "secret" not in result.stderr


@pytest.mark.parametrize(
    ("flags", "mode"),
    [
        ([], 0o600),
        (["--socket-mode=660"], 0o660),
        (["--socket-mode=660", "--socket-mode=666"], 0o666),
    ],
)
def test_a_socket_admits_only_its_owner_unless_a_mode_is_asked_for(tmp_path, flags, mode):
    with started(*flags, listen=f"unix:{tmp_path}/socket") as daemon:
        assert stat.S_IMODE((tmp_path / "socket").stat().st_mode) == mode
        assert ("--socket-mode 660" in daemon.log) == (not flags)


def test_loopback_needs_credentials_and_other_addresses_need_tls_too(credentials, pem):
    certificate, key = pem("daemon", "daemon")
    for flags in (
        ["--listen=127.0.0.1:0", "--tls-cert", certificate, "--tls-key", key],
        ["--listen=0.0.0.0:0", "--credentials", credentials],
    ):
        assert "could read prompts" in run("draftd", *flags).stderr
    with started("--credentials", credentials, listen="localhost:0") as daemon:
        assert connect(daemon, "engine").corpora() == []
        with pytest.raises(DraftdError, match="UNAUTHENTICATED"):
            connect(daemon, "").corpora()


def test_tls_with_a_token(credentials, pem, monkeypatch):
    certificate, key = pem("daemon", "daemon")
    monkeypatch.setenv("DRAFTD_TOKEN", "engine")
    with started(
        "--tls-cert",
        certificate,
        "--tls-key",
        key,
        "--credentials",
        credentials,
        listen="127.0.0.1:0",
    ) as daemon:
        assert "no answer" in daemon.error("health")
        monkeypatch.setenv("DRAFTD_TLS_CA", str(pem("other", "daemon")[0]))
        assert "no answer" in daemon.error("health")
        monkeypatch.setenv("DRAFTD_TLS_CA", str(certificate))
        assert daemon.json("draft", "--tokens", "1,2,1")["tokens"][0] == 2
        assert first_tokens(drafter_for(daemon.address), ["b"], LOOP) == [[13]]


def test_a_renewed_certificate_is_used_and_a_half_renewed_one_is_not(pem, monkeypatch):
    (certificate, key), old, new = pem("live", "daemon"), pem("old", "daemon"), pem("new", "daemon")

    def trusted_by(authority):
        monkeypatch.setenv("DRAFTD_TLS_CA", str(authority))
        return daemon.ctl("health", "--probe").returncode == 0

    shutil.copy(certificate, old[0])
    with started_on_tcp("--tls-cert", certificate, "--tls-key", key) as daemon:
        certificate.unlink()
        assert trusted_by(old[0])
        shutil.copy(new[0], certificate)
        assert trusted_by(old[0])
        shutil.copy(new[1], key)
        assert trusted_by(new[0])
        assert not trusted_by(old[0])
    flags = "--listen=127.0.0.1:0", "--allow-insecure"
    refused = run("draftd", *flags, "--tls-cert", certificate, "--tls-key", old[1])
    assert "cannot use the TLS certificate" in refused.stderr


def test_mutual_tls_maps_a_certificate_to_its_tenants(credentials, pem, monkeypatch):
    def present(certificate, key):
        monkeypatch.setenv("DRAFTD_TLS_CERT", str(certificate))
        monkeypatch.setenv("DRAFTD_TLS_KEY", str(key))

    (certificate, key), client = pem("daemon", "daemon"), pem("client", "client")
    flags = (
        "--tls-cert",
        certificate,
        "--tls-key",
        key,
        "--tls-client-ca",
        client[0],
        "--credentials",
        credentials,
    )
    monkeypatch.setenv("DRAFTD_TLS_CA", str(certificate))
    with started(*flags, listen="127.0.0.1:0") as daemon:
        assert "no answer" in daemon.error("corpus", "list")
        present(*pem("unsigned", "client"))
        assert "no answer" in daemon.error("corpus", "list")
        present(*client)
        assert daemon.json("corpus", "list") == {"corpora": []}
        assert first_tokens(drafter_for(daemon.address), ["a", "b"], LOOP) == [[13], []]

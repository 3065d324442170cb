"""What differs among NATS servers, and how the docs set one up."""

import contextlib
import json
import re
import socket
import subprocess
import threading

import pytest
from conftest import ROOT
from fleets import Fleet, all_hold, caught_up, document, once, publish, use


@pytest.mark.parametrize("start", ["1234", "12e4", "9e", "0abc", "7b", "f0"])
def test_the_documented_token_admits_a_daemon_whatever_digits_are_drawn(
    tmp_path, monkeypatch, start
):
    """NATS reads a variable's value as a part of its configuration, where digits begin a number."""
    (recipe,) = re.findall(r'token=(".*openssl.*")', (ROOT / "docs/fleet.md").read_text())
    script = f"openssl() {{ echo {start:1<64}; }}; printf %s {recipe}"
    token = subprocess.check_output(["bash", "-c", script], text=True)
    monkeypatch.setenv("TOKEN", token)
    (tmp_path / "token").write_text(token)
    (tmp_path / "nats.conf").write_text('{"authorization": {"token": $TOKEN}}')
    assert subprocess.run(["nats-server", "-t", "-c", tmp_path / "nats.conf"]).returncode == 0
    with Fleet(tmp_path) as fleet:
        fleet.start_brokers(1, "-c", tmp_path / "nats.conf")
        daemon = fleet.start_daemon(f"--broker-token-file={tmp_path}/token")
        assert daemon.calls.load_corpus("c", [document(1)]).broker == "stored"


def relay(source, target, rewrite):
    """A message's length counts only its body, so the line before that can change freely."""
    with contextlib.suppress(OSError), source.makefile("rb") as lines:
        for line in lines:
            target.sendall(rewrite(line))


@contextlib.contextmanager
def proxy(broker, to_broker=lambda line: line, to_daemon=lambda line: line):
    """Yields its URL. Each line goes through the function for its direction."""

    def serve():
        with contextlib.suppress(OSError), contextlib.ExitStack() as sockets:
            while True:
                near = sockets.enter_context(listener.accept()[0])
                far = sockets.enter_context(socket.create_connection(("127.0.0.1", broker.port)))
                for ends in (near, far, to_broker), (far, near, to_daemon):
                    threading.Thread(target=relay, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield f"nats://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def rewriting_acks(broker, before, after):
    """Yields the URL of a proxy that adds those parts to the subjects for acknowledgements."""
    subject = re.compile(
        rb"^(H?MSG \S+ \d+ \$JS\.ACK\.)(?:\w+\.\w+\.)?(DRAFTD_\w+(?:\.[^. ]+){6})\S*"
    )
    rewritten = []

    def rewrite(line):
        line, count = subject.subn(lambda found: found[1] + before + found[2] + after, line)
        rewritten.append(count)
        return line

    with proxy(broker, to_daemon=rewrite) as url:
        yield url
    assert any(rewritten)


@pytest.mark.parametrize(
    ("before", "after"),
    [(b"", b""), (b"_.HASH.", b""), (b"hub.HASH.", b".token"), (b"_.HASH.", b".1.2.3")],
    ids=["9", "11", "12", "14"],
)
def test_a_daemon_catches_up_and_drops_with_ack_subjects_of_so_many_parts(tmp_path, before, after):
    with Fleet(tmp_path) as fleet:
        broker = fleet.start_brokers()
        first = fleet.start_daemon()
        first.calls.load_corpus("c", [document(number, 900) for number in range(100, 300)])
        publish(first, "c", document(1))
        with rewriting_acks(broker, before, after) as broker.url:
            late = fleet.start_daemon()
            use(late, "c")
            assert all_hold([late], once(1, *range(100, 300)))
            assert late.calls.drop_corpus("c") == "stored"
        assert broker.messages() == 0


@pytest.mark.parametrize("reader", ["drop", "catching up"])
def test_a_reader_ends_quietly_if_its_text_is_purged_before_it_asks(tmp_path, reader):
    """NATS goes on counting purged messages as pending, and holds a request back for them."""
    purged = []

    def purge_first(line):
        if b"CONSUMER.MSG.NEXT.DRAFTD_LOADS" in line and not purged:
            end = broker.request("$JS.API.STREAM.INFO.DRAFTD_LOADS")["state"]["last_seq"]
            stored = broker.request("$JS.API.STREAM.MSG.GET.DRAFTD_LOADS", b'{"seq":%d}' % end)
            body = json.dumps({"filter": stored["message"]["subject"], "seq": end + 1})
            purged.append(broker.request("$JS.API.STREAM.PURGE.DRAFTD_LOADS", body.encode()))
        return line

    with Fleet(tmp_path) as fleet:
        broker = fleet.start_brokers()
        first = fleet.start_daemon()
        first.calls.load_corpus("c", [document(number, 900) for number in range(100, 300)])
        first.terminate(60)
        with proxy(broker, to_broker=purge_first) as broker.url:
            late = fleet.start_daemon()
            if reader == "drop":
                assert late.calls.drop_corpus("c") == "stored"
            else:
                use(late, "c")
                assert caught_up(late)
            assert purged[0]["purged"] > 0
            assert not late.has_logged("[warning]")

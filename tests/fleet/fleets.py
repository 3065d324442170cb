"""Real brokers on loopback, and real daemons that use them."""

import base64
import contextlib
import itertools
import json
import os
import random
import re
import resource
import shutil
import socket
import subprocess
from collections import Counter

import grpc
import numpy as np
import pytest
from conftest import BUILD, Daemon, eventually

from draftd import Connection, Drafter, Options, _wire


def broker_version():
    printed = subprocess.check_output(["nats-server", "--version"], text=True)
    return tuple(map(int, re.findall(r"\d+", printed)[:2]))


def is_free(port):
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True


def free_ports(count):
    """Nothing must take the port of a server that is down. So these are below the ports that Linux
    gives to outgoing connections, and each of pytest's workers has its own share of them."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(20000 + worker, 32000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
    return list(itertools.islice(filter(is_free, random.sample(ports, 99)), count))


class Broker:
    """One server. It can be killed, frozen and started again, as a Daemon can."""

    def __init__(self, folder, port, flags):
        self.folder, self.port, self.url = folder, port, f"nats://127.0.0.1:{port}"
        self.command = [
            "nats-server",
            "-js",
            "-sd",
            folder,
            "-a",
            "127.0.0.1",
            "-p",
            str(port),
            *flags,
        ]

    def start(self):
        self.kill()
        self.process = subprocess.Popen(self.command, stderr=subprocess.DEVNULL)
        eventually(self.listens)

    def listens(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    kill, stop, resume = Daemon.kill, Daemon.stop, Daemon.resume

    def request(self, subject, payload=b""):
        """In NATS's own protocol. Returns the reply's JSON."""
        with (
            socket.create_connection(("127.0.0.1", self.port), 60) as peer,
            peer.makefile("rb") as lines,
        ):
            peer.sendall(b'CONNECT {"verbose":false}\r\nSUB reply 1\r\n')
            peer.sendall(b"PUB %s reply %d\r\n%s\r\n" % (subject.encode(), len(payload), payload))
            next(line for line in lines if line.startswith(b"MSG"))
            return json.loads(lines.readline())

    def announce(self, stored, sequence, previous):
        """As if the stream had just taken that message, which `request` has got from it."""
        header = b"NATS/1.0\r\nNats-Sequence: %d\r\nNats-Last-Sequence: %d\r\n\r\n"
        header %= sequence, previous
        whole = header + base64.b64decode(stored["data"])
        start = b"HPUB live.%s %d %d" % (stored["subject"].encode(), len(header), len(whole))
        with socket.create_connection(("127.0.0.1", self.port), 60) as peer:
            peer.sendall(b'CONNECT {"verbose":false,"headers":true}\r\n')
            peer.sendall(b"%s\r\n%s\r\nPING\r\n" % (start, whole))
            with peer.makefile("rb") as lines:
                assert b"PONG\r\n" in lines

    def messages(self):
        """Of loads and of published text."""
        streams = (self.request(f"$JS.API.STREAM.INFO.DRAFTD_{name}") for name in ("LOADS", "TEXT"))
        return sum(stream["state"]["messages"] for stream in streams)


class Member(Daemon):
    """It starts with no broker while `broker` is None."""

    def __init__(self, broker, *flags):
        super().__init__([BUILD / "bin/draftd", "--device=cpu", *flags])
        self.broker = broker

    def launch(self, flags=()):
        super().launch([*flags, *([f"--broker={self.broker}"] if self.broker else [])])

    def restart(self):
        """Lets it save first."""
        self.terminate(60)
        self.start()

    def has_logged(self, words):
        return any(words in line for line in self.lines)

    def limit_files(self, size=resource.RLIM_INFINITY):
        """With 0, it can write as little as on a full disk."""
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def files_with(self, *numbers):
        """The files in its state folder that hold any of those documents."""
        starts = [np.array(document(number, 8), np.int32).tobytes() for number in numbers]
        found = []
        for path in self.folder.rglob("*"):
            with contextlib.suppress(FileNotFoundError, IsADirectoryError):
                contents = path.read_bytes()
                found += [path] * any(start in contents for start in starts)
        return found


class Fleet(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        if not shutil.which("nats-server"):
            pytest.skip("nats-server is not installed")
        self.folder, self.brokers, self.daemons = folder, [], []

    def start_brokers(self, count=1, *flags):
        ports = free_ports(2 * count)
        routes = [f"nats://127.0.0.1:{port}" for port in ports[count:]]
        for number, port in enumerate(ports[:count]):
            cluster = [
                f"--name=n{number}",
                "--cluster_name=test",
                f"--cluster={routes[number]}",
                f"--routes={','.join(routes)}",
            ]
            broker = Broker(
                self.folder / f"broker{number}", port, [*flags, *(cluster if count > 1 else [])]
            )
            self.callback(broker.kill)
            broker.start()
            self.brokers.append(broker)
        return self.brokers[0]

    def start_daemon(self, *flags, connected=True):
        """It is told of the first broker alone, and has a state folder."""
        name = self.folder / f"daemon{len(self.daemons)}"
        daemon = self.enter_context(Member(self.brokers[0].url, f"--state-dir={name}", *flags))
        daemon.folder, daemon.calls = name, Connection(daemon.address, timeout=60)
        self.daemons.append(daemon)
        if connected:
            eventually(lambda: broker_status(daemon)["connected"])
        return daemon

    def kill_broker(self):
        """Returns once the daemons have noticed."""
        self.brokers[0].kill()
        for daemon in self.daemons:
            if daemon.broker and daemon.process.poll() is None:
                eventually(lambda daemon=daemon: not broker_status(daemon)["connected"])


def all_hold(daemons, expected, corpus="c", tenant=""):
    for daemon in daemons:
        eventually(lambda daemon=daemon: held(daemon, corpus, tenant) == expected)
    return True


def caught_up(daemon):
    return eventually(
        lambda: (
            (now := broker_status(daemon))["connected"]
            and now["corpora"]
            and now["lag_seconds"] == 0
        )
    )


def broker_status(daemon):
    return daemon.json("health")["broker"]


def document(number, length=40):
    """No two have a token in common."""
    return list(range(1000 * number, 1000 * number + length))


def publish(daemon, corpus, output, **options):
    """As one request. With no output it only uses the corpus, and does not make it."""
    chosen = Options(corpus=corpus, publish="close" if output else "never", **options)
    with Drafter(daemon.address, chosen, deadline=60) as drafter:
        assert drafter.wait_ready(60)
        drafter.open(0, [7])
        drafter.submit([0]).result()
        drafter.append([0], [len(output)], output)
        drafter.close(0)
        drafter.submit().result()
        assert drafter.stats.row_errors == 0


def use(daemon, corpus, **options):
    publish(daemon, corpus, [], **options)


def held(daemon, corpus, tenant=""):
    """How often the corpus holds each document, whole, by its number. None if there is none."""
    request = _wire.message("ExportRequest")(name=corpus, tenant=tenant).SerializeToString()
    if corpus not in [info.name for info in daemon.calls.corpora(tenant)]:
        return None
    counts = Counter()
    with daemon.calls.channel() as channel, contextlib.suppress(grpc.RpcError):
        for reply in channel.unary_stream("/draftd.v1.Corpora/Export")(request):
            for part in _wire.message("LoadRequest").FromString(reply).documents:
                tokens = np.frombuffer(part.tokens, np.int32)
                counts[int(tokens[-1]) // 1000 if (np.diff(tokens) == 1).all() else "broken"] += 1
    return counts


def once(*numbers):
    return Counter(numbers)

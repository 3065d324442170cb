"""A daemon that the benchmark starts, times and mistreats."""

import signal
import socket
import subprocess
import time
import urllib.request
from collections.abc import Sequence

from prometheus_client.parser import text_string_to_metric_families

from draftd import Connection, DraftdError


class DaemonProcess:
    def __init__(self, program: str, address: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._metrics = f"127.0.0.1:{free.getsockname()[1]}"
        self._command = [program, f"--listen={address}", f"--metrics-listen={self._metrics}"]
        self._connection = Connection(address)
        self._process: subprocess.Popen[bytes] | None = None
        self._samples: dict[str, float] = {}

    def launch(self, flags: Sequence[str]) -> None:
        """In place of the last one, and without waiting for it."""
        self.kill()
        self._process = subprocess.Popen([*self._command, *flags])
        self._samples = {}

    def start(self, flags: Sequence[str]) -> None:
        self.launch(flags)
        while self._process and self._process.poll() is None:
            try:
                self._connection.info()
                return
            except DraftdError:
                time.sleep(0.05)
        raise SystemExit("the daemon did not start")

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def take_times(self) -> dict[str, int]:
        """Mean microseconds since the last call: of a step in the daemon, and of its batch."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self._metrics}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        now = {sample.name: sample.value for family in families for sample in family.samples}
        before, self._samples = self._samples, now

        def mean(histogram: str) -> int:
            names = (f"draftd_{histogram}_seconds_{part}" for part in ("sum", "count"))
            total, count = (now[name] - before.get(name, 0) for name in names)
            return round(1e6 * total / max(count, 1))

        return {"daemon_us": mean("step"), "batch_us": mean("batch")}

    def _signal(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)

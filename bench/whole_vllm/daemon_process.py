"""A daemon that the benchmark starts, times and mistreats."""

import re
import sys
import urllib.request
from collections.abc import Sequence

from prometheus_client.parser import text_string_to_metric_families

from draftd import _daemon_process


class DaemonProcess(_daemon_process.DaemonProcess):
    def __init__(self, program: str) -> None:
        command = [program, "--metrics-listen=127.0.0.1:0"]
        super().__init__(command, on_line=sys.stderr.write)
        self._samples: dict[str, float] = {}

    def launch(self, flags: Sequence[str] = ()) -> None:
        super().launch(flags)
        self._samples = {}

    def take_times(self) -> dict[str, int]:
        """Mean microseconds since the last call: of a step in the daemon, and of its batch."""
        self.await_listening()
        (url,) = re.findall(r"metrics at (http://\S+/metrics)", self.log)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(url) as response:
            families = text_string_to_metric_families(response.read().decode())
        now = {sample.name: sample.value for family in families for sample in family.samples}
        before, self._samples = self._samples, now

        def mean(histogram: str) -> int:
            names = (f"draftd_{histogram}_seconds_{part}" for part in ("sum", "count"))
            total, count = (now[name] - before.get(name, 0) for name in names)
            return round(1e6 * total / max(count, 1))

        return {"daemon_us": mean("step"), "batch_us": mean("batch")}

"""Replays through a real draftd."""

import json
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from counts import Counts, Shape

from draftd._daemon_process import DaemonProcess

# More than any group has requests.
ALL_AT_ONCE = 4096


@dataclass(frozen=True)
class Draftd:
    """Each replay gets a daemon of its own, so its corpus starts empty."""

    binaries: Path
    flags: tuple[str, ...]

    def replay(self, trace: Path, shape: Shape, *flags: str) -> Counts:
        with self._serve() as daemon:
            return self._replay(daemon, trace, shape, *flags)

    def replay_exact(self, trace: Path, max_draft: int, min_ngram: int) -> Counts:
        flags = "--policy=automaton", f"--min-ngram={min_ngram}", "--concurrency=64"
        return self.replay(trace, Shape("", max_draft), *flags)

    def replay_groups(self, trace: Path, shape: Shape, publish: str) -> Counts:
        """One group at a time, with its requests in lock step and a corpus of their own."""
        groups: dict[str, list[str]] = defaultdict(list)
        for line in filter(str.strip, trace.read_text(encoding="utf-8-sig").split("\n")):
            groups[str(json.loads(line).get("group"))].append(line)
        counts = Counts()
        with self._serve() as daemon, tempfile.TemporaryDirectory() as folder:
            part = Path(folder, "group.jsonl")
            for number, lines in enumerate(groups.values()):
                part.write_text("\n".join(lines))
                flags = f"--corpus={number}", f"--publish={publish}", f"--concurrency={ALL_AT_ONCE}"
                counts.add(self._replay(daemon, part, shape, *flags))
        return counts

    def _serve(self) -> DaemonProcess:
        return DaemonProcess([self.binaries / "draftd", *self.flags])

    def _replay(self, daemon: DaemonProcess, trace: Path, shape: Shape, *flags: str) -> Counts:
        command = [str(self.binaries / "draftctl"), f"--server={daemon.address}", "--json"]
        command += ["replay", str(trace.resolve()), *flags, *(["--tree"] if shape.tree else [])]
        command += [f"--max-draft={shape.max_draft}", f"--draft-cost={shape.cost}"]
        run = subprocess.run(command, capture_output=True, text=True)
        if run.returncode != 0:
            raise RuntimeError(run.stderr)
        result = json.loads(run.stdout)
        counts = Counts(result["tokens"], result["steps"], result["drafted"])
        for row in result["calibration"]:
            gap = row["accepted_share"] - row["mean_probability"]
            counts.tenths[row["tenth"]] = row["drafted"], gap * row["drafted"]
        return counts

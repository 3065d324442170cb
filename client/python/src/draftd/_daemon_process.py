"""Starting a daemon as a child process. The adapters, tools, tests and benchmarks all use this."""

import os
import re
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import IO

from draftd import _native

_LISTENING = re.compile(r' listening on ([^"\n]*)')


class DaemonProcess:
    """One daemon, which can be started again and again. It stops when this process ends, however
    that comes about. As a context manager, it is started on entry and closed on exit.

    `command` is the program and its flags. Without `listen`, it gets a private socket, whose
    folder it makes and removes. A thread reads its log, so that it never blocks on a full pipe, and
    gives each line to `on_line`. A daemon that is `detached` does not get the signals of this
    process's group, such as the terminal's Ctrl-C.
    """

    process: subprocess.Popen[str]  # The latest, once one has been launched.

    def __init__(
        self,
        command: Sequence[str | Path],
        listen: str | None = None,
        *,
        on_line: Callable[[str], object] = lambda line: None,
        environment: Mapping[str, str] | None = None,
        detached: bool = False,
    ) -> None:
        self._command, self._listen = command, listen or _native.new_temporary_address()
        self._folder = None if listen else Path(self._listen.removeprefix("unix:")).parent
        self.on_line, self._environment, self._detached = on_line, environment, detached
        self.address = self._listen  # Once it listens, this has the port that it chose.
        self.log = ""  # What it wrote while it was starting.

    def __enter__(self) -> "DaemonProcess":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self, flags: Sequence[str] = ()) -> None:
        """Launches it and waits until it listens. Raises ChildProcessError if it ends instead."""
        self.launch(flags)
        if not self.await_listening():
            raise ChildProcessError(f"the daemon did not start: {self.log.strip()}")

    def launch(self, flags: Sequence[str] = ()) -> None:
        """Kills the last one, if it is still there, and does not wait for the new one."""
        self.kill()
        ours = f"--exit-with-parent={os.getpid()}", f"--listen={self._listen}"
        self.process = subprocess.Popen(
            [*self._command, *flags, *ours],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            env=self._environment,
            start_new_session=self._detached,
        )
        self._start_log: Future[str] = Future()
        arguments = self.process.stderr, self._start_log, self.on_line
        self._reader = threading.Thread(target=_read, args=arguments, name="draftd", daemon=True)
        self._reader.start()

    def await_listening(self) -> bool:
        """False if it has ended without listening."""
        self.log = self._start_log.result()
        if listening := _LISTENING.search(self.log):
            self.address = listening[1]
        return listening is not None

    def wait(self) -> int:
        """Until it has ended and its log has been read. Returns its status, as `Popen` does."""
        self._reader.join()
        return self.process.wait()

    def terminate(self, timeout: float | None = None) -> None:
        """Lets it save its state and stop. It is killed if that takes longer than `timeout`."""
        if hasattr(self, "process"):
            self.process.terminate()
            try:
                self.process.wait(timeout)
            except subprocess.TimeoutExpired:
                self.process.kill()

    def kill(self) -> None:
        if hasattr(self, "process"):
            self.process.kill()
            self.process.wait()

    def freeze(self) -> None:
        """Returns once it has stopped running. Its connections stay open."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def close(self) -> None:
        """Kills it, and removes its folder."""
        self.kill()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def environment_without_settings() -> dict[str, str]:
    """Without the credentials and flags that are meant for another daemon."""
    return {name: value for name, value in os.environ.items() if not name.startswith("DRAFTD_")}


def _read(pipe: IO[str], start_log: Future[str], on_line: Callable[[str], object]) -> None:
    log = ""
    try:
        for line in pipe:
            on_line(line)
            if not start_log.done():
                log += line
                if _LISTENING.search(line):
                    start_log.set_result(log)
    finally:
        pipe.close()
        if not start_log.done():
            start_log.set_result(log)

"""A daemon of the engine's own, for an operator who has started none."""

import atexit
import importlib
import importlib.util
import json
import os
import threading
import time
from pathlib import Path

from draftd import _native
from draftd._daemon_process import DaemonProcess
from draftd._log import logger, warn
from draftd.connection import Connection, Credentials
from draftd.engines.common.settings import Settings

_START_SECONDS = 10.0
_STOP_SECONDS = 5.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0
_ON_CPU = ("--device=cpu",)
_GPU_MEMORY = "512MiB"
_CORPUS_HINT = " (with DRAFTD_CORPUS=NAME, requests also draft from each other's output)"


class PrivateDaemon:
    """Runs a daemon, at first on the CPU, and starts it again whenever it ends. It stops when this
    process does, however that comes about. Only this user can reach its socket."""

    def __init__(self, program: Path) -> None:
        self._owner = os.getpid()
        self._daemon = DaemonProcess(
            [program, "--log-format=json"],
            on_line=_pass_on,
            detached=True,  # Ctrl-C is for the engine, which may have work to finish.
        )
        self.address = self._daemon.address
        self.connections = 0
        self._next_flags: tuple[str, ...] = _ON_CPU
        self._lock = threading.Lock()  # So that none is started after `stop`.
        self._stopping = threading.Event()
        self._try_over = threading.Event()
        threading.Thread(target=self._supervise, name="draftd-daemon", daemon=True).start()
        atexit.register(self.stop)
        self._try_over.wait(_START_SECONDS)

    def move_to_gpu(self, ordinal: int, cause: str) -> None:
        """Replaces the daemon, which must have no corpora yet, and waits for the new one. If that
        ever ends, the next is on the CPU again."""
        logger.warning(
            "draftd: its private daemon moves to GPU %d with a budget of %s, because %s",
            ordinal,
            _GPU_MEMORY,
            cause,
        )
        with self._lock:
            self._next_flags = f"--device=cuda:{ordinal}", f"--memory={_GPU_MEMORY}"
            self._try_over.clear()
            self._daemon.terminate(_STOP_SECONDS)
        self._try_over.wait(_START_SECONDS)

    def stop(self) -> None:
        if os.getpid() != self._owner:  # A forked process is ending.
            return
        with self._lock:
            self._stopping.set()
        self._daemon.terminate(_STOP_SECONDS)
        self._daemon.close()

    def _supervise(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            start = time.monotonic()
            try:
                cause = self._run_once()
            except OSError as error:
                cause = str(error)
            if self._stopping.is_set():
                return
            if self._next_flags != _ON_CPU:
                continue
            warn("its private daemon has ended, and is started again with no corpora", cause)
            self._try_over.set()
            ran_long = time.monotonic() - start > _LONGEST_PAUSE
            pause = _FIRST_PAUSE if ran_long else min(2 * pause, _LONGEST_PAUSE)
            self._stopping.wait(pause)

    def _run_once(self) -> str:
        """Returns why the daemon ended."""
        with self._lock:
            if self._stopping.is_set():
                return ""
            flags, self._next_flags = self._next_flags, _ON_CPU
            self._daemon.launch(flags)
        if self._daemon.await_listening():
            self._try_over.set()
        code = self._daemon.wait()
        return f"signal {-code}" if code < 0 else f"exit status {code}"


def _pass_on(line: str) -> None:
    try:
        entry = json.loads(line)
        level, message = entry["level"], entry["message"]
    except (ValueError, KeyError, TypeError):
        level, message = "error", line.strip()
    if level != "info":
        logger.warning("draftd: its private daemon says: %s", message)


_lock = threading.Lock()
_daemon: PrivateDaemon | None = None


def connection_for(settings: Settings) -> Connection:
    """To the server that is set, or else to this user's at the default address. With neither, and
    with draftd-server installed, to a private daemon that all this process's adapters share."""
    global _daemon
    with _lock:
        if settings.server or os.environ.get("DRAFTD_SERVER"):
            return Connection(settings.server, routing_key=settings.routing_key)
        refusal = _native.why_not_to_call(_native.default_address())
        if _daemon is None and refusal and importlib.util.find_spec("draftd_server"):
            _daemon = PrivateDaemon(importlib.import_module("draftd_server").program("draftd"))
            hint = "" if settings.corpus else _CORPUS_HINT
            # As a warning, since a library's user sees nothing below that.
            logger.warning(
                "draftd: started a private daemon; watch it with: draftctl --server %s top%s\n"
                "draftd: that is because %s",
                _daemon.address,
                hint,
                refusal,
            )
        if _daemon is None:
            return Connection(routing_key=settings.routing_key)
        _daemon.connections += 1
        # Credentials in the environment are for some other daemon.
        return Connection(_daemon.address, credentials=Credentials())


def private_to(connection: Connection) -> PrivateDaemon | None:
    """The private daemon, if no other connection than this has been made to it."""
    with _lock:
        is_own = _daemon and _daemon.address == connection.address and _daemon.connections == 1
        return _daemon if is_own else None

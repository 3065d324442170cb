"""A daemon of the engine's own, for an operator who has started none."""

import atexit
import importlib
import importlib.util
import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from draftd._log import logger, warn
from draftd.connection import DEFAULT_ADDRESS, Connection, Credentials
from draftd.engines.settings import Settings

_START_SECONDS = 10.0
_STOP_SECONDS = 5.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0
_CORPUS_HINT = " (with DRAFTD_CORPUS=NAME, requests also draft from each other's output)"


class PrivateDaemon:
    """Runs a daemon on the CPU, and starts it again whenever it ends. The daemon stops when this
    process does, however that comes about. Only this user can reach its socket."""

    def __init__(self, program: Path) -> None:
        self._folder = tempfile.mkdtemp(prefix="draftd-")
        self._owner = os.getpid()
        self.address = f"unix:{self._folder}/socket"
        self._command = [
            str(program),
            f"--listen={self.address}",
            # Its drafts arrive sooner than those of a second process on the engine's GPU.
            "--device=cpu",
            f"--exit-with-parent={self._owner}",
            "--log-format=json",
        ]
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()  # So that none is started after `stop`.
        self._stopping = threading.Event()
        self._first_try_over = threading.Event()
        threading.Thread(target=self._supervise, name="draftd-daemon", daemon=True).start()
        atexit.register(self.stop)
        self._first_try_over.wait(_START_SECONDS)

    def stop(self) -> None:
        if os.getpid() != self._owner:  # A forked process is ending.
            return
        with self._lock:
            self._stopping.set()
        if self._process is not None:
            self._process.terminate()
            try:
                self._process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()
        shutil.rmtree(self._folder, ignore_errors=True)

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
            warn("its private daemon has ended, and is started again with no corpora", cause)
            self._first_try_over.set()
            ran_long = time.monotonic() - start > _LONGEST_PAUSE
            pause = _FIRST_PAUSE if ran_long else min(2 * pause, _LONGEST_PAUSE)
            self._stopping.wait(pause)

    def _run_once(self) -> str:
        """Passes on the daemon's warnings until it ends, and returns why it did."""
        with self._lock:
            if self._stopping.is_set():
                return ""
            os.makedirs(self._folder, 0o700, exist_ok=True)  # A cleaner of /tmp may have been by.
            self._process = process = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
                start_new_session=True,  # Ctrl-C is for the engine, which may have work to finish.
            )
        with process:
            for line in process.stderr or ():
                self._pass_on(line)
        code = process.returncode
        return f"signal {-code}" if code < 0 else f"exit status {code}"

    def _pass_on(self, line: str) -> None:
        try:
            entry = json.loads(line)
            level, message = entry["level"], entry["message"]
        except (ValueError, KeyError, TypeError):
            level, message = "error", line.strip()
        if " listening on " in message:
            self._first_try_over.set()
        elif level != "info":
            logger.warning("draftd: its private daemon says: %s", message)


_lock = threading.Lock()
_daemon: PrivateDaemon | None = None


def connection_for(settings: Settings) -> Connection:
    """To the server that is set, or else to one at the default address. With neither, and with
    draftd-server installed, to a private daemon that all this process's adapters share."""
    global _daemon
    with _lock:
        if settings.server or os.environ.get("DRAFTD_SERVER"):
            return Connection(settings.server, routing_key=settings.routing_key)
        if _daemon is None and importlib.util.find_spec("draftd_server") and not _default_answers():
            _daemon = PrivateDaemon(importlib.import_module("draftd_server").program("draftd"))
            hint = "" if settings.corpus else _CORPUS_HINT
            # As a warning, since a library's user sees nothing below that.
            logger.warning(
                "draftd: started a private daemon; watch it with: draftctl --server %s top%s",
                _daemon.address,
                hint,
            )
        if _daemon is None:
            return Connection(routing_key=settings.routing_key)
        # Credentials in the environment are for some other daemon.
        return Connection(_daemon.address, credentials=Credentials())


def _default_answers() -> bool:
    host, port = DEFAULT_ADDRESS.split(":")
    try:
        socket.create_connection((host, int(port)), timeout=1).close()
    except OSError:
        return False
    return True

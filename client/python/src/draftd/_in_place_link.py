"""The conversation behind masking in place, and the record of what the daemon may still write."""

import contextlib
import os
import select
import socket
import struct
import time
import weakref
from typing import Any

from draftd import _wire
from draftd._stream import Arrival, Stream
from draftd.connection import Connection, DraftdError
from draftd.masker import read_reply

_BETWEEN_ATTEMPTS = 0.1
_PEER = struct.Struct("3i")  # Its process, user and group.


class _DaemonProcess:
    """A process's sockets close before its kernels stop, so only its end shows that they have."""

    def __init__(self, address: str) -> None:
        self._ended = select.poll()
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as link:
                link.connect(address.removeprefix("unix:"))
                peer = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
            pid, _, _ = _PEER.unpack(peer)
            if pid != 0:  # Otherwise it is in another PID namespace, and never seen to end.
                descriptor = os.pidfd_open(pid)
                weakref.finalize(self, os.close, descriptor)
                self._ended.register(descriptor, select.POLLIN)
        except OSError as error:
            raise DraftdError("UNAVAILABLE", f"cannot reach the daemon: {error.strerror}") from None

    def has_ended(self) -> bool:
        return bool(self._ended.poll(0))


class InPlaceLink:
    """At most one call is ever unanswered, so a stalled daemon holds one buffer."""

    def __init__(self, connection: Connection, registration: dict[str, Any]) -> None:
        self._connection = connection
        self._registration = _wire.message("InPlaceRequest")(registration=registration)
        self._stream: Stream | None = None
        self._reply_owed = False
        self._lent: int | None = None
        self._orphans: list[tuple[int, _DaemonProcess]] = []  # Calls whose stream broke.
        self._failure = DraftdError("UNAVAILABLE", "the daemon has ended")
        self._next_attempt = 0.0

    def prepare(self, deadline: float) -> Stream:
        """Registers if need be. Raises DraftdError unless a call can be made."""
        if self._stream is None:
            if time.monotonic() < self._next_attempt:
                raise self._failure.with_traceback(None)
            self._daemon = _DaemonProcess(self._connection.address)
            self._stream = Stream(self._connection, "Masker/MaskInPlace", owner=self)
            self._stream.send(self._registration.SerializeToString())
            self._reply_owed = True
        stream = self._stream
        if self._reply_owed and self._receive(deadline) is None:
            raise DraftdError("DEADLINE_EXCEEDED", "the daemon has yet to answer")
        if self._daemon.has_ended():
            raise self._drop(DraftdError("UNAVAILABLE", "the daemon has ended"))
        return stream

    def call(self, call: dict[str, Any], deadline: float) -> Any:
        """Does not wait if the daemon is not ready for it. Afterwards, see may_be_written."""
        stream = self.prepare(0.0)
        request = _wire.message("InPlaceRequest")(call=call).SerializeToString()
        self._reply_owed, self._lent = True, call["buffer"]
        stream.send(request)
        return read_reply(self._receive(deadline))

    def may_be_written(self, buffer: int) -> bool:
        if self._lent == buffer:
            with contextlib.suppress(DraftdError):
                self._receive(0.0)
        self._orphans = [orphan for orphan in self._orphans if not orphan[1].has_ended()]
        return self._lent == buffer or any(held == buffer for held, _ in self._orphans)

    def _receive(self, deadline: float) -> Arrival | None:
        assert self._stream is not None
        try:
            arrival = self._stream.receive(deadline)
        except DraftdError as error:
            # A message that is too large never reaches the code that would mask.
            if self._lent is not None and error.code != "RESOURCE_EXHAUSTED":
                self._orphans.append((self._lent, self._daemon))
            raise self._drop(error) from None
        if arrival is not None:
            self._reply_owed, self._lent = False, None
        return arrival

    def _drop(self, cause: DraftdError) -> DraftdError:
        assert self._stream is not None
        self._stream.close()
        self._stream, self._reply_owed, self._lent = None, False, None
        self._failure, self._next_attempt = cause, time.monotonic() + _BETWEEN_ATTEMPTS
        return cause

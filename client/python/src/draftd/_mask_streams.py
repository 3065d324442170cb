"""The maskers' streams to the daemon, with a deadline on each wait."""

import contextlib
import os
import queue
import select
import socket
import struct
import threading
import time
import weakref
from concurrent.futures import Future
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from draftd import _wire
from draftd.connection import Connection, DraftdError

_BETWEEN_ATTEMPTS = 0.1
_PEER = struct.Struct("3i")  # Its process, user and group.


class Stream:
    """One bidirectional call. Only `receive` ever waits, until a deadline by time.monotonic().

    Connecting, reading and closing are done by its own thread. That thread keeps it alive, so it is
    closed when its owner is collected, if not before.
    """

    def __init__(self, connection: Connection, method: str, owner: object) -> None:
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._arrivals: queue.SimpleQueue[bytes | DraftdError] = queue.SimpleQueue()
        self._call: Future[Any] = Future()
        self.close = weakref.finalize(owner, self._close)
        threading.Thread(
            target=self._run, args=(connection, method), name="draftd", daemon=True
        ).start()

    def send(self, request: bytes) -> None:
        self._requests.put(request)

    def receive(self, deadline: float) -> bytes | None:
        """None at the deadline, and the stream goes on. Raises DraftdError once it has ended."""
        try:
            arrival = self._arrivals.get(timeout=max(0.0, deadline - time.monotonic()))
        except queue.Empty:
            return None
        if isinstance(arrival, DraftdError):
            raise arrival
        return arrival

    def _close(self) -> None:
        self._requests.put(None)
        self._call.add_done_callback(lambda call: call.result().cancel())

    def _arrive(self, reply: bytes) -> bytes:
        """gRPC's own thread calls this, which saves the wait for ours to wake."""
        self._arrivals.put(reply)
        return reply

    def _run(self, connection: Connection, method: str) -> None:
        try:
            channel = connection.channel()
        except DraftdError as error:
            self._arrivals.put(error)
            return
        with channel:
            stub: Any = channel.stream_stream(
                f"/draftd.v1.{method}", response_deserializer=self._arrive
            )
            call = stub(iter(self._requests.get, None), metadata=connection.metadata)
            self._call.set_result(call)
            try:
                for _ in call:
                    pass
                self._arrivals.put(DraftdError("UNAVAILABLE", "the daemon ended the stream"))
            except grpc.RpcError as error:
                self._arrivals.put(DraftdError.from_rpc(error))
            self._requests.put(None)


def read_reply(arrival: bytes | None) -> Any:
    """Raises DraftdError unless it says that the logits are masked."""
    if arrival is None:
        raise DraftdError("DEADLINE_EXCEEDED", "the daemon did not answer in time")
    try:
        reply = _wire.message("MaskReply").FromString(arrival)
    except DecodeError as error:
        raise DraftdError("INTERNAL", str(error)) from None
    if reply.HasField("refusal"):
        raise DraftdError.from_wire(reply.refusal)
    return reply


class _Listener:
    """The process that listens on a Unix socket. A process's sockets close before its kernels stop,
    so only its end shows that they have."""

    def __init__(self, address: str) -> None:
        self._ended = select.poll()
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
                probe.connect(address.removeprefix("unix:"))
                peer = probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
            pid, _, _ = _PEER.unpack(peer)
            if pid != 0:  # Otherwise it is in another PID namespace, and never seen to end.
                descriptor = os.pidfd_open(pid)
                weakref.finalize(self, os.close, descriptor)
                self._ended.register(descriptor, select.POLLIN)
        except OSError as error:
            raise DraftdError("UNAVAILABLE", f"cannot reach the daemon: {error.strerror}") from None

    def has_ended(self) -> bool:
        return bool(self._ended.poll(0))


class InPlaceStream:
    """The conversation behind masking in place, and the record of what the daemon may still write.

    At most one call is ever unanswered, so a stalled daemon holds one buffer.
    """

    def __init__(self, connection: Connection, registration: dict[str, Any]) -> None:
        self._connection = connection
        self._registration = _wire.message("InPlaceRequest")(registration=registration)
        self._stream: Stream | None = None
        self._reply_owed = False
        self._lent: int | None = None
        self._orphans: list[tuple[int, _Listener]] = []  # Calls whose stream broke.
        self._failure = DraftdError("UNAVAILABLE", "the daemon has ended")
        self._next_attempt = 0.0

    def prepare(self, deadline: float) -> Stream:
        """Registers if need be. Raises DraftdError unless a call can be made."""
        if self._stream is None:
            if time.monotonic() < self._next_attempt:
                raise self._failure.with_traceback(None)
            self._connection.check_address()
            self._daemon = _Listener(self._connection.address)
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

    def _receive(self, deadline: float) -> bytes | None:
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

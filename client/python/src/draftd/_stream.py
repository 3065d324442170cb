"""One bidirectional call, with a deadline on each wait."""

import queue
import threading
import time
import weakref
from concurrent.futures import Future
from typing import Any, NamedTuple

import grpc

from draftd.connection import Connection, DraftdError


class Arrival(NamedTuple):
    reply: bytes
    time: float  # By time.monotonic(), as are deadlines.


class Stream:
    """Only `receive` ever waits. Connecting, reading and closing are done by its own thread.

    That thread keeps it alive, so it is closed when its owner is collected, if not before.
    """

    def __init__(self, connection: Connection, method: str, owner: object) -> None:
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._arrivals: queue.SimpleQueue[Arrival | DraftdError] = queue.SimpleQueue()
        self._call: Future[Any] = Future()
        self.close = weakref.finalize(owner, self._close)
        threading.Thread(
            target=self._run, args=(connection, method), name="draftd", daemon=True
        ).start()

    def send(self, request: bytes) -> None:
        self._requests.put(request)

    def receive(self, deadline: float) -> Arrival | None:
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
        self._arrivals.put(Arrival(reply, time.monotonic()))
        return reply

    def _run(self, connection: Connection, method: str) -> None:
        with connection.channel() as channel:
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

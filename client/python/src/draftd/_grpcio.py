"""Carries a Drafter's steps over grpcio. While they go over a lane, these threads sleep."""

import threading
from functools import partial
from typing import Any

import grpc

from draftd._native import Mailbox
from draftd.connection import Connection, DraftdError

_UNAVAILABLE = grpc.StatusCode.UNAVAILABLE.value[0]


def start_carrier(connection: Connection, mailbox: Mailbox) -> None:
    _start_thread(_follow, connection, mailbox)


def _start_thread(target: Any, *arguments: object) -> None:
    threading.Thread(target=target, args=arguments, name="draftd", daemon=True).start()


def _follow(connection: Connection, mailbox: Mailbox) -> None:
    """Keeps a call open for whichever stream the core wants, until the mailbox ends."""
    stream: int | None = 0
    call = None
    while stream is not None:
        stream = mailbox.await_change(stream)
        if call is not None:
            call.cancel()
        call = _call(connection, mailbox, stream) if stream else None


def _call(connection: Connection, mailbox: Mailbox, stream: int) -> Any:
    def arrive(reply: bytes) -> bytes:
        """gRPC's own thread calls this, which saves the wait for ours to wake."""
        mailbox.deliver(stream, reply)
        return reply

    def read(channel: grpc.Channel, call: Any) -> None:
        with channel:
            try:
                for _ in call:
                    pass
                mailbox.fail(stream, _UNAVAILABLE, "the daemon ended the stream")
            except grpc.RpcError as error:
                mailbox.fail(stream, error.code().value[0], error.details() or "")

    try:
        channel = connection.channel()
        stub: Any = channel.stream_stream(
            "/draftd.v1.Drafter/StepStream", response_deserializer=arrive
        )
        call = stub(iter(partial(mailbox.await_step, stream), None), metadata=connection.metadata)
        _start_thread(read, channel, call)
    except DraftdError as error:
        mailbox.fail(stream, _UNAVAILABLE, error.args[1])
        return None
    except Exception as error:  # Such as no more threads. The core tries again later.
        mailbox.fail(stream, _UNAVAILABLE, f"cannot start a call: {error!r}")
        return None
    return call

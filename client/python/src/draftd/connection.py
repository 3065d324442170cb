"""Where a daemon is, and the calls that are not steps."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import grpc
import numpy as np
from google.protobuf import json_format
from numpy.typing import ArrayLike

from draftd import _native, _wire

_CODES = {code.value[0]: code for code in grpc.StatusCode}


class DraftdError(Exception):
    """A call that failed. `code` is the name of a gRPC status code, such as "NOT_FOUND"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return ": ".join(self.args)

    @classmethod
    def from_rpc(cls, error: grpc.RpcError) -> "DraftdError":
        return cls(error.code().name, error.details() or "")

    @classmethod
    def from_wire(cls, error: Any) -> "DraftdError":
        return cls.from_code(error.code, error.message)

    @classmethod
    def from_code(cls, code: int, message: str) -> "DraftdError":
        return cls(_CODES.get(code, grpc.StatusCode.UNKNOWN).name, message)


@dataclass(frozen=True)
class Corpus:
    name: str
    tokenizer_id: str
    tokens: int
    bytes: int
    # After a load: whether the daemon's broker has it, as BrokerOutcome in draftd.proto.
    broker: str = "none"


@dataclass(frozen=True)
class Credentials:
    """How a client proves who it is, and checks the daemon. Each part may be empty."""

    token: str = field(default="", repr=False)
    # In PEM. Any of them turns TLS on; with no authority it trusts the system's.
    authority: bytes = b""
    certificate: bytes = b""
    key: bytes = field(default=b"", repr=False)

    def __post_init__(self) -> None:
        if not (self.token.isascii() and self.token.isprintable()):
            raise ValueError("a token must be printable ASCII")
        if bool(self.certificate) != bool(self.key):
            raise ValueError("a certificate and its key go together")

    @classmethod
    def from_environment(cls) -> "Credentials":
        """From DRAFTD_TOKEN, and the files named by DRAFTD_TLS_CA, _CERT and _KEY."""

        def pem(name: str) -> bytes:
            if not (path := os.environ.get(name)):
                return b""
            if not (contents := Path(path).read_bytes()):
                raise ValueError(f"{name} names an empty file")
            return contents

        token = os.environ.get("DRAFTD_TOKEN", "").strip()
        return cls(token, pem("DRAFTD_TLS_CA"), pem("DRAFTD_TLS_CERT"), pem("DRAFTD_TLS_KEY"))


def _outcome(number: int) -> str:
    return dict(enumerate(["none", "stored", "queued"])).get(number, "refused")


def _corpus(info: Any) -> Corpus:
    return Corpus(info.name, info.tokenizer_id, info.tokens, info.bytes, _outcome(info.broker))


class Connection:
    """Thread-safe. It holds no socket between calls, each of which raises DraftdError if it fails.

    `address` is "unix:PATH" or "HOST:PORT"; the default is $DRAFTD_SERVER, or else this user's
    private socket. Behind a proxy, all calls with one `routing_key` reach one daemon; the default
    is $DRAFTD_ROUTING_KEY. `transport` is how a Drafter's steps travel: "grpc", "lane" (shared
    memory, or else an error) or "auto" (a lane if there can be one). The default is
    $DRAFTD_TRANSPORT, or else "auto".
    """

    def __init__(
        self,
        address: str | None = None,
        timeout: float = 10.0,
        credentials: Credentials | None = None,
        routing_key: str | None = None,
        transport: str | None = None,
    ) -> None:
        self.transport = transport or os.environ.get("DRAFTD_TRANSPORT", "").strip() or "auto"
        if self.transport not in ("auto", "grpc", "lane"):
            raise ValueError(f"DRAFTD_TRANSPORT must be auto, grpc or lane, not {self.transport!r}")
        self.address = address or os.environ.get("DRAFTD_SERVER") or _native.default_address()
        self.timeout = timeout
        self._credentials = credentials or Credentials.from_environment()
        token = self._credentials.token
        key = routing_key or os.environ.get("DRAFTD_ROUTING_KEY", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise ValueError("a routing key must be printable ASCII")
        headers = {"authorization": token and f"Bearer {token}", "draftd-routing-key": key}
        self.metadata = tuple((name, value) for name, value in headers.items() if value)

    def check_address(self) -> None:
        """Raises DraftdError for a private socket at which no daemon of this user's listens."""
        if refusal := _native.why_not_to_call(self.address):
            raise DraftdError("UNAVAILABLE", refusal)

    def channel(self) -> grpc.Channel:
        """A channel with a socket of its own, for the caller to close. Calls need `metadata`.

        Use it at once and only once: who is behind a private socket is checked only here.
        """
        self.check_address()
        # gRPC reads a path as part of a URI.
        target = quote(self.address, "/:") if self.address.startswith("unix:") else self.address
        options = [
            ("grpc.max_receive_message_length", -1),
            # A machine's web proxy is no way to a daemon, and must not see the tokens.
            ("grpc.enable_http_proxy", 0),
            ("grpc.enable_retries", 0),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        mine = self._credentials
        if not (mine.authority or mine.certificate):
            return grpc.insecure_channel(target, options)
        tls = grpc.ssl_channel_credentials(
            mine.authority or None, mine.key or None, mine.certificate or None
        )
        return grpc.secure_channel(target, tls, options)

    def info(self) -> dict[str, Any]:
        """The daemon's version, device, limits and defaults."""
        reply = self._call("Drafter/GetInfo", "GetInfo")
        return json_format.MessageToDict(reply, preserving_proto_field_name=True)

    def corpora(self, tenant: str = "") -> list[Corpus]:
        return [_corpus(info) for info in self._call("Corpora/List", "List", tenant=tenant).corpora]

    def drop_corpus(self, name: str, tenant: str = "") -> str:
        """Returns whether the daemon's broker has the drop, as in `Corpus.broker`."""
        return _outcome(self._call("Corpora/Drop", "Drop", name=name, tenant=tenant).broker)

    def load_corpus(
        self,
        name: str,
        documents: Iterable[ArrayLike],
        *,
        tokenizer_id: str = "",
        vocab_size: int = 0,
        tenant: str = "",
        timeout: float = 3600.0,
    ) -> Corpus:
        """Adds all the documents, each an array of tokens, or none of them."""
        failures: list[Exception] = []

        def messages() -> Iterator[bytes]:
            request = _wire.message("LoadRequest")(
                name=name, tokenizer_id=tokenizer_id, vocab_size=vocab_size, tenant=tenant
            )
            size = 0
            try:
                for document in documents:
                    size += 4 + len(request.documents.add(tokens=_wire.column(document)).tokens)
                    if size >= 1 << 18:
                        yield request.SerializeToString()
                        request.Clear()
                        size = 0
                request.commit = True
                yield request.SerializeToString()
            except Exception as error:  # This is gRPC's thread, which would only log it.
                failures.append(error)

        with self.channel() as channel:
            try:
                stub: Any = channel.stream_unary("/draftd.v1.Corpora/Load")
                reply = stub(messages(), timeout, self.metadata)
            except grpc.RpcError as error:
                raise (failures or [DraftdError.from_rpc(error)])[0] from None
        return _corpus(_wire.message("CorpusInfo").FromString(reply))

    def read_history(self, client_id: str, wire_id: int) -> _wire.Int32s:
        reply = self._call("Drafter/ReadHistory", "ReadHistory", client_id=client_id, id=wire_id)
        return np.frombuffer(reply.tokens, np.int32)

    def _call(self, method: str, messages: str, **fields: object) -> Any:
        request = _wire.message(f"{messages}Request")(**fields).SerializeToString()
        with self.channel() as channel:
            try:
                reply: bytes = channel.unary_unary(f"/draftd.v1.{method}")(
                    request, self.timeout, self.metadata
                )
            except grpc.RpcError as error:
                raise DraftdError.from_rpc(error) from None
        return _wire.message(f"{messages}Reply").FromString(reply)


def connect(to: "Connection | str | None") -> Connection:
    return to if isinstance(to, Connection) else Connection(to)

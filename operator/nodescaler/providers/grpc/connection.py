"""Calls to one server: TLS, deadlines, and what each kind of failure says about a write."""

import asyncio
import re
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from nodescaler.api.providers import GrpcServer
from nodescaler.kube.client import Client
from nodescaler.providers.failures import kind_of
from nodescaler.providers.from_secret import FromSecret
from nodescaler.providers.grpc.messages import SERVICE, wire
from nodescaler.providers.protocol import AnswerLost, ProviderError

Code = grpc.StatusCode
CALLS_IN_FLIGHT = 32
_OPTIONS = (
    # A write carries no idempotency key, so neither gRPC nor a policy published in DNS may send it again.
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),
    # HTTPS_PROXY is there for the way out of the cluster, and the server is inside.
    ("grpc.enable_http_proxy", 0),
    # By default a server that is back would be left alone for up to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", 64 * 2**20),
)
_UNANSWERED = (Code.DEADLINE_EXCEEDED, Code.UNAVAILABLE, Code.CANCELLED, Code.INTERNAL, Code.DATA_LOSS)
_CLOUD_DID_NOT_ANSWER = re.compile(r"deadline exceeded|timed? ?out|connection reset|\bEOF\b", re.IGNORECASE)


class Unimplemented(ProviderError):
    """The server lacks the call."""


class Connection:
    def __init__(self, home: Client, spec: GrpcServer) -> None:
        self._spec = spec
        self._channel: Any = None
        self._from_secret = FromSecret(home, spec.tls_secret, self._secure) if spec.tls_secret else None
        self._read_slots, self._optional_slots = (asyncio.Semaphore(CALLS_IN_FLIGHT) for _ in range(2))

    async def read(self, method: str, request: Any, reply: Any, *, optional: bool = False) -> Any:
        """Reads wait for a slot, lest hundreds of groups flood the server. Optional ones that hang hold up no other."""
        slots = self._optional_slots if optional else self._read_slots
        try:
            async with asyncio.timeout(self._spec.timeout):
                await slots.acquire()
        except TimeoutError:
            raise ProviderError(f"{method} at {self._spec.address}: earlier calls are still unanswered") from None
        try:
            return await self.call(method, request, reply)
        finally:
            slots.release()

    async def call(self, method: str, request: Any, reply: Any = wire.Empty, *, writes: bool = False) -> Any:
        send = (await self._current()).unary_unary(f"/{SERVICE}/{method}")
        try:
            return reply.FromString(await send(request.SerializeToString(), timeout=self._spec.timeout))
        except grpc.aio.AioRpcError as error:
            if self._from_secret and error.code() in (Code.UNAVAILABLE, Code.UNAUTHENTICATED, Code.PERMISSION_DENIED):
                self._from_secret.doubt()
            raise self._explain(method, error, writes) from None
        except DecodeError:
            failure = AnswerLost if writes else ProviderError
            raise failure(f"{method} at {self._spec.address}: the answer is not of this protocol") from None

    async def close(self) -> None:
        if opened := self._from_secret or self._channel:
            await opened.close()

    async def _current(self) -> Any:
        if self._from_secret:
            if self._spec.insecure:
                raise ProviderError("insecure and tlsSecret contradict each other: set one of them")
            return await self._from_secret.current()
        if self._channel is None:
            address = self._spec.address
            self._channel = (
                grpc.aio.insecure_channel(address, _OPTIONS) if self._spec.insecure else await self._secure()
            )
        return self._channel

    async def _secure(self, secret: dict[str, bytes] | None = None) -> Any:
        parts = _checked(secret) if secret is not None else ()
        return grpc.aio.secure_channel(self._spec.address, grpc.ssl_channel_credentials(*parts), _OPTIONS)

    def _explain(self, method: str, error: grpc.aio.AioRpcError, writes: bool) -> ProviderError:
        code, details = error.code(), (error.details() or "")[:500]
        message = f"{method} at {self._spec.address}: {code.name}: {details}"
        if code is Code.UNIMPLEMENTED:
            return Unimplemented(message)
        if "WRONG_VERSION_NUMBER" in details:
            message += " (if the server speaks plain text, set insecure: true)"
        if writes and (code in _UNANSWERED or _CLOUD_DID_NOT_ANSWER.search(details)):
            return AnswerLost(message)
        return ProviderError(message, kind_of(details, "Throttled" if code is Code.RESOURCE_EXHAUSTED else "Error"))


def _checked(secret: dict[str, bytes]) -> tuple[bytes | None, ...]:
    """gRPC takes anything here, and later fails without saying why."""
    parts = {name: secret.get(name) or None for name in ("ca.crt", "tls.key", "tls.crt")}
    if not any(parts.values()):
        raise ValueError("it has none of ca.crt, tls.crt and tls.key")
    if bool(parts["tls.key"]) != bool(parts["tls.crt"]):
        raise ValueError("it needs both tls.crt and tls.key, or neither")
    for name, part in parts.items():
        if part and b"-----BEGIN " not in part:
            raise ValueError(f"its {name} is not in PEM format")
    return tuple(parts.values())

"""Connections to brokers, and the names of the ways in which they fail."""

import asyncio
import logging
import ssl
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.conn import AIOKafkaConnection

from streamer.core.errors import ConfigError, StreamerError, UnavailableError, UserError
from streamer.logs.kafka.options import KafkaOptions, Tls

# Below this level it prints each request, passwords and rows included.
logging.getLogger("aiokafka.conn").setLevel(logging.CRITICAL)

_CONNECT_SECONDS = 10.0
_IDLE_SECONDS = 200  # cloud load balancers silently forget a connection after four minutes
_FAILURES = (OSError, errors.KafkaError, NotImplementedError)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class UnreachableError(UnavailableError):
    """No connection was made, so nothing was sent."""


class _Connection(NamedTuple):
    kafka: Any
    transport: asyncio.WriteTransport

    def drop(self) -> None:
        self.transport.abort()  # a plain close waits to flush, for ever on a silent network
        self.kafka.close()


class Connections:
    """A broker answers a connection's requests in order, so each exchange has a connection to itself."""

    def __init__(self, options: KafkaOptions) -> None:
        self._options = options
        self._idle: defaultdict[Address, list[_Connection]] = defaultdict(list)

    async def exchange(self, address: Address, requests: Sequence[Any], patience: float) -> list[Any]:
        """Send all the requests at once, and return their replies."""
        connection = self._reuse(address) or await self._open(address)
        try:
            async with asyncio.timeout(patience):
                waits = [connection.kafka.send(request) for request in requests]
                replies = [await waits[0]] if len(waits) == 1 else await asyncio.gather(*waits)
        except BaseException as error:
            connection.drop()
            self._drop_idle(address)  # whatever broke this one has probably broken them too
            if isinstance(error, _FAILURES):
                raise self._explain(error, address, UnavailableError) from None
            raise
        self._idle[address].append(connection)
        return replies

    def close(self) -> None:
        for address in list(self._idle):
            self._drop_idle(address)

    def _drop_idle(self, address: Address) -> None:
        for connection in self._idle.pop(address, ()):
            connection.drop()

    def _reuse(self, address: Address) -> _Connection | None:
        while self._idle[address]:
            connection = self._idle[address].pop()
            if connection.kafka.connected():
                return connection
            connection.drop()
        return None

    async def _open(self, address: Address) -> _Connection:
        kafka = AIOKafkaConnection(*address, **self._settings)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                _, writer = await kafka.connect()
        except (*_FAILURES, ValueError) as error:  # ValueError: a host name or a SCRAM reply is malformed
            raise self._explain(error, address, UnreachableError) from None
        return _Connection(kafka, writer.transport)

    @cached_property
    def _settings(self) -> dict[str, object]:
        tls, sasl = self._options.tls, self._options.sasl
        return {
            "client_id": "streamer",
            "request_timeout_ms": 2**31,  # each exchange has its own
            "max_idle_ms": _IDLE_SECONDS * 1000,
            "security_protocol": ("SASL_" if sasl else "") + ("SSL" if tls else "PLAINTEXT"),
            "ssl_context": tls and _tls_context(tls),
            "sasl_mechanism": sasl and sasl.mechanism,
            "sasl_plain_username": sasl and sasl.username,
            "sasl_plain_password": sasl and sasl.password,
        }

    def _explain(self, error: BaseException, address: Address, kind: type[UnavailableError]) -> StreamerError:
        if refused := self._refusal(error, f"Kafka at {address}"):
            return refused
        if isinstance(error, TimeoutError):
            return kind(f"Kafka at {address} did not answer.", "Check that it is up and reachable.")
        if isinstance(error, errors.KafkaError | ConnectionResetError | ssl.SSLError):
            return kind(
                f"Kafka at {address} closed the connection.",
                "If it is up, check that `kafka.tls` and `kafka.sasl` match that listener.",
            )
        return kind(
            f"Kafka at {address} is unreachable: {getattr(error, 'strerror', None) or error}.",
            "Check `kafka.bootstrap`, that the broker is up, and the address that it advertises.",
        )

    def _refusal(self, error: BaseException, broker: str) -> UserError | None:
        """A failure that trying again will not mend."""
        cause = error.__cause__ if isinstance(error, errors.KafkaConnectionError) else error
        sasl = self._options.sasl
        if isinstance(cause, ssl.SSLCertVerificationError):
            return UserError(
                f"The TLS certificate of {broker} is not trusted: {cause.verify_message.rstrip('.')}.",
                "Name its authority's certificate under `kafka.tls`, and use a host name that it covers.",
            )
        if isinstance(cause, ssl.SSLError) and any(word in str(cause) for word in ("CERTIFICATE", "_CA")):
            return UserError(
                f"{broker} refused our TLS client certificate, or needs one.",
                "Name a certificate that it trusts, and its key, under `kafka.tls`.",
            )
        if sasl and isinstance(error, errors.SaslAuthenticationFailed):
            return UserError(
                f"SASL authentication failed: {broker} refused the password of user {sasl.username!r}.",
                "Check the username, password and mechanism under `kafka.sasl`.",
            )
        if sasl and isinstance(error, errors.UnsupportedSaslMechanismError | errors.IllegalSaslStateError):
            return UserError(
                f"{broker} does not offer SASL {sasl.mechanism}.",
                "Set `kafka.sasl` to what that listener takes.",
            )
        if isinstance(error, NotImplementedError | errors.IncompatibleBrokerVersion):
            return UserError(f"{broker} lacks a request that we need.", "Use a broker of Kafka 2.4 or later.")
        return None


def _tls_context(tls: Tls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert_file:
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(tls.cert_file, tls.key_file, tls.key_password or "")
    except OSError as error:
        files = ", ".join(str(file) for file in (tls.ca_file, tls.cert_file, tls.key_file) if file)
        raise ConfigError(
            f"The TLS certificate files for Kafka ({files}) cannot be loaded: {error.strerror}.",
            "They must be readable PEM files, and an encrypted key needs its password.",
        ) from None
    return context

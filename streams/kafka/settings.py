"""Where Kafka is and how to log in, from the TENURE_KAFKA_* variables."""

import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from tenure.schemas.errors import BadInput
from tenure.schemas.system.loopback import is_loopback
from tenure.schemas.system.text_files import read_lines
from tenure.schemas.units import SECOND, parse_duration

MECHANISMS = ("SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN")
VARIABLE = "TENURE_KAFKA_"
LEAST_TIMEOUT_SECONDS = 2

_ADDRESS = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})", re.ASCII)
_FORMS = {
    "PREFIX": (r"[A-Za-z0-9._-]{1,200}", "letters, digits, '.', '_' and '-', as in 'staging.'"),
    "TLS": (r"[01]", "1 or 0"),
    "MECHANISM": ("|".join(MECHANISMS), " or ".join(MECHANISMS)),
    "REPLICAS": (r"[1-9]", "a number from 1 to 9"),
}


@dataclass(frozen=True)
class KafkaSettings:
    bootstrap: str
    prefix: str = ""  # before every name, so that clusters can share brokers
    tls: bool | None = None  # by default, unless every address is on loopback
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    mechanism: str = MECHANISMS[0]
    replicas: int | None = None  # of new topics; by default three, or as many as there are brokers
    timeout_seconds: float = 5.0

    @classmethod
    def from_environment(cls, bootstrap: str, environment: Mapping[str, str] = os.environ) -> Self:
        given = {
            name.removeprefix(VARIABLE): value
            for name, value in environment.items()
            if name.startswith(VARIABLE) and value
        }
        for name, (pattern, remedy) in _FORMS.items():
            if name in given and not re.fullmatch(pattern, given[name]):
                raise BadInput(f"{VARIABLE}{name} is {given[name]!r}. Use {remedy}.")
        return cls(
            bootstrap=_addresses(bootstrap),
            prefix=given.get("PREFIX", ""),
            tls=_tls(given),
            ca_file=given.get("CA_FILE"),
            cert_file=given.get("CERT_FILE"),
            key_file=given.get("KEY_FILE"),
            user=given.get("USER"),
            password=_password(given),
            mechanism=given.get("MECHANISM", cls.mechanism),
            replicas=int(given["REPLICAS"]) if "REPLICAS" in given else None,
            timeout_seconds=_timeout(given.get("TIMEOUT", cls.timeout_seconds)),
        )

    def name(self, unprefixed: str) -> str:
        """What a topic, group or transactional id is called on the brokers."""
        return self.prefix + unprefixed

    @property
    def uses_tls(self) -> bool:
        hosts = (each.rpartition(":")[0].strip("[]") for each in self.bootstrap.split(","))
        return not all(map(is_loopback, hosts)) if self.tls is None else self.tls

    @cached_property
    def security(self) -> dict[str, Any]:
        """The arguments with which any aiokafka client logs in."""
        transport = "SSL" if self.uses_tls else "PLAINTEXT"
        return {
            "security_protocol": f"SASL_{transport}" if self.user else transport,
            "ssl_context": self._ssl_context() if self.uses_tls else None,
            "sasl_mechanism": self.mechanism,
            "sasl_plain_username": self.user,
            "sasl_plain_password": self.password,
        }

    def _ssl_context(self) -> ssl.SSLContext:
        reading = f"{VARIABLE}CA_FILE ({self.ca_file})"
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                reading = f"{VARIABLE}CERT_FILE ({self.cert_file}) with its {VARIABLE}KEY_FILE"
                context.load_cert_chain(self.cert_file, self.key_file, password="")
        except OSError as error:
            raise BadInput(
                f"cannot load {reading}: {error.strerror}. Name unencrypted PEM files."
            ) from error
        return context


def _tls(given: Mapping[str, str]) -> bool | None:
    if "CA_FILE" in given or "CERT_FILE" in given:
        return True
    return given["TLS"] == "1" if "TLS" in given else None


def _addresses(bootstrap: str) -> str:
    addresses = [address.strip() for address in bootstrap.split(",")]
    for address in addresses:
        match = _ADDRESS.fullmatch(address)
        if match is None or not 0 < int(match[1]) < 2**16:
            raise BadInput(
                f"{address!r} is not a Kafka address. Use HOST:PORT, or a list with commas."
            )
    return ",".join(addresses)


def _timeout(duration: str | float) -> float:
    try:
        return max(parse_duration(duration) / SECOND, LEAST_TIMEOUT_SECONDS)
    except BadInput as error:
        raise BadInput(f"{VARIABLE}TIMEOUT: {error}") from error


def _password(given: Mapping[str, str]) -> str | None:
    password = given.get("PASSWORD")
    if path := given.get("PASSWORD_FILE"):
        password = "".join(read_lines(Path(path))).strip("\r\n")
    if bool(password) != ("USER" in given):
        raise BadInput(
            f"SASL needs both {VARIABLE}USER and a password, in {VARIABLE}PASSWORD_FILE or "
            f"{VARIABLE}PASSWORD. Set both or neither."
        )
    return password

"""Where the API is and which token goes there: from arguments, variables or the home."""

import errno
import os
import re
import ssl
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.frozen import Frozen
from tenure.schemas.http.exec import RUN_CA_FILE, RUN_TOKEN, RUN_URL
from tenure.schemas.system.loopback import is_loopback
from tenure.schemas.system.run_variables import RUN_FILE_VARIABLE, current_variables
from tenure.schemas.system.text_files import read_text
from tenure.services.client.errors import NoCluster
from tenure.services.client.home import Home

HOW_TO_START = (
    "Start one with `tenure up`. To use another, run `tenure login URL`, "
    "or set TENURE_URL and TENURE_TOKEN."
)
_HOST = r"[\w:%-]{1,63}(\.[\w-]{1,63})*\.?"


class Address(Frozen, frozen=True):
    """A server. `prefix` is the path under which a reverse proxy serves the API."""

    secure: bool
    host: str
    port: int
    prefix: str

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.secure else 'http'}://{host}:{self.port}{self.prefix}"


class Endpoint(Frozen, frozen=True):
    """An API and its token. Without TLS, `server_uid` is the account that must be listening."""

    address: Address
    token: str
    ca_file: str | None
    server_uid: int | None = None

    def __repr__(self) -> str:
        return f"<Endpoint {self.address}>"  # Tracebacks and logs must not show the token.

    def headers(self) -> dict[str, str]:
        token = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return token | {"Content-Type": "application/json"}

    def check_server(self, uid: int | None) -> None:
        """While a cluster is down, another account could take its port and wait for the token."""
        if uid not in (None, 0, os.geteuid(), self.server_uid):
            raise PermissionError(errno.EPERM, f"another account (uid {uid}) listens there")

    def tls(self) -> ssl.SSLContext | None:
        try:
            return ssl.create_default_context(cafile=self.ca_file) if self.address.secure else None
        except OSError as error:
            raise BadInput(
                f"cannot read a certificate from {self.ca_file}: {error.strerror}. "
                "Set TENURE_CA_FILE to the cluster's certificate, in PEM form."
            ) from error


class EndpointFinder:
    """Finds the endpoint, and finds it again after an outage: a restart may change the port."""

    def __init__(self, url: str | None, token: str | None, ca_file: str | Path | None) -> None:
        url = url or os.environ.get("TENURE_URL")
        self._address = parse_address(url) if url else None
        self._token = token or os.environ.get("TENURE_TOKEN")
        self._ca_file = str(ca_file) if ca_file else os.environ.get("TENURE_CA_FILE") or None
        self._home = Home.find()
        self._found: Endpoint | None = None
        self._is_stale = False

    @property
    def takes_token_from_home(self) -> bool:
        return not self._token and self._has_token_for(self._address)

    def use_token(self, token: str) -> None:
        self._token, self._found = token, None

    def replace_token(self, token: str) -> None:
        """If the old one came from the home, other commands need the new one there."""
        from tenure.schemas.system.disk import atomic_write  # Commands start faster without it.

        if self.takes_token_from_home:
            with suppress(OSError):
                with atomic_write(self._home.token_file) as file:
                    file.write(f"{token}\n".encode())
                self._found = None
                return
        self.use_token(token)

    def has_token_after(self, old: Endpoint) -> bool:
        """Whether there is now another token for the same API, as after a renewal or a login."""
        with suppress(TenureError):
            if (new := self._find()).address == old.address and new.token != old.token:
                self._found = new
                return True
        return False

    def without_token(self) -> Endpoint:
        """For signing in. It is not kept, since nothing else works without a token."""
        if (address := self._address or self._home_address()) is None:
            raise NoCluster(f"there is no cluster in {self._home.path}. {HOW_TO_START}")
        ca_file = self._ca_file or self._home_ca_file(address)
        return Endpoint(address, "", ca_file, self._home_server_uid(address))

    def endpoint(self) -> Endpoint:
        if self._found is None:
            self._found = self._find()
        elif self._is_stale or RUN_FILE_VARIABLE in os.environ:  # A restored run has a new token.
            self._is_stale = False
            with suppress(TenureError):  # A home in the middle of a restart may lack a file.
                found = self._find()
                self._found = self._found if found == self._found else found
        return self._found

    def invalidate(self) -> None:
        """Look again before the next request."""
        self._is_stale = True

    def _find(self) -> Endpoint:
        if not self._has_token_for(self._address) and (of_run := self._endpoint_of_run()):
            return of_run
        address = self._address or self._home_address()
        if address is None:
            raise NoCluster(f"there is no cluster in {self._home.path}. {HOW_TO_START}")
        token = (self._token or self._home_token(address)).strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise BadInput(
                "the token is empty or has a character that no token has. "
                "Set TENURE_TOKEN to what `tenure token create` printed."
            )
        ca_file = self._ca_file or self._home_ca_file(address)
        return Endpoint(address, token, ca_file, self._home_server_uid(address))

    def _has_token_for(self, address: Address | None) -> bool:
        if self._token or not os.access(self._home.token_file, os.R_OK):
            return bool(self._token)
        return address in (None, self._home_address())

    def _endpoint_of_run(self) -> Endpoint | None:
        """Inside a job, the run's own token, which goes only to the API that its agent uses."""
        variables = current_variables()
        url, token = variables.get(RUN_URL), variables.get(RUN_TOKEN)
        if not (url and token):
            return None
        return Endpoint(parse_address(url), token, variables.get(RUN_CA_FILE) or self._ca_file)

    def _home_address(self) -> Address | None:
        url = _read(self._home.url_file)
        return parse_address(url) if url else None

    def _home_token(self, address: Address) -> str:
        # The home's token may be an administrator's, so it goes only to the home's own address.
        if address == self._home_address() and (token := _read(self._home.token_file)):
            return token
        raise BadInput(
            f"there is no token for {address}. Set TENURE_TOKEN. "
            "An administrator makes one with `tenure token create USER --budget BUDGET`."
        )

    def _home_server_uid(self, address: Address) -> int | None:
        """The account that runs the home's cluster, or that answered its `tenure login`."""
        with suppress(OSError, BadInput, ValueError):
            if not address.secure and address == self._home_address():
                if self._home.has_cluster():
                    return self._home.url_file.stat().st_uid
                return int(_read(self._home.server_uid_file))
        return None

    def _home_ca_file(self, address: Address) -> str | None:
        file = self._home.ca_file
        trusted = address.secure and os.access(file, os.R_OK) and address == self._home_address()
        return str(file) if trusted else None


def parse_address(url: str) -> Address:
    """Refuses an address to which a token would travel in the clear."""
    fault = BadInput(f"{url!r} is not a cluster's address. Write it like https://HOST:PORT.")
    try:
        parts = urlsplit(url.strip())
        host, port = parts.hostname or "", parts.port
    except ValueError as error:
        raise fault from error
    if parts.scheme not in ("http", "https") or parts.username or parts.query:
        raise fault
    if not (re.fullmatch(_HOST, host, re.ASCII) and re.fullmatch(r"[!-~]*", parts.path)):
        raise fault
    secure = parts.scheme == "https"
    if not secure and not is_loopback(host):
        raise BadInput(
            f"{url} is plain HTTP to another machine, so anyone between could read the token. "
            "Use https://, with TENURE_CA_FILE if the cluster signed its own certificate."
        )
    return Address(secure, host, port or (443 if secure else 80), parts.path.rstrip("/"))


def _read(file: Path) -> str:
    """Empty if there is no such file. A person may have saved it by hand, with any editor."""
    try:
        return read_text(file).strip()
    except BadInput as error:
        if isinstance(error.__cause__, FileNotFoundError | NotADirectoryError):
            return ""
        raise BadInput(f"{error} Or set TENURE_URL and TENURE_TOKEN.") from error

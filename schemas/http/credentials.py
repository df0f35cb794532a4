"""Keeps Tenure's credentials and runs' secrets out of new jobs, the store and site commands."""

import os
import re
from collections.abc import Iterable, Mapping

from tenure.schemas.http.exec import RUN_CA_FILE, RUN_TOKEN, RUN_URL
from tenure.schemas.system.run_variables import SECRETS_VARIABLE, secrets_in

MAIL_PASSWORD = "TENURE_MAIL_PASSWORD"
OIDC_CLIENT_SECRET = "TENURE_OIDC_CLIENT_SECRET"
SECRET_VARIABLES = (
    *("TENURE_TOKEN", RUN_TOKEN, "TENURE_DATABASE", "TENURE_KAFKA_PASSWORD"),
    *(MAIL_PASSWORD, OIDC_CLIENT_SECRET),
)
# Each run is given its own of the last three.
_WITHHELD = frozenset({*SECRET_VARIABLES, RUN_URL, RUN_CA_FILE, SECRETS_VARIABLE})
SHORTEST_HIDDEN = 4  # Hiding a shorter line of a secret, such as a brace, would only garble text.
# A token of any kind, or the value in an assignment to a secret variable.
_SECRET_TEXT = (
    r"tenure_(?:[\w-]{43}(?![\w-])|(?:run|link|session|join)\.[\w.-]{32,})"
    f"|((?:{'|'.join(SECRET_VARIABLES)})=)"
    r"""(?:'[^'\r\n]*'|"[^"\r\n]*"|\S+)"""
)


def without_credentials(variables: Mapping[str, str]) -> dict[str, str]:
    """An environment without the variables that would let its holder act as Tenure or its user.

    In a run, that includes its secrets, unless the caller has given one's name another value.
    """
    inherited = secrets_in(os.environ).items() & variables.items()
    withheld = _WITHHELD | {name for name, _ in inherited}
    if "TENURE_DATABASE" in variables:  # PGPASSWORD is then the password of Tenure's database.
        withheld |= {"PGPASSWORD"}
    return {name: value for name, value in variables.items() if name not in withheld}


def redacted(text: bytes, secrets: Iterable[str] = ()) -> bytes:
    """Hide tokens, secret variables' values and `secrets` in text that was typed or printed."""
    lines = {line.strip() for secret in secrets for line in secret.encode().splitlines()}
    for line in sorted(lines, key=len, reverse=True):
        text = text.replace(line, b"[withheld]") if len(line) >= SHORTEST_HIDDEN else text
    return re.sub(_SECRET_TEXT.encode(), rb"\1[withheld]", text)

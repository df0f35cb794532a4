"""Keeps Tenure's own credentials out of jobs, the store and the site's commands."""

import re
from collections.abc import Mapping

from tenure.schemas.http.exec import RUN_CA_FILE, RUN_TOKEN, RUN_URL

SECRET_VARIABLES = ("TENURE_TOKEN", RUN_TOKEN, "TENURE_DATABASE", "TENURE_KAFKA_PASSWORD")
_WITHHELD = frozenset({*SECRET_VARIABLES, RUN_URL, RUN_CA_FILE})  # Each run is given its own.
# A token of any kind, or the value in an assignment to a secret variable.
_SECRET_TEXT = (
    r"tenure_(?:[\w-]{43}(?![\w-])|(?:run|link|session)\.[\w.-]{32,})"
    f"|((?:{'|'.join(SECRET_VARIABLES)})=)"
    r"""(?:'[^'\r\n]*'|"[^"\r\n]*"|\S+)"""
)


def without_credentials(variables: Mapping[str, str]) -> dict[str, str]:
    """An environment without the variables that would let its holder act as Tenure or its user."""
    withheld = _WITHHELD
    if "TENURE_DATABASE" in variables:  # PGPASSWORD is then the password of Tenure's database.
        withheld |= {"PGPASSWORD"}
    return {name: value for name, value in variables.items() if name not in withheld}


def redacted(text: bytes) -> bytes:
    """Hide tokens and secret variables' values in text that was typed or shown in a terminal."""
    return re.sub(_SECRET_TEXT.encode(), rb"\1[withheld]", text)

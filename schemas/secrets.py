"""The rules for a secret's name and value."""

import re

from tenure.schemas.errors import BadInput

MAX_SECRET_BYTES = 32 * 1024
MAX_SECRETS_PER_OWNER = 100  # a person or a budget
MAX_SECRETS_PER_JOB = 20

_SET_FOR_EACH_RUN = r"(TENURE|SLURM)_.*|.*_VISIBLE_DEVICES|PATH|HOME|USER|PWD"


def parse_secret_name(text: str) -> str:
    """The error does not quote the text, which may be a value that was given by mistake."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,127}", text):
        raise BadInput(
            "a secret's name is that of a variable, such as HF_TOKEN: up to 128 letters, digits "
            "and underscores. Give its value to `tenure secret set NAME` on standard input."
        )
    if re.fullmatch(_SET_FOR_EACH_RUN, text):
        raise BadInput(f"Tenure sets {text} for each run. Give the secret another name.")
    return text


def check_secret_value(value: str) -> None:
    if not value:
        raise BadInput("the secret's value is empty. Give it on standard input.")
    if "\0" in value:
        raise BadInput("a variable cannot hold a NUL character. Encode the value, say in base64.")
    if re.search("[\\ud800-\\udfff]", value):
        raise BadInput("the secret's value is not UTF-8 text. Encode it, say in base64.")
    if len(value.encode()) > MAX_SECRET_BYTES:
        raise BadInput(
            f"the secret's value is over the limit of {MAX_SECRET_BYTES:,} bytes. "
            "Keep it in an encrypted file, and make that file's key the secret."
        )

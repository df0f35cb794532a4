"""What a request's fields may hold. Each refusal names its field."""

import re
from typing import Annotated, Any

import msgspec
from litestar.params import QueryParameter

from tenure.schemas.config.changes import is_valid_name
from tenure.schemas.errors import BadInput
from tenure.schemas.http.protocol import MAX_WAIT_SECONDS
from tenure.schemas.limits import MAX_TEXT_LENGTH
from tenure.schemas.units import LONGEST_DURATION, SECOND, Millis, parse_duration, seconds

LARGEST = 2**31 - 1  # of a count or a priority
LARGEST_ID = 2**53  # Any reader of JSON can hold it.

Whole = Annotated[int, QueryParameter(ge=0, le=LARGEST_ID)]
Wait = Annotated[
    float, QueryParameter(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for news.")
]

_FIELD = re.compile(rb'"(\w{1,64})"\s*:')


def decoded(body: bytes, expected: Any) -> Any:
    try:
        return msgspec.json.decode(body, type=expected)
    except msgspec.ValidationError as fault:
        raise BadInput(f"the body is not as /openapi.json says: {str(fault)[-300:]}.") from None
    except msgspec.DecodeError as fault:
        at = re.search(r"\(byte (\d+)\)", str(fault))
        fields = _FIELD.findall(body[: int(at[1])][-1000:]) if at else None
        where = f" at or after the field `{fields[-1].decode()}`" if fields else ""
        raise BadInput(f"the body is not JSON{where}: {fault}. JSON has no NaN.") from None
    except (UnicodeDecodeError, RecursionError):
        raise BadInput("the body is not JSON in UTF-8, or is nested too deeply.") from None


def check_range(field: str, value: float, least: int = 0, most: int = LARGEST) -> None:
    if not least <= value <= most:
        raise BadInput(f"`{field}` is out of range. Use {least:,} to {most:,}.")


def check_no_nul(field: str, *texts: str) -> None:
    if "\0" in "".join(texts):
        raise BadInput(f"`{field}` holds a NUL character. Remove it.")


def check_text(field: str, text: str | None, most: int = MAX_TEXT_LENGTH) -> None:
    check_no_nul(field, text or "")
    if text and len(text) > most:
        raise BadInput(f"`{field}` has {len(text):,} characters. Use at most {most:,}.")


def check_user(user: str) -> None:
    check_text("user", user)
    if not is_valid_name(user):
        raise BadInput(f"`user` is {user!r}, which is no name. Use the person's account name.")


def check_lifetime(lifetime: float | None) -> None:
    if lifetime is not None and not duration("lifetime", lifetime):
        raise BadInput("a token with no lifetime would have expired already. Give more than 0.")


def unix_time(field: str, value: float) -> Millis:
    if not 0 <= value <= seconds(LARGEST_ID):
        raise BadInput(f"`{field}` is {value:g}, which is no Unix time. Give seconds since 1970.")
    return round(value * SECOND)


def duration(field: str, value: float | None) -> Millis | None:
    if value is not None and not 0 <= value <= seconds(LONGEST_DURATION):
        raise BadInput(f"`{field}` is {value:g} seconds. Use 0 seconds to 100 years.")
    return None if value is None else parse_duration(abs(value))  # -0.0 is in range.

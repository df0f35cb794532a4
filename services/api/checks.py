"""Checks the fields and parameters of requests. Each error names its field."""

import math
import re
from typing import Annotated, Any

import msgspec
from litestar.params import QueryParameter

from tenure.schemas.config.changes import is_valid_name
from tenure.schemas.errors import BadInput
from tenure.schemas.http.protocol import MAX_WAIT_SECONDS
from tenure.schemas.limits import MAX_TEXT_LENGTH
from tenure.schemas.options.kinds import LARGEST, Number, PlainText, Seconds, convert_named
from tenure.schemas.units import HOUR, SECOND, Millis, seconds

LARGEST_ID = 2**53  # Every reader of JSON holds integers up to this exactly.

Whole = Annotated[int, QueryParameter(ge=0, le=LARGEST_ID)]
Wait = Annotated[
    float, QueryParameter(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for a change.")
]

_FIELD = re.compile(rb'"(\w{1,64})"\s*:')


def decoded(body: bytes, expected: Any) -> Any:
    """A request's JSON body, as the expected type."""
    try:
        return msgspec.json.decode(body, type=expected)
    except msgspec.ValidationError as error:
        raise BadInput(f"the body is not as /openapi.json says: {str(error)[-300:]}.") from None
    except msgspec.DecodeError as error:
        at = re.search(r"\(byte (\d+)\)", str(error))
        fields = _FIELD.findall(body[: int(at[1])][-1000:]) if at else None
        where = f" at or after the field `{fields[-1].decode()}`" if fields else ""
        raise BadInput(f"the body is not JSON{where}: {error}. JSON has no NaN.") from None
    except (UnicodeDecodeError, RecursionError):
        raise BadInput("the body is not JSON in UTF-8, or is nested too deeply.") from None


def check_range(field: str, value: float, least: int = 0, most: int = LARGEST) -> None:
    convert_named(field, Number(least, most).to_stored, value)


def check_no_nul(field: str, *texts: str) -> None:
    check_text(field, "".join(texts), math.inf)


def check_text(field: str, text: str | None, most: float = MAX_TEXT_LENGTH) -> None:
    convert_named(field, PlainText(most).to_stored, text or "")


def check_user(user: str) -> None:
    check_text("user", user)
    if not is_valid_name(user):
        raise BadInput(f"`user` is {user!r}, which is not a name. Use the person's account name.")


def check_lifetime(lifetime: float | None, is_renewable: bool = False) -> None:
    if is_renewable and not (lifetime or 0) >= seconds(HOUR):  # Uses are saved once a minute.
        raise BadInput("a renewable token needs a `lifetime` of at least 1h. Give one.")
    if lifetime is not None and not duration("lifetime", lifetime):
        raise BadInput("`lifetime` is 0, so the token would expire at once. Give more than 0.")


def unix_time(field: str, value: float) -> Millis:
    if not 0 <= value <= seconds(LARGEST_ID):
        raise BadInput(f"`{field}` is {value:g}, not a Unix time. Give seconds since 1970.")
    return round(value * SECOND)


def duration(field: str, value: float | None) -> Millis | None:
    return None if value is None else convert_named(field, Seconds().to_stored, value)

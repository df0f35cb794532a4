"""Formats a service's log on standard error, as plain lines or as one JSON object a line."""

import json
import logging
import os
import re
import traceback
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from tenure.schemas.errors import BadInput
from tenure.schemas.wording import printable

FORMATS = ("plain", "json")
LEVELS = ("debug", "info", "warning", "error")
FIELDS = ("job", "run", "host", "step")  # Callers pass them in logging's `extra`.

# Nothing logs these on purpose, but a library's error may quote a header or a URL.
_SECRET = re.compile(r"tenure_\w+\.[\w.-]+|tenure_[\w-]{32,}|(?<=://)[^\s/@:]*:[^\s/@]+(?=@)")


def start_logging(level: int, log_format: str) -> None:
    """TENURE_LOG_LEVEL and TENURE_LOG_FORMAT override the arguments."""
    is_json = (_setting("TENURE_LOG_FORMAT", FORMATS) or log_format) == "json"
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if is_json else PlainFormatter())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("tenure").setLevel(_setting("TENURE_LOG_LEVEL", LEVELS).upper() or level)


class PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{self.formatTime(record)} {record.levelname} {record.name}: {_message(record)}"
        return "\n".join(filter(None, (printable(line), _trace(record))))


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _message(record),
            **{name: getattr(record, name, None) for name in FIELDS},
            "traceback": _trace(record),
        }
        return json.dumps({key: value for key, value in entry.items() if value is not None})


def _message(record: logging.LogRecord) -> str:
    return _SECRET.sub("***", record.getMessage())


def _trace(record: logging.LogRecord) -> str | None:
    """The traceback without the errors' messages, which may quote a job's command or secrets."""
    error, parts, seen = record.exc_info[1] if record.exc_info else None, [], set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        parts.append("".join(traceback.format_tb(error.__traceback__)) + type(error).__name__)
        error = error.__cause__ or error.__context__
    return "Traceback:\n" + "\nwhich led to:\n".join(reversed(parts)) if parts else None


def _setting(variable: str, choices: Collection[str]) -> str:
    if (value := os.environ.get(variable, "").strip().lower()) and value not in choices:
        raise BadInput(f"{variable} is {value[:40]!r}. Use one of: {', '.join(choices)}.")
    return value

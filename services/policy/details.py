"""Words from outside, made fit for a decision's reason."""

from tenure.schemas.limits import MAX_TEXT_LENGTH


def with_detail(reason: str, detail: str) -> str:
    detail = detail[: 2 * MAX_TEXT_LENGTH].replace("\0", "")
    return f"{reason}: {detail}" if detail else reason

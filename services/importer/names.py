"""Makes names of users and budgets from whatever another scheduler recorded."""

from functools import lru_cache

LONGEST_NAME = 64
UNKNOWN = "unknown"


@lru_cache(maxsize=1 << 16)  # so that a million rows share one string
def as_name(text: str) -> str:
    """One level of a path, which a spreadsheet will not take for a formula."""
    name = "".join(each if each.isprintable() and each != "/" else "_" for each in text.strip())
    name = name[:LONGEST_NAME].strip() or UNKNOWN
    return f"_{name}" if name[0] in "=+-@" else name


@lru_cache(maxsize=1 << 16)
def as_path(*texts: str) -> str:
    return "/".join(map(as_name, texts))

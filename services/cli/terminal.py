"""Makes other people's text safe for a terminal or a sheet, and writes notes on standard error."""

import sys


def plain(text: str) -> str:
    """Escapes, line breaks and other controls are spelled out, so that none of them acts."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def inert(cell: str) -> str:
    """So that a spreadsheet takes it for text, and not for a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def note(text: str) -> None:
    """Say something to the person, and keep it out of what a script reads."""
    if sys.stderr is not None:
        sys.stderr.write(f"{plain(text)}\n")

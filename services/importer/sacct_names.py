"""Says where a dump's users and budgets may not be the lab's real ones."""

from collections.abc import Container, Iterator, Sequence

from tenure.schemas.wording import alike_but_for_case, first_few
from tenure.services.importer.history import UNKNOWN_NAME, PastRun
from tenure.services.importer.sacct_cells import CUT

NAMES_LISTED = 3


def notes_on_names(
    runs: Sequence[PastRun], columns: Container[str], budget_fields: Sequence[str]
) -> Iterator[str]:
    if "user" not in columns:
        yield (
            f"The dump has no User column, so every job's owner is {UNKNOWN_NAME!r}, and people "
            "do not take turns within a budget."
        )
    elif ownerless := sum(run.user == UNKNOWN_NAME for run in runs):
        yield f"User is empty in {ownerless:,} of the rows, so their owner is {UNKNOWN_NAME!r}."
    if "account" not in columns and budget_fields == ["account"]:
        yield f"The dump has no Account column, so all jobs are in the budget {UNKNOWN_NAME!r}."
    for what, names in ("budgets", {r.budget for r in runs}), ("users", {r.user for r in runs}):
        if alike := alike_but_for_case(names):
            yield (
                f"The {what} {alike} differ only by case, and are kept apart. "
                "If they are the same, spell them alike in the dump."
            )
        if cut := sorted(repr(name) for name in names if f"{CUT}/" in f"{name}/"):
            yield (
                f"sacct cut some names short, so several {what} may count as one: "
                f"{first_few(cut, NAMES_LISTED)}. Give sacct --parsable2 to keep them whole."
            )

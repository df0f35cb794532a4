"""The options of `tenure import`. For any that is not given, the history suggests a value."""

from typing import Literal

from tenure.schemas.config.host_tables import MAX_HOSTS
from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.limits import MAX_BUDGET_DEPTH, MAX_GPUS_PER_HOST
from tenure.schemas.system.column_names import ColumnNames
from tenure.schemas.units import Millis

DateOrder = Literal["dmy", "mdy"]


class ImportOptions(Frozen, frozen=True, kw_only=True):
    """Each is the flag of the same name. Durations and Unix times are in milliseconds."""

    hosts: int | None = None
    host_gpus: int | None = None
    min_runtime: Millis | None = None
    budget_by: str | None = None
    since: Millis | None = None
    until: Millis | None = None
    partitions: tuple[str, ...] = ()
    eligible: bool = False
    dates: DateOrder | None = None
    columns: ColumnNames = ColumnNames()

    def __post_init__(self) -> None:
        for flag, count, most in (
            ("--hosts", self.hosts, MAX_HOSTS),
            ("--host-gpus", self.host_gpus, MAX_GPUS_PER_HOST),
        ):
            if count is not None and not 1 <= count <= most:
                raise BadInput(f"{flag} {count} is out of range. Use 1 to {most:,}.")
        if self.since is not None and self.until is not None and self.since >= self.until:
            raise BadInput("--since is not before --until. Give the earlier time to --since.")

    @property
    def keeps_hosts(self) -> bool:
        """Whether the proposal has a journal's own hosts, since no flag asks for others."""
        return self.hosts is None and self.host_gpus is None

    def budget_fields(self, known: tuple[str, ...]) -> list[str]:
        """The fields that make a budget's path, as in `account/user`. The default is `known[0]`."""
        fields = [part.strip() for part in (self.budget_by or known[0]).lower().split("/")]
        if not set(fields) <= set(known) or len(fields) > MAX_BUDGET_DEPTH:
            raise BadInput(
                f"--budget-by {self.budget_by!r} names no field of this source. "
                f"Use one of {', '.join(known)}, or a path of them such as {known[0]}/user."
            )
        return fields

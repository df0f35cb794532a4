"""What each command prints with --json. `test_outputs.py` holds the real output to these types."""

from typing import Any

import msgspec
from msgspec import inspect

from tenure import types as t
from tenure.schemas.http.exec import ShellView
from tenure.services.api.app import _document
from tenure.services.audit.verify import Report
from tenure.services.cli.commands.doctor.findings import DoctorFinding
from tenure.services.cli.commands.journal.history import PastCluster
from tenure.services.importer.importing import ImportSummary
from tenure.services.simulator.scoring.summary import Summary
from tenure.services.simulator.stability.predictions import CheckedClaim
from tenure.services.simulator.stability.study import CaseResult


class Exported(msgspec.Struct):
    steps: int
    head: str
    store: bool


class Restored(Exported):
    found: int


class Seal(msgspec.Struct):
    hash: str


class Checked(Seal):
    checks: list[CheckedClaim]
    results: list[CaseResult]


Record = dict[str, Any]  # an event or a decision, whose fields are in topics.txt

# A command, the rest of a line that runs it, and what it prints. Later lines rely on earlier ones.
OUTPUTS = [
    ("submit", "--hold --gpus 8 -- true", t.JobView),
    ("submit", "--gpus 1 -- sleep 1000", t.JobView),
    ("submit --dry-run", "-- true", t.Why),
    ("jobs", "", list[t.JobSummary]),
    ("why", "1", t.Why),
    ("change", "1 --gpus 1", list[t.Changed]),
    ("hold", "1", list[t.JobView]),
    ("release", "1", list[t.JobView]),
    ("wait", "1", list[t.JobView]),
    ("job", "1", t.JobView),
    ("requeue", "2", list[t.JobView]),
    ("cancel", "2", list[t.JobView]),
    ("shell", "--list", list[ShellView]),
    ("budgets", "", list[t.BudgetView]),
    ("budget create", "b", t.ChangeResult),
    ("budget move", "b c", t.ChangeResult),
    ("budget close", "c --start 2h", t.ChangeResult),
    ("budget reopen", "c", t.ChangeResult),
    ("budget set", "c --weight 2", t.ChangeResult),
    ("people import", "people.csv", t.PeopleResult),
    ("budget add", "c ann", t.ChangeResult),
    ("budget remove", "c ann", t.ChangeResult),
    ("budget changes", "", list[t.PlannedChange]),
    ("budget history", "", list[t.PastChange]),
    ("budget call-off", "1", t.ChangeResult),
    ("people list", "", list[t.PersonView]),
    ("token create", "ann", t.TokenView),
    ("token list", "", list[t.TokenView]),
    ("token revoke", "{token}", t.TokenView),
    ("people remove", "ann", t.Departure),
    ("seed", "usage.csv --pool default", t.SeedResult),
    ("usage", "--job 1", list[t.UsageView]),
    ("report", "--interval 1h", t.Report),
    ("hosts", "", list[t.HostView]),
    ("pools", "", list[t.PoolView]),
    ("drain", "old", list[t.HostView]),
    ("undrain", "old", list[t.HostView]),
    ("reclaim", "old --notice 0", list[t.NoticeView]),
    ("hosts remove", "old", list[t.HostView]),
    ("decisions", "", Record),
    ("doctor", "", list[DoctorFinding]),
    ("audit verify", "", Report),
    ("audit at", "now", PastCluster),
    ("audit job", "1", list[Record]),
    ("audit export", "archive", Exported),
    ("audit import", "archive", Restored),
    ("import journal", "archive --out from-journal", ImportSummary),
    ("import sacct", "dump.txt --out from-sacct", ImportSummary),
    ("import swf", "log.swf --out lab", ImportSummary),
    ("simulate", "lab/cluster.toml lab/trace.csv --out one", Summary),
    ("compare", "lab/cluster.toml lab/trace.csv --out all --parallel 1", list[Summary]),
    ("stability", "--policy fifo --jobs 1000 --seeds 1 --parallel 1", CaseResult),
    ("stability --predictions", "predictions.toml", Seal),
    ("stability --hash", "{hash} --predictions predictions.toml --parallel 1", Checked),
]


def describe():
    """Types' names are private, but for the API's, whose fields are in routes.txt."""
    names = {
        getattr(t, name): name for name in _document()["components"]["schemas"] if name in t.__all__
    }
    names[ShellView] = "ShellView"
    for command, _, kind in OUTPUTS:
        yield from _lines(f"tenure {command} --json ", "", inspect.type_info(kind), names)


def _lines(command, path, kind, names):
    yield f"{command}{path or '.'} is {_spelled(kind, names)}"
    for step, part in _parts(kind):
        if isinstance(part, inspect.EnumType) and part.cls not in names:
            yield from (f"{command}{path}{step} may be {each.value}" for each in part.cls)
        elif isinstance(part, inspect.StructType) and part.cls not in names:
            names[part.cls] = f"as in `{command}{path}{step}".strip() + "`"
            for field in part.fields:
                yield from _lines(command, f"{path}{step}.{field.name}", field.type, names)


def _parts(kind, step=""):
    match kind:
        case inspect.UnionType():
            for each in kind.types:
                yield from _parts(each, step)
        case inspect.CollectionType():
            yield from _parts(kind.item_type, f"{step}[]")
        case inspect.DictType():
            yield from _parts(kind.value_type, f"{step}{{}}")
        case _:
            yield step, kind


def _spelled(kind, names):
    match kind:
        case inspect.UnionType():
            return " | ".join(_spelled(each, names) for each in kind.types)
        case inspect.CollectionType():
            return f"[{_spelled(kind.item_type, names)}]"
        case inspect.TupleType():
            return f"[{', '.join(_spelled(each, names) for each in kind.item_types)}]"
        case inspect.LiteralType():
            return " | ".join(map(str, kind.values))
        case inspect.DictType():
            return f"{{{_spelled(kind.value_type, names)}}}"
        case inspect.StructType() | inspect.EnumType():
            return names.get(kind.cls, "object" if isinstance(kind, inspect.StructType) else "str")
    return type(kind).__name__.removesuffix("Type").lower()

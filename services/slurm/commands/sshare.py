"""`sshare`: the budgets, which Slurm calls accounts, with their shares and use."""

from collections.abc import Callable
from typing import NamedTuple

from tenure.schemas.config.cluster import is_within
from tenure.schemas.errors import BadInput
from tenure.schemas.http.budgets import BudgetView
from tenure.services.client.client import Client
from tenure.services.slurm.job_ids import tenure_users
from tenure.services.slurm.listing.as_json import print_json
from tenure.services.slurm.listing.budgets import budgets_of, fair_share_factor
from tenure.services.slurm.listing.tables import Heading, print_accounting_table, with_width
from tenure.services.slurm.options import CLUSTER, ONE_CLUSTER, FlagParser, flags, split_flag

OPTIONS = FlagParser(
    "sshare [FLAGS]",
    flags("A/accounts= u/users= user= U/Users a/all l/long m/partition v/verbose json"),
    flags("o/format= e/helpformat n/noheader p/parsable P/parsable2"),
    ONE_CLUSTER,
    flags("yaml", refused="use --json"),
    same="user=users",
)
DEFAULT_FORMAT = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare"
LONG_FORMAT = "Account,User,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,Standing"


class Row(NamedTuple):
    """A user's row repeats the figures of the budget, since shares belong to budgets."""

    budget: BudgetView
    user: str
    all_use: float
    depth: int

    @property
    def part_used(self) -> float:
        return self.budget.used_gpu_seconds / self.all_use if self.all_use else 0.0


FIELDS: dict[str, tuple[int, Callable[[Row], object]]] = {
    "Account": (-20, lambda r: " " * r.depth + r.budget.name),
    "User": (10, lambda r: r.user),
    "Cluster": (10, lambda r: CLUSTER),
    "RawShares": (10, lambda r: f"{r.budget.weight:g}"),
    "NormShares": (11, lambda r: r.budget.share),
    "RawUsage": (11, lambda r: round(r.budget.used_gpu_seconds)),
    "NormUsage": (11, lambda r: r.part_used),
    "EffectvUsage": (13, lambda r: r.part_used),
    "FairShare": (10, lambda r: fair_share_factor(r.budget)),
    "LevelFS": (10, lambda r: 1 / r.budget.standing if r.budget.standing else "inf"),
    "Standing": (10, lambda r: float(r.budget.standing or 0)),
}


def run(words: list[str]) -> None:
    given, others = OPTIONS.read(words)
    if others:
        raise BadInput(f"Unknown arguments: {' '.join(others)}. Name accounts with -A.")
    if "helpformat" in given:
        print("\n".join(FIELDS))
        return
    usual = LONG_FORMAT if "long" in given else DEFAULT_FORMAT
    headings = list(map(_heading, split_flag(given, "format") or usual.split(",")))
    client, chosen = Client(), split_flag(given, "accounts")
    budgets, token = client.budgets(), client.whoami()
    shows_own = token.user in (tenure_users(client, split_flag(given, "users")) or [token.user])
    own = budgets_of(token, budgets) if shows_own else []
    all_use = sum(budget.used_gpu_seconds for budget in budgets if "/" not in budget.name)
    rows = []
    for budget in budgets:
        if any(is_within(budget.name, each) for each in chosen or [budget.name]):
            depth = budget.name.count("/")
            rows += [] if "Users" in given else [Row(budget, "", all_use, depth)]
            depth = 0 if "Users" in given else depth + 1
            rows += [Row(budget, token.user, all_use, depth)] if budget.name in own else []
    if "json" in given:
        print_json("shares", map(_record, rows))
        return
    values = ((FIELDS[each.title][1](row) for each in headings) for row in rows)
    cells = ([f"{v:.6f}" if isinstance(v, float) else v for v in row] for row in values)
    print_accounting_table(headings, cells, given)


def _heading(item: str) -> Heading:
    start = item.partition("%")[0].lower()
    name = next((name for name in FIELDS if start and name.lower().startswith(start)), None)
    if not name:
        raise BadInput(f'Invalid field requested: "{item}". --helpformat lists them.')
    return with_width(Heading(name, FIELDS[name][0]), item)


def _record(row: Row) -> dict[str, object]:
    budget = row.budget
    return {
        "name": row.user or budget.name,
        "type": ["USER" if row.user else "ASSOCIATION"],
        "parent": budget.name if row.user else budget.name.rpartition("/")[0],
        "shares": budget.weight,
        "shares_normalized": budget.share,
        "usage": round(budget.used_gpu_seconds),
        "usage_normalized": row.part_used,
        "effective_usage": row.part_used,
        "fairshare": {"factor": fair_share_factor(budget)},
    }

"""A cluster's configuration, and the checks on it. Pools and health have modules of their own."""

import math
import re
from collections.abc import Iterator
from enum import StrEnum
from itertools import chain
from string import digits

from msgspec.structs import replace

from tenure.schemas.config.health import Health, Usage, health_faults
from tenure.schemas.config.notifications import NotificationSettings, notification_faults
from tenure.schemas.config.pools import PoolConfig, pool_faults
from tenure.schemas.config.sign_in import SignInSettings, sign_in_faults
from tenure.schemas.config.suspend import SuspendSettings, suspend_faults
from tenure.schemas.frozen import Frozen
from tenure.schemas.limits import MAX_BUDGET_DEPTH, MAX_BUDGETS, MAX_TEXT_LENGTH
from tenure.schemas.units import (
    DAY,
    HOUR,
    LONGEST_DURATION,
    MINUTE,
    SECOND,
    MiB,
    Millis,
    format_duration,
)

ROOT = ""
DEFAULT_WINDOW = 7 * DAY


class QueueOrder(StrEnum):
    """Which of a budget's jobs goes first."""

    TURNS = "turns"  # Users take turns by GPU time. A user's jobs go by priority, then age.
    AGE = "age"
    PRIORITY = "priority"
    SMALLEST = "smallest"


class Caps(Frozen, frozen=True):
    """Limits on a budget's whole subtree, across all pools. A null is no cap."""

    max_gpus: int | None = None
    max_queued: int | None = None
    max_gpu_hours: int | None = None  # in any `period`
    period: Millis = 30 * DAY


class Budget(Frozen, frozen=True):
    """A node of the tree, named by its path. Its weight is relative to its siblings' weights.

    With no `order`, it inherits its parent's. A `closed` budget takes no new jobs. Its groups
    are those of the provider in [sign_in].
    """

    name: str
    weight: float
    order: QueueOrder | None = None
    caps: Caps | None = None
    purpose: str = ""
    closed: bool = False
    member_groups: tuple[str, ...] = ()
    manager_groups: tuple[str, ...] = ()


class Policy(Frozen, frozen=True):
    """The settings of the scheduling policy. Durations are in milliseconds."""

    window: Millis = DEFAULT_WINDOW
    max_min_runtime: Millis = 8 * HOUR
    default_min_runtime: Millis = HOUR
    grace: Millis = 5 * MINUTE
    host_lost_after: Millis = 5 * MINUTE
    debug_lane: bool = True

    @property
    def quiet_after(self) -> Millis:
        """The shortest silence that may be a hang. Only a window under a day makes it shorter."""
        return max(10 * SECOND, min(HOUR, self.window * HOUR // DAY))

    def scaled(self, delay: Millis) -> Millis:
        """Scale a delay that was tuned for a window of 7 days to this window."""
        return max(1, delay * self.window // DEFAULT_WINDOW)


class JobSettings(Frozen, frozen=True):
    """The site's settings for every job.

    `before` and `after` are shell commands that each host runs for each run. A job's webhook must
    start with one of `webhooks`. Each run gets a port from `first_port` to `last_port`.
    `max_output_per_run_mib` applies on each of a run's hosts, and the other two limits on output
    apply in the store. So do the limits on storage, which count snapshots and results. A host
    holds those in `local_folder` while their job runs.
    """

    before: str = ""
    after: str = ""
    script_timeout: Millis = 5 * MINUTE
    webhooks: tuple[str, ...] = ()
    first_port: int = 20000
    last_port: int = 29999
    max_workspace_mib: MiB = 256
    max_output_per_run_mib: MiB = 1024
    max_output_per_person_mib: MiB = 20 * 1024
    max_output_mib: MiB = 200 * 1024
    keep_output: Millis = 30 * DAY  # after the job has ended
    max_snapshot_mib: MiB = 256
    max_results_mib: MiB = 1024
    max_storage_per_person_mib: MiB = 20 * 1024
    max_storage_mib: MiB = 200 * 1024
    keep_files: Millis = 30 * DAY
    local_folder: str = "/var/tmp"


class Config(Frozen, frozen=True):
    """Everything that people set and that decisions depend on."""

    budgets: tuple[Budget, ...] = (Budget("default", 1.0),)
    policy: Policy = Policy()
    health: Health = Health()
    usage: Usage = Usage()
    pools: tuple[PoolConfig, ...] = ()
    jobs: JobSettings = JobSettings()
    suspend: SuspendSettings = SuspendSettings()
    notifications: NotificationSettings = NotificationSettings()
    sign_in: SignInSettings = SignInSettings()

    def pool(self, name: str) -> PoolConfig:
        """A pool's settings. One that is not configured has the defaults."""
        return next((pool for pool in self.pools if pool.name == name), PoolConfig(name))

    def policy_in(self, pool: str) -> Policy:
        """The policy, with the pool's own cap on minimum runtime and its own grace."""
        own, policy = self.pool(pool), self.policy
        if own.max_min_runtime is not None:
            default = min(policy.default_min_runtime, own.max_min_runtime)
            policy = replace(
                policy, max_min_runtime=own.max_min_runtime, default_min_runtime=default
            )
        return policy if own.grace is None else replace(policy, grace=own.grace)

    def longest_min_runtime(self) -> Millis:
        """The highest cap that any pool has."""
        return max([self.policy.max_min_runtime, *(p.max_min_runtime or 0 for p in self.pools)])

    def is_tier_host(self, host: str) -> bool:
        """Whether the name is of the form that is reserved for the hosts that a tier grows."""
        prefixes = (pool.host_prefix(tier) for pool in self.pools for tier in pool.tiers)
        return host.rstrip(digits) in prefixes

    def budgets_in(self, pool: str) -> tuple[Budget, ...]:
        """The budgets, with the pool's own weights where it has any."""
        own = {each.budget: each.weight for each in self.pool(pool).weights}
        return tuple(replace(b, weight=own.get(b.name, b.weight)) for b in self.budgets)

    def orders(self) -> dict[str, QueueOrder]:
        """Each budget's queue order, whether its own or inherited."""
        found = {ROOT: QueueOrder.TURNS}
        for budget in sorted(self.budgets, key=lambda budget: budget.name.split("/")):
            found[budget.name] = budget.order or found[parent_of(budget.name)]
        return found

    def without_secrets(self) -> "Config":
        """Drop the webhook, whose URL is its password, and tiers' commands, which may hold keys."""
        pools = tuple(
            replace(pool, tiers=tuple(replace(tier, grow="", shrink="") for tier in pool.tiers))
            for pool in self.pools
        )
        return replace(self, health=self.health.without_webhook(), pools=pools)

    def leaves(self) -> list[str]:
        """The budgets that take jobs, in the order written."""
        parents = {parent_of(budget.name) for budget in self.budgets}
        return [budget.name for budget in self.budgets if budget.name not in parents]


def parent_of(budget: str) -> str:
    return budget.rpartition("/")[0]


def is_within(budget: str, subtree: str) -> bool:
    return subtree in (ROOT, budget) or budget.startswith(subtree + "/")


def find_config_fault(config: Config) -> str | None:
    """What is wrong with a configuration, and how to mend it."""
    faults = chain(
        _budget_faults(config.budgets),
        _policy_faults(config.policy),
        health_faults(config.health, config.usage),
        pool_faults(config.pools, {budget.name for budget in config.budgets}),
        _job_faults(config.jobs),
        suspend_faults(config.suspend),
        notification_faults(config.notifications),
        sign_in_faults(config.sign_in),
    )
    return next(faults, None)


def _budget_faults(budgets: tuple[Budget, ...]) -> Iterator[str]:
    parents = {parent_of(budget.name) for budget in budgets}
    if all(budget.closed or budget.name in parents for budget in budgets):
        yield "there is no budget that takes jobs. Add one, such as default = 1."
    if len(budgets) > MAX_BUDGETS:
        yield f"there are {len(budgets):,} budgets. Use at most {MAX_BUDGETS:,}."
    known, seen = {budget.name for budget in budgets} | {ROOT}, set()
    closed = {budget.name for budget in budgets if budget.closed}
    for budget in budgets:
        name, parts = budget.name, budget.name.split("/")
        if len(name) > MAX_TEXT_LENGTH or len(parts) > MAX_BUDGET_DEPTH:
            yield (
                f"budget {name[:40]!r}... is too long. "
                f"Use at most {MAX_TEXT_LENGTH} characters and {MAX_BUDGET_DEPTH} levels."
            )
        if not name.isprintable() or any(not part or part != part.strip() for part in parts):
            yield f'budget {name!r} is not a path of names. Write it like "language/eval".'
        if name in seen:
            yield f"budget {name!r} is listed twice. Keep one."
        if parent_of(name) not in known:
            yield f'budget {name!r} has no parent. Add "{parent_of(name)}" with a weight.'
        if parent_of(name) in closed and not budget.closed:
            yield f"budget {name!r} is open, and its parent is closed. Close both, or neither."
        if not math.isfinite(budget.weight) or budget.weight < 0:
            yield f"budget {name!r} has the weight {budget.weight:g}. Use a number from 0 up."
        if len(budget.purpose) > MAX_TEXT_LENGTH:
            yield f"the purpose of {name!r} has over {MAX_TEXT_LENGTH} characters. Shorten it."
        if hidden := next((each for each in budget.purpose if not each.isprintable()), None):
            yield f"the purpose of {name!r} has the unprintable character {hidden!r}. Remove it."
        if caps := budget.caps:
            if min(caps.max_gpus or 0, caps.max_queued or 0, caps.max_gpu_hours or 0) < 0:
                yield f"budget {name!r} has a negative cap. Use a number from 0 up."
            if not SECOND <= caps.period <= LONGEST_DURATION:
                yield f"budget {name!r} has a period out of range. Use 1s to 100 years."
        seen.add(name)


def _job_faults(jobs: JobSettings) -> Iterator[str]:
    if not 1024 <= jobs.first_port <= jobs.last_port <= 65535:
        yield "first_port and last_port are out of order or range. Use 1024 to 65535."
    if not 0 < jobs.script_timeout <= LONGEST_DURATION or jobs.max_workspace_mib < 0:
        yield "script_timeout or max_workspace is out of range. Use more than 0."
    if min(jobs.max_output_per_run_mib, jobs.max_output_per_person_mib, jobs.max_output_mib) < 1:
        yield "max_output, max_output_per_person or max_output_per_run is too low. Use 1M or more."
    if not SECOND <= jobs.keep_output <= LONGEST_DURATION:
        yield "keep_output is out of range. Use 1s to 100 years."
    sizes = jobs.max_snapshot_mib, jobs.max_results_mib, jobs.max_storage_per_person_mib
    if min(*sizes, jobs.max_storage_mib) < 0:
        yield "a limit on snapshots, results or storage is negative. Use 0 or more."
    if not SECOND <= jobs.keep_files <= LONGEST_DURATION:
        yield "keep_files is out of range. Use 1s to 100 years."
    if not re.fullmatch(r"/[^:\0]{0,1000}", jobs.local_folder):
        yield "local_folder is not an absolute path with no colon. Write it like /scratch."
    if "\0" in jobs.before + jobs.after:
        yield "before or after holds a NUL character. Remove it."
    for prefix in jobs.webhooks:
        if not re.fullmatch(r"https?://[^\s/@\\?#]+/\S*", prefix):
            yield (
                f"{prefix[:80]!r} in webhooks is not a URL with a path. "
                "Write it like https://hooks.example/, with the slash."
            )


def _policy_faults(policy: Policy) -> Iterator[str]:
    least = {
        "window": SECOND,
        "max_min_runtime": 0,
        "default_min_runtime": 0,
        "grace": 0,
        "host_lost_after": SECOND,
    }
    for name, shortest in least.items():
        if not shortest <= getattr(policy, name) <= LONGEST_DURATION:
            yield f"{name} is out of range. Use {format_duration(shortest)} to 100 years."
    if policy.default_min_runtime > policy.max_min_runtime:
        yield (
            f"default_min_runtime ({format_duration(policy.default_min_runtime)}) is over "
            f"max_min_runtime ({format_duration(policy.max_min_runtime)}). Lower it."
        )

"""Which runs a job may not preempt, and why: the answers of `Eligibility.test`, added up."""

from collections import Counter
from collections.abc import Iterable

from tenure.projections.state.jobs import Job
from tenure.schemas.units import amount_of, format_duration
from tenure.schemas.wording import plural
from tenure.services.policy import tuning
from tenure.services.policy.preemption.eligibility import Bar, Eligibility

BARS_TOLD = 3


def describe_barred(eligibility: Eligibility, runs: Iterable[Job]) -> str:
    """A sentence for each of the bars that cover the most."""
    totals = Counter[tuple[Bar, str]]()
    first: dict[tuple[Bar, str], Job] = {}
    for run in runs:
        if not run.yields and isinstance(bar := eligibility.test(run), Bar):
            key = bar, run.budget if bar is Bar.NOT_OVER_SHARE else ""
            totals[key] += run.parts
            first.setdefault(key, run)
    sentences = []
    for key in sorted(totals, key=lambda key: (-totals[key], key[0].value, key[1]))[:BARS_TOLD]:
        held = plural(amount_of(totals[key]), eligibility.snapshot.pool.unit)
        sentences.append(f"It may not preempt {held} {_because(eligibility, key[0], first[key])}.")
    return " ".join(sentences)


def _because(eligibility: Eligibility, bar: Bar, run: Job) -> str:
    job, policy = eligibility.job, eligibility.snapshot.policy
    match bar:
        case Bar.SPARED:
            return "of runs that are spared after a restart"
        case Bar.HIGHER_PRIORITY:
            return "of its owner's runs that have a higher priority"
        case Bar.NOT_ITS_TURN:
            long = format_duration(policy.scaled(tuning.LONG_WAIT))
            if eligibility.has_waited_long:
                return f"of its own budget, whose runs have lasted under {long}"
            return f"of its own budget before it has waited {long}"
        case Bar.HAD_ITS_SHARE:
            used = eligibility.shares.use_of(job.budget)
            wide = f"as it is wider than the share of {job.budget}"
            return f"of other budgets, {wide}, which has had {used:.0%} of that over the window"
        case Bar.NOT_OVER_SHARE:
            margin = f"{100 * tuning.MARGIN:.0f} points"
            standings = eligibility.shares.shown(run.budget)
            words = f"of {run.budget}, which must be over {margin} ahead ({standings})"
            if run.parts >= job.parts:
                return words
            if eligibility.is_starved:
                return f"{words}. The starved and wide jobs of {job.budget} have had its share"
            starved = format_duration(policy.scaled(tuning.STARVED_AFTER))
            return f"{words}, or the job must have waited {starved} more than it has run"

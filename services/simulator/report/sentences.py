"""Summaries as sentences, for both the terminal and the page."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tenure.projections.accounting.flow_balance import Stability
from tenure.schemas.config.cluster import is_within
from tenure.schemas.units import format_seconds
from tenure.schemas.wording import plural
from tenure.services.simulator.baselines.simulation import EstimateError
from tenure.services.simulator.history import AS_IT_HAPPENED
from tenure.services.simulator.report import figures as f
from tenure.services.simulator.scoring.summary import Summary
from tenure.services.simulator.scoring.use import BudgetScore
from tenure.services.simulator.trace import KeepsWork

TROUBLE = (Stability.STARVED, Stability.OVERLOADED)
AWARE_OF_UNALLOCATED = ("tenure", "priority")
POLICIES = {
    "tenure": "Budgets of GPU time and minimum runtimes. It is told no durations.",
    "fifo": "In order of arrival, and nothing passes the first job.",
    "easy": "In order of arrival, with backfilling around the first job.",
    "srpt": "The shortest remaining time first, skipping what does not fit.",
    "server-filling": "The shortest jobs that fill the cluster, the widest of them first.",
    "priority": "Levels that users raise, with a cap on each budget's protected GPUs.",
    "quota": "A fixed partition for each budget, which lends nothing.",
    AS_IT_HAPPENED: "The real starts and ends, scored by these hosts and budgets as one pool.",
}


def overview(s: Summary) -> list[str]:
    counts = f"{s.finished:,} finished, {s.withdrawn:,} withdrawn, {len(s.refused):,} refused"
    counts += f", {len(s.held):,} held for losing their work" if s.held else ""
    return [f"{_size(s)}: {counts}.", _scored(s)]


def shared_overview(s: Summary) -> list[str]:
    """The part of the overview that is the same for every policy on the trace."""
    return [f"{_size(s)}.", _scored(s)]


def _size(s: Summary) -> str:
    return f"{plural(s.jobs, 'job')} on {'up to ' if s.tiers else ''}{plural(s.gpus, 'GPU')}"


def _scored(s: Summary) -> str:
    return f"Scored on {format_seconds(s.scored_until - s.scored_from)}, {s.scored}."


def costs(s: Summary) -> str:
    text = f"A grown host takes {format_seconds(s.boot_delay)} to join. " if s.tiers else ""
    text += f"A preempted run takes {format_seconds(s.stop_delay)} to leave"
    text += f" and {format_seconds(s.restart_cost)} to restart."
    ways = {
        KeepsWork.PERIODICALLY: "with only periodic checkpoints",
        KeepsWork.SUSPENDED: "that only suspending saves",
        KeepsWork.NEVER: "with no checkpoints",
    }
    others = [
        f"{plural(s.keeps_work[k], 'job')} {way}" for k, way in ways.items() if s.keeps_work[k]
    ]
    text += (
        f" It keeps its work, but for {' and '.join(others)}." if others else " It keeps its work."
    )
    if s.keeps_work[KeepsWork.SUSPENDED]:
        dump, restore = map(format_seconds, (s.dump_time, s.restore_time))
        text += f" A dump takes {dump}, and a restore {restore}."
    return text


def policy(s: Summary) -> str:
    return POLICIES[s.policy] + (f" It is told {_durations(s.estimates)}." if s.estimates else "")


def _durations(error: EstimateError) -> str:
    if not error.sigma:
        return "exact durations"
    return f"durations with an error of sigma {error.sigma:g}, by {error.match}"


def notes(s: Summary) -> Iterator[str]:
    if s.ignored:
        yield _ignored_note([s.label], s.ignored)
    yield from _caps_note(s)
    if s.refused:
        job, reason = s.refused[0].job, s.refused[0].reason
        yield f"Refused jobs are listed in summary.json. The first is {job[:40]!r}: {reason}"
    if s.fractions_rounded_up:
        jobs = plural(s.fractions_rounded_up, "job")
        yield f"{jobs} asked for a fraction of a GPU and took a whole one."
    if s.promises_withdrawn:
        promises = plural(s.promises_withdrawn, "promise")
        yield f"promises.csv leaves out {promises} that ended with the job's withdrawal."
    if s.promises_ended:
        cause = "a fault or a host's leaving" if s.tiers else "a fault"
        yield f"promises.csv leaves out {plural(s.promises_ended, 'promise')} that {cause} ended."


def _ignored_note(labels: Sequence[str], ignored: Sequence[str]) -> str:
    return (
        f"Ignored under {', '.join(labels)}: {', '.join(ignored)}. A baseline puts whole GPUs on "
        "any of the [[hosts]], and is scored as one pool under [budgets], so it solves another "
        "problem than tenure does."
    )


def _caps_note(s: Summary) -> Iterator[str]:
    if s.capped:
        jobs, budgets = sum(each.jobs for each in s.capped), (each.budget for each in s.capped)
        yield (
            f"Under {s.label}, caps held back {plural(jobs, 'job')} of {', '.join(budgets)}, as "
            f"when {s.capped[0].reason}. Waits and delivery include that. The verdict counts "
            "such a job only if its caps had room for it."
        )


def shared_notes(summaries: Sequence[Summary]) -> Iterator[str]:
    """What makes the results less comparable than they look."""
    if told := {s.policy: s.estimates for s in summaries if s.estimates}:
        durations = _durations(next(iter(told.values())))
        yield f"Under {', '.join(told)}, the scheduler is told {durations}. Tenure is told none."
    labels = defaultdict(list)
    for s in summaries:
        for jobs, outcome in (
            (len(s.refused), "could not be admitted"),
            (len(s.held), "lost too much work and had to be held"),
            (len(s.stuck), "could never finish"),
            (s.fractions_rounded_up, "took a whole GPU for a fraction"),
        ):
            if jobs:
                labels[f"{plural(jobs, 'job')} {outcome}"].append(s.label)
    for fact, each in labels.items():
        yield f"{fact} under {', '.join(each)}."
    ignoring = defaultdict(list)
    for s in summaries:
        ignoring[tuple(s.ignored)].append(s.label)
        yield from _caps_note(s)
        if s.tiers:
            yield f"Under {s.label}, the tiers cost {f.number(sum(t.cost for t in s.tiers))}."
    yield from (_ignored_note(each, ignored) for ignored, each in ignoring.items() if ignored)
    unaware = {s.policy: s for s in summaries if s.policy not in AWARE_OF_UNALLOCATED}
    if any(s.wait.jobs and s.wait_unallocated.jobs for s in unaware.values()):
        yield (
            f"Under {', '.join(unaware)}, unallocated jobs queue as the equals of budgeted ones. "
            "To compare without them, add --budgeted-only."
        )


def effect(before: Summary, after: Summary, budget: str) -> str:
    """What a change of one budget's share did to it, and to the budget that it hurt most."""
    pairs = list(zip(before.budgets, after.budgets, strict=True))
    own = [pair for pair in pairs if is_within(pair[0].name, budget)]
    shares = [f.percent(sum(b.share for b in side), 1) for side in zip(*own, strict=True)]
    held = [f.hours(sum(b.held_gpu_hours for b in side)) for side in zip(*own, strict=True)]
    text = (
        f"Under {before.label}, with {shares[1]} of the GPUs instead of {shares[0]}, "
        f"the use of {budget} {_change(*held)} GPU-hours."
    )
    if len(own) == 1:
        was, now = (f.wait(b.wait, "p90") for b in own[0])
        text += f" Its p90 wait {_change(was, now)}."
    loser = max((pair for pair in pairs if pair not in own), key=_loss)
    if _loss(loser) <= 0:
        return f"{text} No other budget holds less."
    return f"{text} Of the others, {loser[0].name} loses most: {f.hours(_loss(loser))} GPU-hours."


def _change(was: str, now: str) -> str:
    return f"stays at {was}" if was == now else f"goes from {was} to {now}"


def _loss(pair: tuple[BudgetScore, BudgetScore]) -> float:
    return pair[0].held_gpu_hours - pair[1].held_gpu_hours

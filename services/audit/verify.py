"""The audit: the hash chain, the invariants, and deciding every step again.

It starts from the first step and an empty cluster, and never trusts a snapshot.
"""

from collections import Counter
from contextlib import aclosing
from itertools import zip_longest

import msgspec
from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.transitions import apply_step
from tenure.schemas import causes as c
from tenure.schemas.decisions import Decision, Refusal, Refuse
from tenure.schemas.errors import TenureError
from tenure.schemas.frozen import Frozen
from tenure.schemas.steps import Step
from tenure.services.audit.chain import Chain
from tenure.services.audit.invariants import Invariants
from tenure.services.policy.core import CYCLE, POLICY_VERSION, decide
from tenure.streams.journal import BrokenJournal, Head

MAX_QUOTED_LENGTH = 600  # of a decision in a message; a wide gang's runs to pages


class AuditReport(Frozen, frozen=True):
    """An audit that passed. `other_policies` counts, by version, steps that were only applied."""

    steps: int
    decided_again: int
    other_policies: dict[int, int]
    head: str
    kept_head_step: int | None
    warnings: tuple[str, ...] = ()  # rules that an earlier policy is known to have broken


class HeadNotFound(TenureError):
    """The chain is whole in itself, but is not the one that the kept head came from."""


async def verify(
    chain: Chain, kept_head: str | None = None, *, chain_only: bool = False
) -> AuditReport:
    """Raises for the first step at fault, or if no step has the hash `kept_head`."""
    invariants, cluster, head = Invariants(), Cluster(), Head()
    versions: Counter[int] = Counter()
    kept_head_step = before = None
    async with aclosing(chain):
        async for step, _, head in chain:
            if head.hash == kept_head:
                kept_head_step = head.step
            if not chain_only:
                invariants.check(step)
                replay(cluster, step, before)
                versions[step.policy_version] += 1
            before = step
    if kept_head is not None and kept_head_step is None:
        raise HeadNotFound(
            f"none of the journal's steps, 1 to {head.step}, has the hash {kept_head}. "
            "Its end was cut off, it was rewritten, or that hash is another cluster's."
        )
    replayed, warnings = versions.pop(POLICY_VERSION, 0), tuple(invariants.warnings)
    return AuditReport(head.step, replayed, dict(versions), head.hash, kept_head_step, warnings)


def replay(cluster: Cluster, step: Step, before: Step | None) -> None:
    new_leader = before is None or (before.log, before.epoch) != (step.log, step.epoch)
    try:
        if step.policy_version != POLICY_VERSION:
            apply_step(cluster, step)
            return
        events = [intake.event for intake in step.intakes]
        again = decide(cluster, step.time, events, new_leader, _faulty_parts(step))
    except Exception as error:  # A forged step can lead the folds anywhere.
        cause = error.__cause__ or error
        raise BrokenJournal(step.number, f"does not fit the steps before it: {cause!r}") from error
    answers = iter(again.answers)
    for intake in step.intakes:
        where = f"the answer to offset {intake.offset} of {intake.topic}"
        _compare(step, where, intake.answer, next(answers, ()))
    _compare(step, "its cycle", step.cycle, again.cycle)


def _faulty_parts(step: Step) -> set[int]:
    """The leader refused these because the core raised on them, as it would here."""
    parts = {CYCLE: step.cycle} | dict(enumerate(intake.answer for intake in step.intakes))
    return {
        part
        for part, decisions in parts.items()
        if decisions and isinstance(last := decisions[-1], Refuse) and last.refusal is Refusal.FAULT
    }


def _compare(
    step: Step, where: str, stored: tuple[Decision, ...], again: tuple[Decision, ...]
) -> None:
    for held, decided in zip_longest(stored, again):
        if held != decided and _without_words(held) != _without_words(decided):
            raise BrokenJournal(
                step.number,
                f"is not what policy {POLICY_VERSION} decides. In {where},\n"
                f"  the journal has: {_quoted(held, decided)}\n"
                f"  the policy gives: {_quoted(decided, held)}",
            )


def _without_words(value: object) -> object:
    """What was decided, with its typed cause, but without any text that may be worded anew."""
    match value:
        case c.Text():
            return c.Text
        case Refuse():
            return replace(value, reason="")
        case msgspec.Struct():
            return type(value), _without_words(msgspec.structs.astuple(value))
        case tuple():
            return tuple(map(_without_words, value))
    return value


def _quoted(decision: Decision | None, other: Decision | None) -> str:
    """Of a long one, its start and the place where it first differs from the other."""
    text, half = "nothing more" if decision is None else repr(decision), MAX_QUOTED_LENGTH // 2
    differences = (i for i, (a, b) in enumerate(zip_longest(text, repr(other))) if a != b)
    if (start := next(differences, 0) - half // 3) > half:
        text = f"{text[:half]}...{text[start:]}"
    return text if len(text) <= MAX_QUOTED_LENGTH else f"{text[:MAX_QUOTED_LENGTH]}..."

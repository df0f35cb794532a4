"""One job's story: the events and decisions that touched it, and what it did to other jobs."""

from collections.abc import Iterator
from contextlib import aclosing

from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.steps import Intake, Step
from tenure.schemas.units import Millis
from tenure.services.audit.chain import Chain


class Heard(Frozen, frozen=True):
    """An event in a story. The decisions that answer it come next."""

    step: int
    time: Millis
    event: e.Event


Entry = Heard | d.Published


async def story_of(chain: Chain, job: int) -> list[Entry]:
    teller, story = _Teller(job), list[Entry]()
    async with aclosing(chain):
        async for link in chain:
            story.extend(teller.entries_in(link.step))
    if not 1 <= job <= teller.last_job:
        known = f"its jobs are 1 to {teller.last_job}" if teller.last_job else "it has none yet"
        raise BadInput(f"the journal has no job {job}: {known}. See `tenure jobs --all`.")
    return story


class _Teller:
    def __init__(self, job: int) -> None:
        self.last_job = 0
        self._job = job
        self._hosts: set[str] = set()  # where it runs, or is promised a start
        self._victims: set[int] = set()  # preempted for it, and not yet requeued or ended

    def entries_in(self, step: Step) -> Iterator[Entry]:
        index = 0
        for intake in step.intakes:
            answer = self._told(step, index, intake.answer, asked=self._names_it(intake))
            if answer:
                yield Heard(step.number, step.time, intake.event)
                yield from answer
            index += len(intake.answer)
        yield from self._told(step, index, step.cycle, asked=False)

    def _told(
        self, step: Step, first: int, decisions: tuple[d.Decision, ...], *, asked: bool
    ) -> list[d.Published]:
        return [
            d.Published(step.number, index, step.time, decision)
            for index, decision in enumerate(decisions, first)
            if self._follow(decision) or asked
        ]

    def _names_it(self, intake: Intake) -> bool:
        event = intake.event
        return isinstance(event, e.CancelRequested | e.RunExited) and event.job == self._job

    def _follow(self, decision: d.Decision) -> bool:
        """Keep track of its hosts and victims, and say whether this decision is in its story."""
        if isinstance(decision, d.Configure):
            return False
        if isinstance(decision, d.AboutHost):
            host = decision.host.name if isinstance(decision, d.AddHost) else decision.host
            return host in self._hosts
        if isinstance(decision, d.Admit):
            self.last_job = decision.job
        if decision.job != self._job:
            return not isinstance(decision, d.Refuse) and self._follow_other(decision)
        if isinstance(decision, d.Place | d.Reserve):
            self._hosts = {member.host for member in decision.members}
        elif isinstance(decision, d.Release | d.Unreserve | d.Finish):
            self._hosts = set()
        return True

    def _follow_other(self, decision: d.AboutJob) -> bool:
        if isinstance(decision, d.Preempt) and decision.for_job == self._job:
            self._victims.add(decision.job)
        told = decision.job in self._victims
        if isinstance(decision, d.Requeue | d.Defer | d.Finish):
            self._victims.discard(decision.job)
        return told

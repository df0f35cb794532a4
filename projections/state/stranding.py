"""The charge for GPUs that a run does not hold but keeps others from using.

A run's *footprint* is a host's GPUs divided by how many such runs fit on that host, so it follows
the run's dominant resource: 1 GPU with all the CPUs has the footprint of the whole host, and 0.51
of a GPU that of a whole one. A run *strands* the part of its footprint that it does not hold, as
far as no budgeted run uses it. It is charged for that while somebody else's job waits in the pool.
"""

from collections import Counter

from tenure.projections.fair_share.ledger import FairShareLedger, UserKey
from tenure.projections.state.queue import count_down
from tenure.projections.state.slots import Slots
from tenure.schemas.needs import Needs, Packing
from tenure.schemas.units import WHOLE, Millis, Parts


def footprint(slots: Slots, needs: Needs, count: int, part: Parts) -> Parts:
    """Of a job that takes this part of `count` slots there."""
    per_slot = 1 if needs.gpu_packing is Packing.SPREAD else WHOLE // part
    fit = [slots.size * per_slot // count if count <= slots.size else 1]
    if needs.is_unpackable:
        fit.append(1)
    if needs.millicpus:
        fit.append(slots.supply.cpus * WHOLE // needs.millicpus)
    if needs.memory_mib:
        fit.append(slots.supply.memory_mib // needs.memory_mib)
    for need in needs.devices:
        fit.append(sum(each.name == need.name for each in slots.spec.devices) // need.count)
    return max(count * part, slots.size * WHOLE // max(1, min(fit)))


def stranded_on(slots: Slots) -> dict[int, Parts]:
    """What each run strands on a host, by job."""
    unused, beyond = slots.size * WHOLE, {}
    for id, run in slots.running.items():
        if not run.job.yields:
            needs, member = run.needs, run.member
            unused -= member.parts
            whole = footprint(slots, needs, run.mask.bit_count(), member.gpu_part)
            beyond[id] = whole - member.parts
    total = sum(beyond.values())
    stranded = max(0, min(unused, total))
    return {id: parts * stranded // total for id, parts in beyond.items() if parts * stranded}


class Stranding:
    """Keeps one pool's ledger charged for what is stranded. It follows from the jobs and hosts."""

    def __init__(self, ledger: FairShareLedger) -> None:
        self.unsettled: set[UserKey] = set()  # whose charge may have to change
        self._ledger = ledger
        self._by_host: dict[int, Counter[UserKey]] = {}
        self._stranded = Counter[UserKey]()
        self._charged = Counter[UserKey]()
        self._waiting: dict[UserKey, int] = {}  # budgeted jobs, queued or reserved

    def is_charged(self, owner: UserKey) -> bool:
        return len(self._waiting) > (owner in self._waiting)

    def recount(self, slots: Slots) -> None:
        if not (slots.may_strand or slots.number in self._by_host):
            return
        self._forget(slots.number)
        here = Counter[UserKey]()
        for id, parts in stranded_on(slots).items() if slots.ready else ():
            here[slots.running[id].job.user_key] += parts
        if here:
            self._by_host[slots.number] = here
            self._stranded.update(here)
            self.unsettled.update(here)

    def add_waiting(self, owner: UserKey) -> None:
        self._waiting[owner] = self._waiting.get(owner, 0) + 1
        self._note_waiting()

    def remove_waiting(self, owner: UserKey) -> None:
        count_down(self._waiting, owner)
        self._note_waiting()

    def settle(self, now: Millis) -> None:
        for owner in sorted(self.unsettled):
            due = self._stranded[owner] if self.is_charged(owner) else 0
            if change := due - self._charged[owner]:
                self._ledger.charge_stranded(owner, now, change)
            self._charged[owner] = due
            if not self._stranded[owner]:
                del self._stranded[owner], self._charged[owner]
        self.unsettled.clear()

    def clear(self, now: Millis) -> None:
        """Ends every charge, as before budgets are renamed. Recount each host afterwards."""
        for number in list(self._by_host):
            self._forget(number)
        self.settle(now)

    def _forget(self, number: int) -> None:
        if before := self._by_host.pop(number, None):
            self._stranded.subtract(before)
            self.unsettled.update(before)

    def _note_waiting(self) -> None:
        if len(self._waiting) <= 2:  # With more, everyone has somebody else waiting.
            self.unsettled.update(self._stranded)

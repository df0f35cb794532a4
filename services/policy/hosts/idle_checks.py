"""Takes each host that is drained for its idle checks through them, one check after another.

    emptied -> runs a check, alone or in a pair -> passed -> the next check, and then back to work
                                                -> failed -> at fault, and is repaired
                                                          -> ignored, or skipped, and goes on

A check can be wrong, and a pair's failure does not say which host is to blame. So a failure is
compared with *like hosts*, those of the same pool with as many GPUs. If none has a recent result,
one is taken out to get it. Every wait for another host has an end.
"""

from collections import defaultdict
from collections.abc import Iterator

from tenure.projections.state.hosts import Host
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.config.health import IdleCheck
from tenure.schemas.decisions import CheckOutcome
from tenure.schemas.hosts import Cause, Pairing
from tenure.services.policy.hosts.check_results import (
    end_if_cut_short,
    find_at_fault,
    is_fit_to_check,
    outcome_of,
)
from tenure.services.policy.hosts.periodic_checks import cheapest_to_empty, empty_at
from tenure.services.policy.notifications import notify_operators
from tenure.services.policy.placement.ports import free_ports
from tenure.services.policy.plan import Plan
from tenure.services.policy.suspects import LEAST_HOSTS_TO_COMPARE, NEARLY_ALL, require_idle_checks

MAX_HELPERS = 2  # like hosts that are out only to help others. If all fail, the check is wrong.
TRIES_IN_DOUBT = 2  # Two hosts that have each failed this often are not paired with each other.


def advance_idle_checks(plan: Plan) -> None:
    cluster, made = plan.cluster, len(plan.decisions)
    closed = (cluster.hosts[name] for name in cluster.unhealthy_or_draining)
    if not (kinds := {_kind(host) for host in closed if Cause.CHECK in host.drains}):
        return
    by_kind = defaultdict(list)
    for host in cluster.hosts.values():
        by_kind[_kind(host)].append(host)
    for kind in sorted(kinds):
        LikeHosts(plan, by_kind[kind]).advance()
    if len(plan.decisions) > made:
        plan.wake(plan.now)  # One host's result may let another go on, or start its repair.


def _kind(host: Host) -> tuple[str, int]:
    return host.spec.pool, host.spec.gpus


class LikeHosts:
    """The hosts that may be paired or compared with each other. It holds for one cycle."""

    def __init__(self, plan: Plan, hosts: list[Host]) -> None:
        self._plan, self._cluster = plan, plan.cluster
        self._health = plan.cluster.config.health
        self._checks = self._health.all_idle_checks
        self._hosts = [host for host in hosts if not (host.lost or host.broken)]
        self._out = [host for host in hosts if Cause.CHECK in host.drains]
        self._free: dict[str, Host] = {}  # those that could begin a check as the cycle began

    def advance(self) -> None:
        plan, out_before = self._plan, list(self._out)
        for host in self._out:
            if host.check and not plan.is_full():
                plan.make_all(end_if_cut_short(plan, host.check))
        self._free = {host.spec.name: host for host in self._out if self._is_free(host)}
        # Hosts that have failed choose first, before a host that has passed is given other work.
        for host in sorted(self._free.values(), key=lambda host: not host.awaits_comparison):
            if not host.check and (check := self._next_check(host)) and not plan.is_full():
                plan.make_all(self._begin(host, check))
        for host in self._free.values():
            if not host.check and (check := self._next_check(host)) and not plan.is_full():
                plan.make_all(self._wait_or_conclude(host, check))
        for host in out_before:  # A helper that was just taken out has yet to be paired.
            if self._is_done(host) and not plan.is_full():
                plan.make(d.Undrain(host.spec.name, c.ChecksOver(), Cause.CHECK))

    def _is_free(self, host: Host) -> bool:
        is_empty = not self._cluster.running_on(host.spec.name)
        return is_empty and not host.check and is_fit_to_check(host)

    def _is_done(self, host: Host) -> bool:
        """A helper that is still being emptied stays out while any host may be waiting for it."""
        if host.check or self._next_check(host):
            return False
        is_awaited = _is_helper(host) and self._cluster.running_on(host.spec.name)
        return not (is_awaited and any(map(self._next_check, self._free.values())))

    def _next_check(self, host: Host) -> IdleCheck | None:
        unsettled = (None, CheckOutcome.FAILED)
        return next((e for e in self._checks if outcome_of(host, e.command) in unsettled), None)

    def _begin(self, host: Host, check: IdleCheck) -> Iterator[d.Decision]:
        if not check.is_pair:
            if check.command not in host.check_results:
                yield self._order(host, check, None)
        elif partner := self._partner_for(host, check):
            port = next(free_ports(self._cluster, self._plan.now))
            for rank, (own, peer) in enumerate(((host, partner.spec), (partner, host.spec))):
                pairing = Pairing(rank, peer.name, peer.address or peer.name, port)
                yield self._order(own, check, pairing)

    def _order(self, host: Host, check: IdleCheck, pairing: Pairing | None) -> d.BeginCheck:
        to_report = self._cluster.config.policy.host_lost_after
        until = self._plan.now + self._health.idle_check_timeout + to_report
        self._plan.wake(until)
        why, number = (
            c.CheckBegun(check.name, pairing.peer if pairing else ""),
            host.checks_begun + 1,
        )
        return d.BeginCheck(host.spec.name, number, check.name, check.command, until, why, pairing)

    def _partner_for(self, host: Host, check: IdleCheck) -> Host | None:
        """After a failure, one that has passed is best. Before, one that needs the check too."""
        tried = _failed_with(host, check)

        def is_of_use(other: Host) -> bool:
            if self._has_passed_lately(other, check):
                return True
            tries = min(len(tried), len(_failed_with(other, check)))
            is_new = other.spec.name not in tried and tries < TRIES_IN_DOUBT
            return is_new and self._next_check(other) == check

        def rank(other: Host) -> tuple[bool, bool, int]:
            is_best = self._has_passed_lately(other, check) == bool(tried)
            return not is_best, other.spec.name in tried, len(_failed_with(other, check))

        others = (other for other in self._free.values() if other is not host and not other.check)
        return min(filter(is_of_use, others), key=rank, default=None)

    def _wait_or_conclude(self, host: Host, check: IdleCheck) -> Iterator[d.Decision]:
        """For a host that has failed a check, or has no partner for it."""
        plan, cluster, name = self._plan, self._cluster, host.spec.name
        may_wait = not plan.is_due(host.changed_at + self._health.comparison_window)
        if may_wait and any(self._is_on_its_way(other, check) for other in self._out):
            return
        result = host.check_results.get(check.command)
        is_wrong = result is not None and self._is_wrong(check)
        if result and not (check.is_pair or is_wrong) and self._any_passed_lately(check):
            yield from find_at_fault(cluster, plan.now, name, check.name, result.why)
            return
        # Hosts that are started together join some time apart.
        has_waited = plan.is_due(host.changed_at + self._health.check_timeout) or not may_wait
        if may_wait and not is_wrong and (helper := self._helper_for(check, has_waited)):
            yield from require_idle_checks(
                cluster, helper.spec.name, c.NeededForCheck(check.name, name)
            )
            self._out.append(helper)
        elif has_waited:
            yield from self._conclude(host, check, is_wrong)

    def _conclude(self, host: Host, check: IdleCheck, is_wrong: bool) -> Iterator[d.Decision]:
        cluster, name, result = self._cluster, host.spec.name, host.check_results.get(check.command)
        if result and is_wrong:
            if not self._is_ignored(check):
                why = c.IdleCheckIgnored(check.name, name, result.why)
                yield from notify_operators(cluster, why)
            yield d.EndCheck(name, check.name, CheckOutcome.IGNORED, result.why)
        elif result and not check.is_pair:
            yield from find_at_fault(cluster, self._plan.now, name, check.name, result.why)
        else:
            yield d.EndCheck(name, check.name, CheckOutcome.SKIPPED, c.NoPartner(check.name))
            if result:
                yield from notify_operators(
                    cluster, c.FailureUnexplained(name, result.why), host=name
                )

    def _is_on_its_way(self, other: Host, check: IdleCheck) -> bool:
        """Whether it will soon have a result to compare, or be free as a partner."""
        if not is_fit_to_check(other) or (
            not check.is_pair and check.command in other.check_results
        ):
            return False
        if self._cluster.running_on(other.spec.name):
            return self._cluster.is_being_emptied(other) and self._is_soon_empty(other)
        return other.check is not None or other.spec.name not in self._free

    def _is_soon_empty(self, host: Host) -> bool:
        now = self._plan.now
        return empty_at(self._cluster, now, host) <= now + self._health.idle_check_timeout

    def _helper_for(self, check: IdleCheck, may_be_busy: bool) -> Host | None:
        """A host to take out of service. One that has passed lately need not run anything again."""
        if sum(_is_helper(host) and is_fit_to_check(host) for host in self._out) >= MAX_HELPERS:
            return None
        cluster = self._cluster
        hosts = (h for h in self._hosts if may_be_busy or not cluster.running_on(h.spec.name))
        soon = filter(self._is_soon_empty, cheapest_to_empty(cluster, self._plan.now, hosts))
        return min(soon, key=lambda host: not self._has_passed_lately(host, check), default=None)

    def _is_wrong(self, check: IdleCheck) -> bool:
        """A pair that has passed proves the check right, as one bad host makes two hosts fail."""
        failing = [host for host in self._hosts if self._has_failed_lately(host, check)]
        if not self._any_passed_lately(check):
            if self._is_ignored(check) or sum(map(_is_helper, failing)) >= MAX_HELPERS:
                return True
        elif check.is_pair:
            return False
        return len(failing) >= max(LEAST_HOSTS_TO_COMPARE, NEARLY_ALL * len(self._hosts))

    def _is_ignored(self, check: IdleCheck) -> bool:
        """Whether it was found wrong, and has passed nowhere since."""
        results = filter(None, (host.check_results.get(check.command) for host in self._hosts))
        telling = (e for e in results if e.outcome in (CheckOutcome.IGNORED, CheckOutcome.PASSED))
        latest = max(telling, key=lambda result: (result.time, result.outcome), default=None)
        return latest is not None and latest.outcome is CheckOutcome.IGNORED

    def _any_passed_lately(self, check: IdleCheck) -> bool:
        return any(self._has_passed_lately(host, check) for host in self._hosts)

    def _has_passed_lately(self, host: Host, check: IdleCheck) -> bool:
        return self._recent_outcome(host, check) is CheckOutcome.PASSED

    def _has_failed_lately(self, host: Host, check: IdleCheck) -> bool:
        is_settled = self._recent_outcome(host, check) in (
            CheckOutcome.AT_FAULT,
            CheckOutcome.IGNORED,
        )
        return is_settled or bool(_failed_with(host, check))

    def _recent_outcome(self, host: Host, check: IdleCheck) -> CheckOutcome | None:
        result = host.check_results.get(check.command)
        long_ago = self._plan.now - self._health.comparison_window
        return result.outcome if result and result.time > long_ago else None


def _failed_with(host: Host, check: IdleCheck) -> tuple[str, ...]:
    result = host.check_results.get(check.command)
    return result.failed_with if result else ()


def _is_helper(host: Host) -> bool:
    return isinstance(host.drains.get(Cause.CHECK), c.NeededForCheck)

"""Each host's assignment: the runs that it should hold, and what else its agent must know.

This is the only place that says what a decision means to an agent. A replica folds the assignments
of all hosts, and the API serves those. An agent on Kafka folds its own from `tenure.decisions`,
with this same code, starting from the one that the API gave it.
"""

from collections.abc import Iterable, Mapping
from typing import assert_never

from msgspec.structs import replace

from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.assignment import (
    AssignedCheck,
    AssignedRun,
    Assignment,
    HealthAssignment,
    LostRun,
    Order,
)
from tenure.schemas.config.cluster import Config, Policy
from tenure.schemas.quiet import Stall
from tenure.schemas.units import SECOND, Millis

HEARTBEATS_PER_LIMIT = 5  # A host sends this many within `host_lost_after`.
LONGEST_HEARTBEAT_GAP = 15 * SECOND


def heartbeat_gap(policy: Policy) -> Millis:
    return min(policy.host_lost_after // HEARTBEATS_PER_LIMIT, LONGEST_HEARTBEAT_GAP)


def with_lost_run(runs: tuple[LostRun, ...], lost: d.LoseRun) -> tuple[LostRun, ...]:
    """Keeps only a job's latest lost run, since confirming it confirms the earlier ones too."""
    return (*(run for run in runs if run.job != lost.job), LostRun(lost.job, lost.run))


def order_of(decision: d.Preempt | d.Stop) -> Order:
    if isinstance(decision, d.Preempt):
        return Order.PREEMPT
    return Order.END_HANG if isinstance(decision.why, c.Stalled) else Order.STOP


class Assignments:
    """Assignments by host. The `step` of each is that of its last change.

    The arguments are the state to start from. With `only`, every other host is ignored.
    """

    def __init__(
        self,
        by_host: Mapping[str, Assignment] | None = None,
        config: Config | None = None,
        step: int = 0,
        only: str | None = None,
    ) -> None:
        self.by_host = dict(by_host or {})
        self.changed_hosts: set[str] = set()  # by the last call of `apply`
        self._config = config or Config()
        self._step = step
        self._only = only
        self._default = replace(Assignment("", step, None, (), 0), **_settings(self._config))
        self._hosts_of_job = {
            run.job: run.hosts for each in self.by_host.values() for run in each.runs
        }

    def of(self, host: str) -> Assignment:
        return self.by_host.get(host) or self._of_unknown(host)

    def apply(self, step: int, decisions: Iterable[d.Decision]) -> None:
        self._step, self.changed_hosts = step, set()
        for decision in decisions:
            if isinstance(decision, d.AboutRun):
                self._apply_to_run(decision)
            elif isinstance(decision, d.AboutHost):
                self._apply_to_host(d.host_of(decision), decision)
            elif isinstance(decision, d.Grow):
                for host in decision.hosts:
                    self._set(host, given_back=False)
            elif isinstance(decision, d.Shrink):
                self._set(decision.host, given_back=True)
                self._forget_if_unknown(decision.host)
            elif isinstance(decision, d.Configure):
                self._config, settings = decision.config, _settings(decision.config)
                self._default = replace(self._default, step=step, **settings)
                for host in self.by_host:
                    self._set(host, **settings)

    def _apply_to_run(self, decision: d.AboutRun) -> None:
        job = decision.job
        match decision:
            case d.Place():
                hosts = self._hosts_of_job[job] = tuple(each.host for each in decision.members)
                for rank, host in enumerate(hosts):
                    runs = *self.of(host).runs, _assigned_run(decision, hosts, rank)
                    self._set(host, runs=tuple(sorted(runs, key=lambda run: run.job)))
            case d.Extend(min_runtime=min_runtime, time_limit=limit):
                for host in self._hosts_of_job.get(job, ()):
                    self._set_run(
                        host, job, is_extended=True, min_runtime=min_runtime, extended_limit=limit
                    )
            case d.Preempt() | d.Stop():
                for host in self._hosts_of_job.get(job, ()):
                    self._set_run(host, job, order=order_of(decision))
            case d.NoteIdle():
                self._set_run(decision.host, job, idle=decision.idle)
            case d.NoteQuiet():
                self._set_run(decision.host, job, quiet=decision.quiet)
                is_stalled = decision.quiet.stall is not Stall.NONE
                self._tell_gang(job, "stalled_on", decision.host, is_stalled)
            case d.NoteMilestones():
                self._set_run(decision.host, job, milestones=decision.milestones)
            case d.Leave():
                self._remove_run(decision.host, job)
                self._tell_gang(job, "left", decision.host, True)
            case d.EndRun():
                for host in self._hosts_of_job.pop(job, ()):
                    self._remove_run(host, job)
            case d.Demote() | d.Blame():
                pass
            case _:
                assert_never(decision)

    def _apply_to_host(self, host: str, decision: d.AboutHost) -> None:
        match decision:
            case d.AddHost():
                self._set(host, joined=decision.host, given_back=False)
            case d.LoseHost():
                self._set(host, joined=None)
            case d.RemoveHost():
                self._set(host, joined=None, care=HealthAssignment(), lost_runs=())
                self._forget_if_unknown(host)
            case d.LoseRun():
                self._set(host, lost_runs=with_lost_run(self.of(host).lost_runs, decision))
            case d.ConfirmGone():
                self._confirm_gone(host, LostRun(decision.job, decision.run))
            case d.NoteHealth():
                self._set_care(host, condition=decision.condition, site_checks=decision.site_checks)
            case d.Repair():
                self._set_care(host, repairs=decision.number, repairing=decision.command)
            case d.EndRepair():
                self._set_care(host, condition=decision.condition, repairing=None, site_checks=())
            case d.Condemn():
                self._set_care(host, repairing=None)
            case d.AvoidGpus():
                self._set_care(host, avoided=decision.gpus)
            case d.BeginCheck(_, number, check, command, pairing=pairing):
                self._set_care(host, checking=AssignedCheck(number, check, command, pairing))
            case d.EndCheck():
                self._set_care(host, checking=None)
            case d.Drain() | d.Undrain() | d.PlanMaintenance() | d.NoteLaunches():
                pass
            case d.NoteFailures():
                pass
            case _:
                assert_never(decision)

    def _tell_gang(self, job: int, field: str, host: str, is_listed: bool) -> None:
        """Adds a host to a list of hosts that each member of a gang is told, or takes it out."""
        for member in self._hosts_of_job.get(job, ()):
            for run in self.of(member).runs:
                if run.job == job and (host in (listed := getattr(run, field))) != is_listed:
                    self._set_run(member, job, **{field: tuple(sorted({*listed} ^ {host}))})

    def _confirm_gone(self, host: str, gone: LostRun) -> None:
        """The job's current run, wherever it is, need no longer wait for this host."""
        self._set(host, lost_runs=tuple(run for run in self.of(host).lost_runs if run != gone))
        for other in self._hosts_of_job.get(gone.job, ()):
            for run in self.of(other).runs:
                if run.job == gone.job:
                    lost_on = tuple(name for name in run.lost_on if name != host)
                    self._set_run(other, run.job, lost_on=lost_on)

    def _set(self, host: str, **changes: object) -> None:
        if self._only in (None, host):
            before = self.of(host)
            if replace(before, **changes) != before:
                self.by_host[host] = replace(before, step=self._step, **changes)
                self.changed_hosts.add(host)

    def _set_care(self, host: str, **changes: object) -> None:
        self._set(host, care=replace(self.of(host).care, **changes))

    def _set_run(self, host: str, job: int, **changes: object) -> None:
        runs = (replace(run, **changes) if run.job == job else run for run in self.of(host).runs)
        self._set(host, runs=tuple(runs))

    def _remove_run(self, host: str, job: int) -> None:
        self._set(host, runs=tuple(run for run in self.of(host).runs if run.job != job))

    def _of_unknown(self, host: str) -> Assignment:
        """A name that is reserved for an elastic tier may join only after a `Grow` asks for it."""
        return replace(self._default, given_back=self._config.is_tier_host(host))

    def _forget_if_unknown(self, host: str) -> None:
        """Elastic pools never reuse a name, so hosts that are gone must not pile up here."""
        self._default = replace(self._default, step=self._step)
        if replace(self.of(host), step=self._step) == self._of_unknown(host):
            self.by_host.pop(host, None)


def _settings(config: Config) -> dict[str, object]:
    """The fields of an assignment that come from the configuration."""
    return {
        "heartbeat_every": heartbeat_gap(config.policy),
        "health": config.health.without_webhook(),
        "usage": config.usage,
        "suspend": config.suspend,
    }


def _assigned_run(place: d.Place, hosts: tuple[str, ...], rank: int) -> AssignedRun:
    member = place.members[rank]
    return AssignedRun(
        job=place.job,
        run=place.run,
        gpus=member.gpus,
        hosts=hosts,
        min_runtime=place.min_runtime,
        grace=place.grace,
        lease_term=place.lease_term,
        gpu_part=member.gpu_part,
        millicpus=member.millicpus,
        memory_mib=member.memory_mib,
        devices=member.devices,
        rendezvous=place.rendezvous,
        lost_on=place.lost_on,
        fence_delay=place.fence_delay,
        dump_time=place.dump_time,
        always_suspends=place.always_suspends,
        image=place.image,
        roles=member.roles,
    )

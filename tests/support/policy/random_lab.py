"""A small cluster that feeds random events to the real core, all from one seed."""

import random

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.schemas import events as e
from tenure.schemas.avro.codec import STEPS
from tenure.schemas.config.cluster import Budget, Config, Policy
from tenure.schemas.config.health import Health, Usage
from tenure.schemas.hosts import Condition, HostSpec
from tenure.schemas.jobs import Ending, JobRequest
from tenure.schemas.needs import Needs
from tenure.schemas.quiet import Quiet, Stall
from tenure.schemas.steps import Intake, Step
from tenure.schemas.units import DAY, HOUR, MINUTE, SECOND
from tenure.services.policy.core import POLICY_VERSION, decide
from tenure.streams.events import topic_of
from tenure.streams.journal import journal_message

BUDGETS = ("a", "a/x", "a/y", "b", "c")
GAPS = (0, 1, SECOND, 20 * SECOND, MINUTE, 5 * MINUTE, 20 * MINUTE, HOUR)
MIN_RUNTIMES = (0, 0, SECOND, 10 * MINUTE, HOUR, HOUR, 8 * HOUR, None)
FAILING_SITE_CHECKS = ((), (), (1,), (1, 2))
IDLE_CHECKS = ((), ("burn",), ("burn",), ("memory", "burn"))
PAIR_CHECKS = ((), ("ring",), ("ring",))
# Host sizes, and the widths that jobs ask for. The last lab is large enough for the debug lane.
LAYOUTS = (
    ((8,), (0, 1, 1, 2, 4, 8, 12)),
    ((8, 8, 8, 8), (0, 1, 1, 2, 3, 4, 8, 16, 32)),
    ((8, 8, 4, 4, 4, 1, 0), (0, 1, 2, 4, 6, 8, 12, 16)),
    ((64,) * 8, (1, 2, 30, 31, 63, 64, 64, 128, 512)),
)


class RandomLab:
    """With `faults` off, hosts stay well and runs leave within their grace."""

    def __init__(self, seed, faults=True, layout=None):
        self.random = random.Random(seed)
        self.faults = faults
        # Idle checks draw from their own generator, so they change nothing in a lab that has none.
        self.check_random = random.Random(seed)
        self.has_idle_checks = seed % 3 == 2
        self.cluster = Cluster()
        self.sizes, self.widths = layout or LAYOUTS[seed % len(LAYOUTS)]
        self.now, self.wake_at = 1_800_000_000 * SECOND, None
        self.number, self.previous, self.offset = 0, "", 0
        self.pending = [self._configure()]
        self.pending += [e.HostJoined(self._spec(n)) for n in range(len(self.sizes))]

    def steps(self, count):
        while self.number < count:
            if step := self.step(self._random_events):
                yield step

    def settle(self):
        """Heal every host, submit nothing, and finish each run, until no job is left."""
        self.faults = False
        for number in range(len(self.sizes)):
            spec = self._spec(number)
            self.pending += [e.HostJoined(spec), e.GpusBusy(spec.name, ())]
        deadline = self.now + 30 * DAY
        while self.cluster.live:
            assert self.now < deadline, f"jobs {list(self.cluster.live)} never ended"
            if step := self.step(lambda: self._finish_all() + self._restore_all()):
                yield step

    def step(self, make_events):
        if not self.pending:
            self._advance()
            self.pending = (
                self._exits_after_notice()
                + self._end_idle_checks()
                + self._fail_victims()
                + make_events()
            )
        verdict = decide(self.cluster, self.now, self.pending)
        intakes = tuple(map(self._intake, self.pending[: len(verdict.answers)], verdict.answers))
        self.pending, self.wake_at = self.pending[len(intakes) :], verdict.wake_at
        if not intakes and not verdict.cycle:
            assert verdict.wake_at != self.now, "the core would spin: it wakes at once, for nothing"
            return None
        self.number += 1
        step = Step(
            self.number, self.previous, 0, self.now, POLICY_VERSION, "lab", intakes, verdict.cycle
        )
        self.previous = journal_message(STEPS.encode(step)).key.decode()
        return step

    def _intake(self, event, answer):
        self.offset += 1
        return Intake(topic_of(event).value, self.offset - 1, event, answer)

    def _advance(self):
        times = [self.now + self.random.choice(GAPS)]
        if not (self.faults and self.random.random() < 0.05):  # Otherwise, deadlines are missed.
            times += [job.gone_by(self.now) for job in self._running() if job.run.notice]
            times += [] if self.wake_at is None else [self.wake_at]
        self.now = max(self.now, min(times))

    def _running(self):
        return [job for job in self.cluster.live.values() if job.run]

    def _exits(self, job, ending, code):
        hosts = [host for host in job.run.hosts if host not in job.run.left]
        return [e.RunExited(job.id, job.runs, host, ending, code) for host in hosts]

    def _exits_after_notice(self):
        stopping = [job for job in self._running() if job.run.notice]
        if self.faults and self.random.random() < 0.1:
            return []
        gone = [
            j for j in stopping if j.gone_by(self.now) == self.now or self.random.random() < 0.3
        ]
        return [exit for job in gone for exit in self._exits(job, Ending.STOPPED, 143)]

    def _end_idle_checks(self):
        """With faults, the first host mostly fails them, any may, and some results are late."""
        events, chance = [], self.check_random.random
        for name, host in self.cluster.hosts.items():
            if (check := host.check) and not (self.faults and chance() < 0.3):
                is_bad = "h-1" in (name, check.pairing and check.pairing.peer)
                fails = self.faults and chance() < (0.5 if is_bad else 0.1)
                events.append(e.CheckEnded(name, check.number, not fails))
        return events

    def _fail_victims(self):
        victims = [job for job in self._running() if job.request.user.startswith("victim")]
        return [exit for job in victims for exit in self._exits(job, Ending.EXITED, 1)]

    def _finish_all(self):
        return [exit for job in self._running() for exit in self._exits(job, Ending.EXITED, 0)]

    def _restore_all(self):
        held = [e.ReleaseRequested(j.id, "operator") for j in self.cluster.live.values() if j.held]
        return held + [
            event
            for name in sorted(self.cluster.unhealthy_or_draining)
            for event in self._restore_host(name)
        ]

    def _restore_host(self, name):
        return [self._check_result(name, Condition.WELL), e.UndrainRequested(name, "operator")]

    def _check_result(self, name, condition, site_checks=()):
        host = self.cluster.hosts[name]
        if host.repair:
            return e.RepairEnded(name, host.repair.number, condition)
        return e.HostChecked(name, condition, host.repairs, "", site_checks)

    def _random_events(self):
        generators = [self._submit] * 8 + [self._finish] * 4 + [self._cancel, self._reconfigure]
        generators += [self._extend] * 2
        if self.faults:
            generators += [
                self._disrupt_host,
                self._rejoin_host,
                self._rejoin_host,
                self._end_one_member,
            ]
            generators += [
                self._report_check,
                self._report_check,
                self._plan_maintenance,
                self._report_gpu_misuse,
                self._report_signs_of_hangs,
            ]
            generators += [self._end_calls]
        chosen = self.random.choices(generators, k=self.random.choice((0, 1, 1, 2, 4)))
        chosen += [self._fail_everybody] if self.faults and self.has_idle_checks else []
        return [event for make in chosen for event in make()]

    def _submit(self):
        pick = self.random.choice
        request = JobRequest(
            user=pick(("u1", "u2", "u3")),
            gpus=pick(self.widths),
            budget=pick((*BUDGETS, None)),
            min_runtime=pick(MIN_RUNTIMES),
            grace=pick((None, None, 0, 10 * SECOND)),
            time_limit=pick((None, None, None, 30 * MINUTE)),
            requeue=self.random.random() < 0.9,
            lease=self.random.random() < 0.1,
            priority=pick((0, 0, 1)),
            saves_work=self.cluster.last_job % 2 == 0,
            key=pick((None, None, f"k{self.random.randrange(40)}")),
        )
        return [e.JobSubmitted(request, request.user)]

    def _finish(self):
        running = self._running()
        code = self.random.choice((0, 0, 1))
        return self._exits(self.random.choice(running), Ending.EXITED, code) if running else []

    def _fail_everybody(self):
        """Seldom, many people's jobs start on one host, where each will fail in the next step."""
        if self.check_random.random() > 0.02:
            return []
        needs = Needs(labels=(f"host={self.check_random.choice(list(self.cluster.hosts))}",))
        users = [f"victim-{number}" for number in range(8)]
        requests = (
            JobRequest(user, gpus=0, budget="c", min_runtime=0, needs=needs) for user in users
        )
        return [e.JobSubmitted(request, request.user) for request in requests]

    def _extend(self):
        """It prefers a run on a host with a reservation, whose promise it could break."""
        pick, running = self.random.choice, self._running()
        if not running:
            return []
        job = pick([j for j in running if self.cluster.reserved_on(j.run.hosts[0])] or running)
        more = pick((SECOND, MINUTE, 20 * MINUTE, 4 * HOUR))
        longer = {
            "min_runtime": pick((job.request.min_runtime, job.min_runtime + more)),
            "time_limit": job.request.time_limit and pick((None, job.request.time_limit + more)),
        }
        return [e.ChangeRequested(job.id, replace(job.request, **longer), job.request.user)]

    def _cancel(self):
        return [e.CancelRequested(self.random.randrange(self.cluster.last_job + 2), "u1")]

    def _reconfigure(self):
        return [self._configure()] if self.random.random() < 0.2 else []

    def _configure(self):
        pick = self.random.choice
        names = BUDGETS + pick(((), ("d",)))
        budgets = tuple(Budget(name, float(pick((0, 1, 1, 3, 10)))) for name in names)
        policy = Policy(window=pick((7 * DAY, 7 * DAY, DAY)), grace=pick((MINUTE, 5 * MINUTE)))
        repairs, relapses = pick(((), ("reset", "reboot"))), pick((0, 9, 9))
        health = Health(repairs=repairs, max_relapses=relapses, webhook="http://127.0.0.1/")
        if self.has_idle_checks:
            health = replace(
                health,
                idle_checks=self.check_random.choice(IDLE_CHECKS),
                pair_checks=self.check_random.choice(PAIR_CHECKS),
                idle_check_interval=self.check_random.choice((0, 2 * HOUR, DAY)),
                idle_check_timeout=DAY if not self.faults else 30 * MINUTE,
            )
        usage = Usage(stop_idle=self.random.random() < 0.2)
        return e.ConfigChanged(Config(budgets, policy, health, usage), "admin")

    def _spec(self, number, agent=""):
        return HostSpec(f"h-{number + 1}", self.sizes[number], 2, agent=agent, cpus_aside=2)

    def _disrupt_host(self):
        spec = self._spec(self.random.randrange(len(self.sizes)), agent="reinstalled")
        disruptions = (e.HostSilent(spec.name), e.DrainRequested(spec.name, "operator"))
        return [self.random.choice((*disruptions, e.HostJoined(spec)))][: self.random.randrange(2)]

    def _rejoin_host(self):
        spec = self._spec(self.random.randrange(len(self.sizes)))
        joining = [e.HostJoined(spec), e.GpusBusy(spec.name, ())]
        if (host := self.cluster.hosts.get(spec.name)) is None:
            return joining
        gone = [e.RunExited(r.job, r.run, spec.name, Ending.VANISHED) for r in host.lost_runs]
        return [*gone, *joining, *self._restore_host(spec.name)]

    def _any_host(self):
        return self.random.choice(list(self.cluster.hosts))

    def _report_check(self):
        """Half the time, the host is one of the job that was most often blamed for faults."""
        running = self._running()
        if running and self.random.random() < 0.5:
            name = max(running, key=lambda job: (len(job.blamed_for), job.id)).run.hosts[0]
        else:
            name = self._any_host()
        condition, site_checks = (
            self.random.choice(list(Condition)),
            self.random.choice(FAILING_SITE_CHECKS),
        )
        is_everywhere = site_checks and self.random.random() < 0.3
        names = list(self.cluster.hosts) if is_everywhere else [name]
        return [self._check_result(name, condition, site_checks) for name in names]

    def _plan_maintenance(self):
        start = self.now + self.random.choice((0, 10 * MINUTE, 2 * HOUR, 12 * HOUR))
        until = self.random.choice((None, start + MINUTE, start + HOUR))
        return [e.MaintenanceRequested(self._any_host(), "operator", start, until)]

    def _report_gpu_misuse(self):
        if self.random.random() < 0.3 or not (running := self._running()):
            return [e.GpusBusy(self._any_host(), self.random.choice(((), (0,), (1, 3))))]
        job, idle = self.random.choice(running), self.random.random() < 0.8
        return [e.RunIdle(job.id, job.runs, host, idle) for host in job.run.hosts]

    def _report_signs_of_hangs(self):
        """Sometimes all of a run's hosts go on to confirm a stall."""
        if not (running := self._running()):
            return []
        pick, job = self.random.choice, self.random.choice(running)
        signs = pick((0, HOUR)), pick((None, MINUTE)), pick(((), (0,))), pick((False, True))
        stalls = pick(([Stall.NONE], [Stall.SUSPECTED], [Stall.CONFIRMED], list(Stall)))
        hosts = pick((job.run.hosts, job.run.hosts[:1]))
        return [
            e.RunQuiet(job.id, job.runs, host, Quiet(stall, *signs))
            for stall in stalls
            for host in hosts
        ]

    def _end_calls(self):
        calls = self.cluster.calls.values()
        resumed = [e.ReleaseRequested(call.job, "operator") for call in calls if call.job]
        return [e.CallEnded(call.number) for call in calls] + resumed

    def _end_one_member(self):
        """One member ends in any way, and its report may come twice."""
        if not (running := self._running()):
            return []
        code = self.random.choice((None, 0, 1))
        exits = self._exits(self.random.choice(running), self.random.choice(list(Ending)), code)
        return [self.random.choice(exits)] * self.random.choice((1, 2))


def random_steps(seed, count):
    return RandomLab(seed).steps(count)

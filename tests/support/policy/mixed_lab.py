"""A random lab that mixes every feature, with hosts that come back changed and leaps of weeks."""

from msgspec.structs import replace

from tenure.schemas import events as e
from tenure.schemas.config.changes import BudgetChange, Verb
from tenure.schemas.config.cluster import Caps
from tenure.schemas.config.pools import PoolConfig
from tenure.schemas.hosts import Condition
from tenure.schemas.jobs import After, Array, Awaited, Ending, Span
from tenure.schemas.units import DAY, HOUR, MINUTE
from tests.support.policy.varied_lab import HOSTS, VariedLab

CHANGES_OF_A_HOST = (
    *({"gpus": 3, "links": ()}, {"gpus": 8, "links": ()}, {"cpus": 12}, {"memory_mib": 9000}),
    *({"cpus_aside": 1}, {"devices": ()}, {"gpu_memory_mib": 20_000}, {"labels": ("rack=3",)}),
    *({"pool": "other"}, {"pool": "default"}, {"only_account": "u1"}),
)
ODD_WEIGHTS = (5e-324, 1e-9, 1e308)
LEAP = 8 * DAY  # The fold forgets ended jobs after a week.


class MixedLab(VariedLab):
    def _advance(self):
        super()._advance()
        if self.faults and self.random.random() < 0.02:
            self.now += self.random.randint(1, 3) * LEAP

    def _configure(self):
        pick, event = self.random.choice, super()._configure()
        policy = replace(
            event.config.policy,
            window=pick((7 * DAY, DAY, HOUR)),
            grace=pick((0, MINUTE, 5 * MINUTE)),
            debug_lane=pick((True, True, False)),
        )
        health = replace(event.config.health, max_drains=pick((None, 0, 9)))
        pools = tuple(
            replace(
                pool,
                max_min_runtime=pick((None, None, 20 * MINUTE, 2 * DAY)),
                grace=pick((None, None, 0, 20 * MINUTE)),
            )
            for pool in (*event.config.pools, PoolConfig("default"))
        )
        config = replace(event.config, policy=policy, health=health, pools=pools)
        return replace(event, config=config)

    def _submit(self):
        pick, (event,) = self.random.choice, super()._submit()
        # The other labs have few jobs with no GPU.
        if self.random.random() < 0.2 and not event.request.roles:
            event = replace(event, request=replace(event.request, gpus=0, needs=self._needs(0)))
        if self.random.random() < 0.15:
            longer = pick(({"min_runtime": DAY}, {"time_limit": DAY}, {"grace": 10 * MINUTE}))
            event = replace(event, request=replace(event.request, **longer))
        if not self.faults or self.random.random() < 0.7:
            return [event]
        awaited = (After(self._any_job(), pick(list(Awaited)), pick((False, True))) for _ in "ab")
        request = replace(
            event.request,
            array=pick((None, Array((Span(0, 2),)), Array((Span(1, 9, 2),), 1))),
            after=tuple(awaited)[: pick((0, 1, 1, 2))],
            hold=self.random.random() < 0.3,
        )
        request = replace(request, max_failures=pick((0, 2)) if request.array else 0)
        return [replace(event, request=request, by=pick(("", "admin")))]

    def _needs(self, gpus):
        """Some jobs ask for more than comes with all of a host's GPUs."""
        needs = super()._needs(gpus)
        if not gpus or self.random.random() < (0.9 if gpus < 4 else 0.5):
            return needs
        return replace(needs, **self.random.choice(({"millicpus": 20_000}, {"memory_mib": 18_000})))

    def _random_events(self):
        events = super()._random_events()
        if self.faults and self.random.random() < 0.4:
            generators = [
                self._change_host,
                self._retire_host,
                self._fail_launches,
                self._change_job,
            ]
            generators += [self._cancel_waiting, self._release, self._change_budget, self._warn]
            events += self.random.choice(generators)()
        return events

    def _restore_all(self):
        """A job that only a changed host suited can never run once the host changes back."""
        waiting = (job for job in self.cluster.live.values() if not job.run)
        stale = [job for job in waiting if self.now - job.submitted > 10 * DAY]
        return [*(e.CancelRequested(job.id, "admin") for job in stale), *super()._restore_all()]

    def _any_job(self):
        return self.random.choice(list(self.cluster.live) or [self.cluster.last_job])

    def _change_host(self):
        """It prefers a gang's host, since the gang's other members then run on for their grace."""
        gangs = [job.run.hosts for job in self._running() if len(job.run.hosts) > 1]
        name = self.random.choice(self.random.choice(gangs)) if gangs else self._any_host()
        spec = replace(self.cluster.hosts[name].spec, **self.random.choice(CHANGES_OF_A_HOST))
        condition = self.random.choice((Condition.WELL,) * 4 + (Condition.DEGRADED,))
        return [e.HostJoined(spec, condition)]

    def _retire_host(self):
        name = f"h-{self.random.randint(2, len(HOSTS))}"
        return [e.HostSilent(name), e.RemovalRequested(name, "operator")]

    def _fail_launches(self):
        name, code = self._any_host(), self.random.choice((None, None, 126))
        jobs = self.cluster.running_on(name)
        return [e.RunExited(job.id, job.runs, name, Ending.LAUNCH_FAILED, code) for job in jobs]

    def _warn(self):
        jobs = self._running()
        return self._exits(self.random.choice(jobs), Ending.WARNED, 0) if jobs else []

    def _change_job(self):
        if not (job := self.cluster.live.get(self._any_job())):
            return []
        other = self._submit()[0].request
        terms = self.random.sample(("gpus", "budget", "min_runtime", "needs", "pools", "grace"), 2)
        request = replace(job.request, **{term: getattr(other, term) for term in terms})
        return [e.ChangeRequested(job.id, request, "u1")]

    def _cancel_waiting(self):
        gated = [job.id for job in self.cluster.live.values() if job.gated]
        return [e.CancelRequested(self.random.choice(gated), "u1")] if gated else []

    def _release(self):
        held = [job.id for job in self.cluster.live.values() if job.held]
        return [e.ReleaseRequested(id, "operator") for id in held[:3]]

    def _change_budget(self):
        pick = self.random.choice
        budget = pick(list(self.cluster.queue_orders)[1:])
        caps = Caps(pick((None, 0, 4)), pick((None, 5)), pick((None, 8)), pick((HOUR, 30 * DAY)))
        changes = (
            BudgetChange(Verb.SET, budget, pick(ODD_WEIGHTS)),
            BudgetChange(Verb.SET, budget, caps=caps),
            BudgetChange(Verb.MOVE, budget, to=f"m{self.number}"),
            BudgetChange(Verb.REOPEN, budget),
        )
        return [e.BudgetChanged(pick(changes), "admin")]

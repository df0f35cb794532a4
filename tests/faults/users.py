"""Researchers and operators. They ask through the API, and ask again until they are answered."""

import asyncio

from msgspec.structs import replace

from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.config.changes import BudgetChange, Verb
from tenure.schemas.config.cluster import Budget, Caps, Config, Policy
from tenure.schemas.config.health import Health, Usage
from tenure.schemas.errors import Unavailable
from tenure.schemas.jobs import After, Array, Awaited, Command, JobRequest, Span
from tenure.schemas.needs import Needs
from tenure.schemas.units import HOUR, SECOND, WHOLE
from tenure.streams.events import encode_event, topic_of
from tests.faults.machine import GPUS
from tests.faults.monitor import REPAIRS
from tests.faults.world import Node

LOST_AFTER = 10 * SECOND
BUDGETS = ("a", "b")


def config_from(rng):
    return Config(
        tuple(Budget(name, rng.choice((1.0, 3.0))) for name in BUDGETS),
        Policy(HOUR, 20 * SECOND, 5 * SECOND, 2 * SECOND, LOST_AFTER),
        Health(
            interval=SECOND,
            check_timeout=SECOND,
            repairs=REPAIRS[: rng.randint(1, 2)],
            repair_timeout=5 * SECOND,
            max_drains=rng.choice((1, None, 4, 4)),
            max_relapses=rng.choice((0, 2, 2)),
            webhook="https://hooks.example",  # A stand-in takes the calls; the loop has no sockets.
        ),
        Usage(stop_idle=rng.random() < 0.3),
    )


class Users:
    def __init__(self, world, api, oracle):
        self.node = Node(world, "users", lambda node: asyncio.Event().wait())
        self.acknowledged = {}  # jobs by key
        self.unanswered = 0
        self._world, self._rng, self._api, self._oracle = world, world.rng, api, oracle
        self._hosts = [machine.name for machine in oracle.machines]
        self._submissions = []

    def ask(self, event):
        self.unanswered += 1
        self.node.spawn(self._ask_until_answered(event))

    def act(self):
        acts = {self.submit: 12, self.resubmit: 1, self.cancel: 2, self.drain: 1, self.undrain: 1}
        acts |= {self.move_budget: 1, self.cap_budget: 1, self.extend: 2}
        acts |= {self.plan_maintenance: 0.5, self.reconfigure: 0.3, self.resume: 1}
        self._rng.choices(list(acts), list(acts.values()))[0]()

    def submit(self):
        world, rng = self._world, self._rng
        argv = "work", f"{world.log_uniform(3, 30):.1f}", rng.choice("0001")
        gpus = rng.choice((0, 1, 1, 2, 2, GPUS, GPUS, 2 * GPUS))
        earlier = [After(id, rng.choice(list(Awaited))) for id in self.acknowledged.values()]
        request = JobRequest(
            user=rng.choice(("ann", "bob")),
            command=Command(argv, "/", warn_before=rng.choice((None, 4 * SECOND))),
            gpus=gpus,
            budget=rng.choice(list(self._oracle.cluster.leaves)),
            min_runtime=rng.choice((0, 2, 5, 15)) * SECOND,
            time_limit=20 * SECOND if world.chance(0.15) else None,
            requeue=world.chance(0.9),
            key=f"key-{len(self._submissions)}",
            lease=world.chance(0.4),
            needs=Needs(gpu_part=rng.choice((400, 600)) if gpus == 1 else WHOLE),
            pools=rng.choice(((), (), (), ("default",))),
            array=Array((Span(0, 2),), rng.choice((0, 1))) if world.chance(0.15) else None,
            after=(rng.choice(earlier),) if earlier and world.chance(0.25) else (),
            retries=rng.choice((0, 0, 1)),
        )
        self._submissions.append(event := e.JobSubmitted(request))
        self.ask(event)

    def resubmit(self):
        if self._submissions:
            self._world.note("key sent again")
            self.ask(self._rng.choice(self._submissions))

    def cancel(self):
        if self.acknowledged:
            self.ask(e.CancelRequested(self._rng.randint(1, self._oracle.cluster.last_job), "ann"))

    def extend(self):
        if running := [job for job in self._oracle.cluster.live.values() if not job.yields]:
            job = self._rng.choice(running)
            longer = replace(job.request, min_runtime=job.min_runtime + 3 * SECOND)
            self.ask(e.ChangeRequested(job.id, longer, job.request.user))

    def drain(self):
        self.ask(e.DrainRequested(self._rng.choice(self._hosts), "olga"))

    def undrain(self):
        self.ask(e.UndrainRequested(self._rng.choice(self._hosts), "olga"))

    def plan_maintenance(self):
        start = self.node.wall() + self._rng.randint(0, 20 * SECOND)
        end = self._rng.choice((None, start + 5 * SECOND))
        self.ask(e.MaintenanceRequested(self._rng.choice(self._hosts), "olga", start, end))

    def move_budget(self):
        budget = self._rng.choice(list(self._oracle.cluster.leaves))
        self.ask(e.BudgetChanged(BudgetChange(Verb.MOVE, budget, to=f"{budget}2"), "olga"))

    def cap_budget(self):
        budget = self._rng.choice(list(self._oracle.cluster.leaves))
        caps = Caps(max_gpus=2 * GPUS, max_queued=self._rng.choice((None, 3)))
        self.ask(e.BudgetChanged(BudgetChange(Verb.SET, budget, caps=caps), "olga"))

    def reconfigure(self):
        self.ask(e.ConfigChanged(config_from(self._rng), "olga"))

    def resume(self):
        for job in self._oracle.cluster.live.values():
            if job.held:
                self.ask(e.ReleaseRequested(job.id, "olga"))

    def tidy_up(self):
        """Do what only a person can. Everything else must recover by itself."""
        self.resume()
        for job in self._oracle.cluster.live.values():
            if not any(pool.exists for pool in self._oracle.cluster.choices_of(job)):
                self.ask(e.CancelRequested(job.id, "olga"))  # All its pool's hosts have moved.
        for name, host in self._oracle.cluster.hosts.items():
            if host.broken or host.is_held_by_operator or host.maintenance:
                self.ask(e.UndrainRequested(name, "olga"))

    async def _ask_until_answered(self, event):
        def handler(backend):
            return backend.writer.send_all(topic_of(event), [encode_event(event)], "")

        while True:
            try:
                (answer,) = await self._api.request(self.node, handler)
                break
            except Unavailable:
                await asyncio.sleep(self._world.log_uniform(0.5, 3))
        self.unanswered -= 1
        if isinstance(event, e.JobSubmitted):
            self._acknowledge(event.request.key, answer[0])

    def _acknowledge(self, key, answer):
        if isinstance(answer, d.Admit) or answer.refusal is d.Refusal.REPEATED:
            self.acknowledged[key] = answer.job
            self._world.require(
                answer.job in self._oracle.jobs_by_key.get(key, ()),
                f"{key} is acknowledged as job {answer.job}, and the journal disagrees",
            )

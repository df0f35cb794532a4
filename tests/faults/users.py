"""Researchers and operators. They ask through the API, and ask again until they are answered."""

import asyncio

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


def config_from(dice):
    return Config(
        tuple(Budget(name, dice.choice((1.0, 3.0))) for name in BUDGETS),
        Policy(HOUR, 20 * SECOND, 5 * SECOND, 2 * SECOND, LOST_AFTER),
        Health(
            interval=SECOND,
            check_timeout=SECOND,
            repairs=REPAIRS[: dice.randint(1, 2)],
            repair_timeout=5 * SECOND,
            max_drains=dice.choice((1, None, 4, 4)),
            max_relapses=dice.choice((0, 2, 2)),
            webhook="https://hooks.example",  # A stand-in takes the calls; the loop has no sockets.
        ),
        Usage(stop_idle=dice.random() < 0.3),
    )


class Users:
    def __init__(self, world, api, truth):
        self.node = Node(world, "people", lambda node: asyncio.Event().wait())
        self.acknowledged = {}  # jobs by key
        self.unanswered = 0
        self._world, self._dice, self._api, self._truth = world, world.dice, api, truth
        self._hosts = [machine.name for machine in truth.machines]
        self._submissions = []

    def ask(self, event):
        self.unanswered += 1
        self.node.spawn(self._insist(event))

    def act(self):
        acts = {self.submit: 12, self.resubmit: 1, self.cancel: 2, self.drain: 1, self.undrain: 1}
        acts |= {self.move_budget: 1, self.cap_budget: 1}
        acts |= {self.plan_maintenance: 0.5, self.reconfigure: 0.3, self.resume: 1}
        self._dice.choices(list(acts), list(acts.values()))[0]()

    def submit(self):
        world, dice = self._world, self._dice
        argv = "work", f"{world.span(3, 30):.1f}", dice.choice("0001")
        gpus = dice.choice((0, 1, 1, 2, 2, GPUS, GPUS, 2 * GPUS))
        earlier = [After(id, dice.choice(list(Awaited))) for id in self.acknowledged.values()]
        request = JobRequest(
            user=dice.choice(("ann", "bob")),
            command=Command(argv, "/", warn_before=dice.choice((None, 4 * SECOND))),
            gpus=gpus,
            budget=dice.choice(list(self._truth.cluster.leaves)),
            min_runtime=dice.choice((0, 2, 5, 15)) * SECOND,
            time_limit=20 * SECOND if world.chance(0.15) else None,
            requeue=world.chance(0.9),
            key=f"key-{len(self._submissions)}",
            lease=world.chance(0.4),
            needs=Needs(gpu_part=dice.choice((400, 600)) if gpus == 1 else WHOLE),
            pools=dice.choice(((), (), (), ("default",))),
            array=Array((Span(0, 2),), dice.choice((0, 1))) if world.chance(0.15) else None,
            after=(dice.choice(earlier),) if earlier and world.chance(0.25) else (),
            retries=dice.choice((0, 0, 1)),
        )
        self._submissions.append(event := e.JobSubmitted(request))
        self.ask(event)

    def resubmit(self):
        if self._submissions:
            self._world.note("key sent again")
            self.ask(self._dice.choice(self._submissions))

    def cancel(self):
        if self.acknowledged:
            self.ask(e.CancelRequested(self._dice.randint(1, self._truth.cluster.last_job), "ann"))

    def drain(self):
        self.ask(e.DrainRequested(self._dice.choice(self._hosts), "olga"))

    def undrain(self):
        self.ask(e.UndrainRequested(self._dice.choice(self._hosts), "olga"))

    def plan_maintenance(self):
        start = self.node.wall() + self._dice.randint(0, 20 * SECOND)
        end = self._dice.choice((None, start + 5 * SECOND))
        self.ask(e.MaintenanceRequested(self._dice.choice(self._hosts), "olga", start, end))

    def move_budget(self):
        budget = self._dice.choice(list(self._truth.cluster.leaves))
        self.ask(e.BudgetChanged(BudgetChange(Verb.MOVE, budget, to=f"{budget}2"), "olga"))

    def cap_budget(self):
        budget = self._dice.choice(list(self._truth.cluster.leaves))
        caps = Caps(max_gpus=2 * GPUS, max_queued=self._dice.choice((None, 3)))
        self.ask(e.BudgetChanged(BudgetChange(Verb.SET, budget, caps=caps), "olga"))

    def reconfigure(self):
        self.ask(e.ConfigChanged(config_from(self._dice), "olga"))

    def resume(self):
        for job in self._truth.cluster.live.values():
            if job.held:
                self.ask(e.ReleaseRequested(job.id, "olga"))

    def tidy_up(self):
        """Do what only a person can. All else must come right by itself."""
        self.resume()
        for job in self._truth.cluster.live.values():
            if not any(pool.exists for pool in self._truth.cluster.choices_of(job)):
                self.ask(e.CancelRequested(job.id, "olga"))  # All its pool's hosts have moved.
        for name, host in self._truth.cluster.hosts.items():
            if host.broken or host.is_held_by_operator or host.maintenance:
                self.ask(e.UndrainRequested(name, "olga"))

    async def _insist(self, event):
        def handler(backend):
            return backend.writer.send_all(topic_of(event), [encode_event(event)], "")

        while True:
            try:
                (answer,) = await self._api.request(self.node, handler)
                break
            except Unavailable:
                await asyncio.sleep(self._world.span(0.5, 3))
        self.unanswered -= 1
        if isinstance(event, e.JobSubmitted):
            self._acknowledge(event.request.key, answer[0])

    def _acknowledge(self, key, answer):
        if isinstance(answer, d.Admit) or answer.refusal is d.Refusal.REPEATED:
            self.acknowledged[key] = answer.job
            self._world.demand(
                answer.job in self._truth.jobs_by_key.get(key, ()),
                f"{key} is acknowledged as job {answer.job}, and the journal disagrees",
            )

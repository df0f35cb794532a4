"""A random lab that also has parts of GPUs, CPUs, memory, racks, pools, tiers, roles and waits."""

from msgspec.structs import replace

from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.config.changes import BudgetChange, Person, Verb
from tenure.schemas.config.cluster import Caps, JobSettings, QueueOrder
from tenure.schemas.config.pools import PoolConfig, Tier, Weight
from tenure.schemas.config.suspend import SuspendSettings
from tenure.schemas.endpoints import NamedPort
from tenure.schemas.hosts import NVLINK, Device, HostSpec
from tenure.schemas.jobs import (
    After,
    Array,
    Awaited,
    Command,
    Ending,
    Milestones,
    Span,
    Suspend,
    SuspendedImage,
)
from tenure.schemas.needs import DeviceNeed, Needs, Packing
from tenure.schemas.roles import JobRole
from tenure.schemas.units import DAY, HOUR, MINUTE, WHOLE
from tenure.schemas.usage import PastUse
from tests.support.policy.random_lab import RandomLab

PAIRS = tuple(tuple(NVLINK if a ^ b == 2 else 1 for b in range(4)) for a in range(4))
FPGAS = (Device("fpga", "0", ("chip=x",)), Device("fpga", "1", ("chip=y",)))
PLAIN = HostSpec("", 4, 20, "A100", memory_mib=20_000, gpu_memory_mib=40_000, cpus_aside=4)
SUSPENDING = replace(PLAIN, suspend_kind="one", suspends_gpus=True)
HOSTS = (
    replace(SUSPENDING, labels=("rack=1",), links=PAIRS),
    replace(SUSPENDING, labels=("rack=1",), devices=FPGAS),
    replace(PLAIN, suspend_kind="two", labels=("rack=2",), gpu_model="H100", gpu_memory_mib=80_000),
    replace(PLAIN, labels=("rack=2",), links=PAIRS),
    replace(PLAIN, pool="other"),
    replace(PLAIN, pool="other", gpus=0),
)
WEBHOOK = "http://127.0.0.1/jobs"


def any_lab(seed, faults=True):
    return VariedLab(seed, faults) if seed % 2 else RandomLab(seed // 2, faults)


class VariedLab(RandomLab):
    def __init__(self, seed, faults=True):
        super().__init__(seed, faults, layout=((4,) * len(HOSTS), (0, 1, 1, 1, 1, 2, 2, 4, 8)))

    def _spec(self, number, agent=""):
        moved = {"pool": "other"} if agent and number == 3 else {}
        return replace(HOSTS[number], name=f"h-{number + 1}", agent=agent, **moved)

    def _exits(self, job, ending, code):
        run, chance = job.run, self.random.random
        kind = self.cluster.hosts[run.hosts[0]].spec.suspend_kind
        is_dumped = run.dump_time and ending is Ending.STOPPED and chance() < 0.8
        found = {
            "image": SuspendedImage(run.number, "digest", kind) if is_dumped else None,
            "was_restored": bool(run.image) and chance() < 0.8,
            "used_timer": chance() < 0.1,
            "wrote_nothing": chance() < 0.5,
        }
        return [replace(each, **found) for each in super()._exits(job, ending, code)]

    def _configure(self):
        pick, config = self.random.choice, super()._configure().config
        caps = (None, None, Caps(max_gpus=8, max_queued=30), Caps(max_gpu_hours=70, period=DAY))
        budgets = (
            replace(each, order=pick((None, *QueueOrder)), caps=pick(caps))
            for each in config.budgets
        )
        tiers = (
            Tier("owned", PLAIN, max_hosts=1, min_hosts=pick((0, 1))),
            Tier("spot", PLAIN, max_hosts=3, price=2.0),
        )
        other = PoolConfig(
            "other",
            weights=(Weight("b", 5.0),),
            gpu_packing=pick(list(Packing)),
            tiers=tiers,
            spending_cap=pick((None, 100.0)) if self.faults else None,
            spending_period=DAY,
            gpu_hour_price=1 + self.number % 3,
        )
        jobs = JobSettings(webhooks=(WEBHOOK,))
        config = replace(config, budgets=tuple(budgets), pools=(other,), jobs=jobs)
        config = replace(config, suspend=SuspendSettings(keep_images=pick((MINUTE, DAY))))
        return e.ConfigChanged(config, "admin")

    def _submit(self):
        pick, (event,) = self.random.choice, super()._submit()
        earlier = self.cluster.last_job - self.random.randrange(6)
        request = replace(
            event.request,
            command=Command(
                ("true",),
                "/",
                stall_timeout=HOUR,
                webhook=pick((None, None, WEBHOOK)),
                endpoints=pick(((), (NamedPort("web"),))),
            ),
            budget=pick(list(self.cluster.leaves)),
            suspend=pick((Suspend.AUTO, *Suspend)),
            needs=self._needs(event.request.gpus),
            pools=pick(((), (), ("default",), ("other",), ("other", "default"))),
            array=pick((None,) * 9 + (Array((Span(0, 3),), pick((0, 2))),)),
            after=pick(((),) * 6 + ((After(earlier, pick(list(Awaited)), pick((False, True))),),)),
            retries=pick((0, 0, 1)),
            begin=pick((None,) * 9 + (self.now + HOUR,)),
        )
        request = replace(request, max_failures=pick((0, 1)) if request.array else 0)
        if self.random.random() < 0.15:
            request = self._with_roles(request)
        return [replace(event, request=request)]

    def _with_roles(self, request):
        sizes = self.random.choices((0, 0, 1, 2, 4, 8), k=self.random.choice((2, 2, 3)))
        whole = (replace(self._needs(gpus), gpu_part=WHOLE, gpu_memory_mib=0) for gpus in sizes)
        roles = tuple(
            JobRole(f"r{number}", gpus, needs, leader=not number)
            for number, (gpus, needs) in enumerate(zip(sizes, whole, strict=True))
        )
        return replace(request, gpus=sum(sizes), needs=Needs(), roles=roles)

    def _needs(self, gpus):
        def mostly(usual, *others):
            return self.random.choice(others) if self.random.random() < 0.25 else usual

        shares = ({"gpu_part": 250}, {"gpu_part": 600}, {"gpu_memory_mib": 40_000}, {}, {}, {})
        return Needs(
            **self.random.choice(shares) if 0 < gpus < 4 else {},
            millicpus=mostly(0, 500, 3000, 9000),
            memory_mib=mostly(0, 100, 3000, 11_000),
            hosts=mostly(0, 0, 2) if gpus != 1 else 0,
            labels=mostly((), (), ("rack=1",), ("host!=h-1",)),
            devices=mostly((), (), (DeviceNeed("fpga"),), (DeviceNeed("fpga", 1, ("chip=y",)),)),
            within=mostly("", "rack") if gpus > 4 else "",
            host_packing=mostly(None, Packing.SPREAD),
            exclusive=mostly(False, False, False, True),
        )

    def _random_events(self):
        events = super()._random_events() + self._answer_orders()
        if self.faults and self.random.random() < 0.35:
            events += self.random.choice((self._control, self._delegate, self._seed_or_reclaim))()
        if self.faults and self.random.random() < 0.15:
            events += self.random.choice((self._change_wait, self._reach_milestones))()
        return events

    def _change_wait(self):
        pick, live = self.random.choice, list(self.cluster.live.values())
        if not live:
            return []
        job = pick(pick(([job for job in live if job.request.array] or live, live)))
        after = pick(((), (After(pick(live).id, pick(list(Awaited))),)))
        limit = pick((0, 1, 3)) if job.request.array else 0
        begin = pick((None, None, self.now + HOUR))
        return [e.WaitChangeRequested(job.gate or job.id, "u1", after, begin, limit)]

    def _reach_milestones(self):
        if not (running := self._running()):
            return []
        job = self.random.choice([job for job in running if job.request.roles] or running)
        reached = Milestones(("web",), leader_succeeded=self.random.random() < 0.5)
        return [e.MilestonesReached(job.id, job.runs, host, reached) for host in job.run.hosts]

    def _restore_all(self):
        uncapped = tuple(
            replace(each, caps=None) for each in self.cluster.config_state.lasting.budgets
        )
        config = replace(self.cluster.config_state.lasting, budgets=uncapped)
        lost = [e.HostJoined(host.spec) for host in self.cluster.hosts.values() if host.lost]
        # No host is grown for unallocated work, so its gangs may never fit.
        gangs = [j for j in self.cluster.live.values() if not j.min_runtime and j.width > 1]
        lost += [e.CancelRequested(job.id, "u1") for job in gangs if "other" in job.pools]
        return [
            *super()._restore_all(),
            *lost,
            *self._answer_orders(),
            e.ConfigChanged(config, "admin"),
        ]

    def _answer_orders(self):
        events, fleet = [], self.cluster.fleet
        for order in fleet.orders.values():
            draw = self.random.random() if self.faults else 1
            events.append(e.OrderCarriedOut(order.number, "no stock" if draw < 0.15 else ""))
            if isinstance(order, d.Grow) and draw > 0.3:
                events += [e.HostJoined(replace(PLAIN, name=n, pool="other")) for n in order.hosts]
        return events

    def _control(self):
        pick = self.random.choice
        if not (live := list(self.cluster.live.values())):
            return []
        job = pick([job for job in live if job.reservation] or live) if pick((0, 1)) else pick(live)
        gpus = pick((job.request.gpus // 2 or job.request.gpus, job.request.gpus, 4))
        changed = replace(job.request, gpus=gpus, min_runtime=pick((job.min_runtime, HOUR)))
        events = (
            e.HoldRequested(job.id, "u1"),
            e.ReleaseRequested(job.id, "u1"),
            e.RequeueRequested(job.id, job.runs, "u1"),
            e.ChangeRequested(job.id, changed, "u1"),
            e.ChangeRequested(job.id, replace(changed, name="renamed"), "u1"),
        )
        return [pick(events)]

    def _delegate(self):
        pick, budgets = self.random.choice, list(self.cluster.queue_orders)
        budget, new = pick(budgets[1:]), f"{pick(budgets)}/n{self.number}".lstrip("/")
        change = pick(
            (
                BudgetChange(Verb.CREATE, new, 2.0, members=("u1",)),
                BudgetChange(Verb.SET, budget, 7.0, pick((None, "other"))),
                BudgetChange(Verb.MOVE, budget, to=new),
                BudgetChange(Verb.CLOSE, budget),
                BudgetChange(Verb.ADD_PEOPLE, budget, members=("u2",)),
            )
        )
        times = pick((None, None, self.now + HOUR)), pick((None, self.now + 3 * HOUR))
        people = e.PeopleChanged((Person("u3", budgets=(budget,)),), "admin", ("u1",))
        other = pick((people, e.ChangeCalledOff(self.cluster.config_state.last_plan, "u1")))
        return [other, e.BudgetChanged(change, "u1", "", *times)][pick((0, 1, 1)) :]

    def _seed_or_reclaim(self):
        seeded = e.UsageSeeded("other", (PastUse("c", f"old-{self.number}", (3600, 0, 60)),), "u1")
        token = e.TokenChanged(1, "u1", "admin", self.now, False, "u1")
        other = self.random.choice((seeded, e.ReclaimNoticed(self._any_host(), 2 * MINUTE)))
        return [other, token, token, replace(token, is_revoked=True)]

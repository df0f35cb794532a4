import ast
import inspect

import pytest
from msgspec.structs import replace

from tenure.schemas import decisions as d
from tenure.schemas.causes import Text
from tenure.schemas.config.cluster import Config
from tenure.schemas.config.health import Health
from tenure.schemas.config.pools import PoolConfig
from tenure.schemas.events import HostSilent
from tenure.schemas.hosts import Cause, HostSpec
from tenure.schemas.jobs import After, Ending, JobRequest, JobState, Member, Outcome
from tenure.schemas.limits import MAX_DECISIONS_PER_STEP
from tenure.schemas.steps import Intake, Step
from tenure.schemas.units import HOUR, MINUTE
from tenure.services.audit import invariants
from tenure.services.audit.invariants import BrokenRule, Invariants

REFUSE = d.Refuse(d.Refusal.UNKNOWN, "")
GANG, SMALL, NO_GPU, ON_CPU, PAIR = 1, 2, 3, 4, 5


def step(number, time, *cycle, intakes=(), log="log"):
    return Step(number, "", 1, time, 1, log, intakes, cycle)


def intake(offset, answer=(REFUSE,), topic="tenure.hosts"):
    return Intake(topic, offset, HostSilent("x"), answer)


def admit(job, gpus):
    return d.Admit(job, JobRequest("researcher", gpus=gpus), "default", HOUR, 0, Text(""))


def place(job, *members, run=1, min_runtime=HOUR):
    return d.Place(job, run, members, min_runtime, 0, Text(""))


def on(host, *gpus):
    return Member(host, gpus)


def preempt(job=GANG, run=1, hosts=("a", "b")):
    return d.Preempt(job, run, hosts, None, Text(""))


def extend(min_runtime, job=GANG):
    return d.Extend(job, 1, min_runtime, None, Text(""))


def leave(host):
    return d.Leave(GANG, 1, host, Ending.EXITED, 0, Text(""))


def release(outcome=Outcome.FINISHED):
    return d.EndRun(GANG, 1, outcome, 0, Text(""))


def finish(job):
    return d.Finish(job, JobState.CANCELLED, None, Text(""))


def reserve(start_by):
    return d.Reserve(SMALL, (on("a", 0),), start_by, Text(""))


@pytest.fixture
def rules():
    """Three hosts of two GPUs. From time 0, a gang holds a and b, and a job holds a CPU of c."""
    rules = Invariants()
    hosts = [d.AddHost(HostSpec(name, gpus=2, cpus=2, cpus_aside=2), Text("")) for name in "abc"]
    jobs = [admit(GANG, 4), admit(SMALL, 1), admit(NO_GPU, 0), admit(ON_CPU, 0), admit(PAIR, 2)]
    runs = [place(GANG, on("a", 0, 1), on("b", 0, 1)), place(ON_CPU, Member("c", cpus=(0,)))]
    rules.check(step(1, 0, *hosts, *jobs, *runs, intakes=(intake(7),)))
    return rules


REQUEUE = d.Requeue(GANG, 0, Text(""))
LARGE = d.AddHost(HostSpec("d", 2, 8, memory_mib=100, cpus_aside=2), Text(""))
WITH_CHECK = d.Configure(Config(health=Health(idle_checks=("burn",))), Text(""))
CLOSE, REOPEN = (kind("d", Text(""), Cause.CHECK) for kind in (d.Drain, d.Undrain))
CHECK = d.BeginCheck("d", 1, "idle check 1", "burn", HOUR, Text(""))
PASS, FAIL = (
    d.EndCheck("d", CHECK.check, d.CheckOutcome(e), Text("")) for e in ("passed", "failed")
)
BROKEN = {
    "d is checked while it is in use": [LARGE, place(SMALL, on("d", 0)), CLOSE, CHECK],
    "d has passed idle check 1, which it was not running": [WITH_CHECK, LARGE, CLOSE, PASS],
    "job 2 is placed on d, which owes an idle check": [WITH_CHECK, LARGE, place(SMALL, on("d", 0))],
    "job 5 is placed on d, which owes an idle check": [
        *(LARGE, WITH_CHECK, CLOSE, CHECK, FAIL, REOPEN),
        place(PAIR, on("d", 0, 1)),
    ],
    "job 3 is placed on d, which owes an idle check": [
        *(LARGE, WITH_CHECK, d.Drain("d", Text(""), Cause.FAULT)),
        *(d.Repair("d", 1, "reset", HOUR, Text("")), d.Undrain("d", Text(""), Cause.FAULT)),
        place(NO_GPU, Member("d", cpus=(0,))),
    ],
    "GPU 1 of a, which job 1 holds": [place(SMALL, on("a", 1))],
    "GPU 0 of c, which job 5 holds": [place(PAIR, on("c", 0, 0))],
    "GPU 0 of a, which job 1 holds": [leave("a"), place(SMALL, on("a", 0))],
    "CPU 0 of c, which job 4 holds": [place(NO_GPU, Member("c", cpus=(0,)))],
    "host 'z' has never joined": [place(SMALL, on("z", 0))],
    "host 'y' has never joined": [d.Drain("y", Text(""))],
    "on c, which is lost": [d.LoseHost("c", Text("")), place(SMALL, on("c", 0))],
    "on c, which is draining": [
        d.Drain("c", Text("")),
        d.AddHost(HostSpec("c", 2, 2), Text("")),
        place(SMALL, on("c", 0)),
    ],
    "more than is left of GPU 0 of c": [
        place(SMALL, Member("c", (0,), gpu_part=600)),
        place(PAIR, Member("c", (0, 1), gpu_part=401)),
    ],
    "more than is left of the CPUs": [
        place(SMALL, Member("c", (0,), gpu_part=500, millicpus=1001))
    ],
    "more than is left of the memory": [
        d.AddHost(HostSpec("c", 2, 2, memory_mib=100), Text("")),
        place(SMALL, Member("c", (0,), gpu_part=500, memory_mib=51)),
    ],
    "job 6 gets a grace of 6m in pool default, which allows 5m": [
        replace(admit(6, 1), grace=6 * MINUTE)
    ],
    "job 6 gets a minimum runtime of 1h in pool default, which allows 1m": [
        d.Configure(Config(pools=(PoolConfig("default", max_min_runtime=MINUTE),)), Text("")),
        admit(6, 1),
    ],
    "job 1 gets a minimum runtime of 9h in pool default, which allows 8h": [extend(9 * HOUR)],
    "job 6 is placed in default, which is none of its pools": [
        replace(admit(6, 1), pools=("other",)),
        place(6, on("c", 0)),
    ],
    "job 5 gets the CPUs for jobs without GPUs of d, which job 3 holds": [
        LARGE,
        place(NO_GPU, Member("d", cpus=(0,), millicpus=1000)),
        place(PAIR, Member("d", (0, 1), memory_mib=76)),
    ],
    "job 3 gets more than is left of the CPUs for jobs without GPUs of d": [
        LARGE,
        place(PAIR, Member("d", (0, 1), millicpus=8000)),
        place(NO_GPU, Member("d", cpus=(0,), millicpus=1000)),
    ],
    "more than is left of the memory of d": [
        LARGE,
        place(PAIR, Member("d", (0, 1), memory_mib=101)),
    ],
    "more than is left of the memory for jobs with GPUs of d": [
        LARGE,
        place(SMALL, Member("d", (0,), gpu_part=500, memory_mib=76)),
    ],
    "device 0 of c, which has 0": [place(SMALL, Member("c", (0,), devices=(0,)))],
    "a is removed while it is in use": [d.RemoveHost("a", Text(""))],
    "job 6 is placed while it waits for other jobs": [
        d.Admit(
            6, JobRequest("researcher", gpus=1, after=(After(GANG),)), "default", 0, 0, Text("")
        ),
        place(6, on("c", 0)),
    ],
    "job 1 is preempted 0.001s before its": [d.Drain("c", Text(""), Cause.RECLAIM), preempt()],
    "GPU 2 of c, which has 2": [place(SMALL, on("c", 2))],
    "GPU -1 of c, which has 2": [place(SMALL, on("c", -1))],
    "CPU 2 of c, which has 2": [place(NO_GPU, Member("c", cpus=(2,)))],
    "asked for 1 GPU and gets 2": [place(SMALL, on("c", 0, 1))],
    "asked for 4 GPUs and gets 2": [release(), REQUEUE, place(GANG, on("a", 0, 1), run=2)],
    "job 3 is placed with nothing to run on": [place(NO_GPU)],
    "job 2 is placed with nothing to run on": [place(SMALL, on("c", 0), on("a"))],
    "two members on one host": [place(PAIR, on("c", 0), on("c", 1))],
    "is stopped on a, but runs on a, b": [d.Stop(GANG, 1, ("a",), Outcome.CANCELLED, Text(""))],
    "leaves c, where it does not run": [leave("c")],
    "leaves a, where it does not run": [leave("a"), leave("a")],
    "job 1 is preempted 0.001s before": [preempt()],
    "job 4 is preempted 0.001s before": [d.Stop(ON_CPU, 1, ("c",), Outcome.PREEMPTED, Text(""))],
    "preempted 0.001s before its minimum": [release(Outcome.PREEMPTED), REQUEUE],
    "job 1 is preempted 1h before": [extend(2 * HOUR - 1), preempt()],
    "job 1 has its minimum runtime cut": [extend(HOUR - 1)],
    "job 1 is extended after it was told to stop": [
        d.Stop(GANG, 1, ("a", "b"), Outcome.CANCELLED, Text("")),
        extend(2 * HOUR),
    ],
    "job 6 gains protection in an unallocated run": [
        d.Admit(6, JobRequest("researcher", gpus=1), "default", 0, 0, Text("")),
        place(6, on("c", 0), min_runtime=0),
        extend(HOUR, job=6),
    ],
    "job 2 is preempted 1h before": [
        place(SMALL, on("c", 0), min_runtime=0),
        preempt(SMALL, hosts=("c",)),
    ],
    "Place is decided for job 4, whose run 1 is not over": [
        place(ON_CPU, Member("c", cpus=(1,)), run=2)
    ],
    "Finish is decided for job 1, whose run 1 is not over": [finish(GANG)],
    "starts run 2 after run 0": [place(SMALL, on("c", 0), run=2)],
    "whose run 2 is not running": [preempt(run=2)],
    "whose run 1 is not running": [release(), REQUEUE, release(), REQUEUE],
    "job 2, which has ended or was never admitted": [finish(SMALL), place(SMALL, on("c", 0))],
    "job 5 is admitted after job 5": [admit(5, 1)],
    "released, but not requeued": [release(), d.Unreserve(GANG, Text(""))],
    "placed again before it is requeued": [release(), place(GANG, run=2)],
    "job 2 is 0.001s past its promised start": [reserve(HOUR - 2)],
}


@pytest.mark.parametrize("fault", BROKEN)
def test_each_rule_on_decisions_can_fail(rules, fault):
    with pytest.raises(BrokenRule, match=f"^step 2 of the journal .*{fault}") as caught:
        rules.check(step(2, HOUR - 1, *BROKEN[fault]))
    assert caught.value.step == 2


@pytest.mark.parametrize(
    ("fault", "broken"),
    [
        ("time goes back by 0.001s", step(2, -1)),
        ("offset 7 of tenure.hosts is taken twice", step(2, 0, intakes=(intake(7),))),
        ("offset 8 of tenure.hosts is taken twice", step(2, 0, intakes=(intake(8), intake(8)))),
        ("offset 8 of tenure.hosts gets no answer", step(2, 0, intakes=(intake(8, ()),))),
    ],
)
def test_each_rule_on_steps_can_fail(rules, fault, broken):
    with pytest.raises(BrokenRule, match=fault):
        rules.check(broken)


def test_a_lawful_history_passes(rules):
    rules.check(step(2, 0, reserve(HOUR), d.LoseHost("c", Text("")), d.Drain("c", Text(""))))
    rules.check(step(3, HOUR, leave("a"), preempt(hosts=("b",))))
    rules.check(step(4, HOUR, release(Outcome.PREEMPTED), REQUEUE, place(SMALL, on("a", 0))))
    back = d.AddHost(HostSpec("c", 2, 2), Text("")), d.Undrain("c", Text(""))
    rules.check(step(5, 2 * HOUR, *back, place(GANG, on("b", 0, 1), on("c", 0, 1), run=2)))


def test_offsets_count_anew_in_another_topic_or_log(rules):
    rules.check(step(2, 0, intakes=(intake(0, topic="tenure.jobs"),)))
    rules.check(step(3, 0, intakes=(intake(0),), log="imported into"))


@pytest.mark.parametrize("ending", [d.Unreserve(SMALL, Text("")), finish(SMALL)])
def test_a_late_promise_may_be_withdrawn(rules, ending):
    rules.check(step(2, 0, reserve(HOUR)))
    rules.check(step(3, 2 * HOUR, ending))


def test_only_a_full_step_may_leave_a_late_promise_standing(rules):
    rules.check(step(2, 0, reserve(HOUR)))
    full = step(3, 2 * HOUR, *[REFUSE] * MAX_DECISIONS_PER_STEP)
    rules.check(full)
    with pytest.raises(BrokenRule, match="1h past its promised start"):
        rules.check(replace(full, number=4, cycle=full.cycle[1:]))


def test_it_shares_no_code_with_the_folds_or_the_policy():
    tree = ast.parse(inspect.getsource(invariants))
    sources = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert {name.split(".")[1] for name in sources if name.startswith("tenure")} == {"schemas"}

"""A journal from the real core, imported from a home and from an archive."""

from collections import Counter

import pytest

from tenure.projections.runs import OpenRuns
from tenure.projections.state.cluster import Cluster
from tenure.schemas import events as e
from tenure.schemas.config.changes import BudgetChange, Verb
from tenure.schemas.config.cluster import Budget, Caps, Config, Policy
from tenure.schemas.config.pools import PoolConfig, Tier
from tenure.schemas.config.reading import read_cluster_file
from tenure.schemas.hosts import Device, HostSpec
from tenure.schemas.jobs import JobRequest, Outcome
from tenure.schemas.needs import DeviceNeed, Needs
from tenure.schemas.units import DAY, HOUR, SECOND
from tenure.services.cli.main import main
from tenure.services.importer.usage_file import read_usage
from tenure.services.simulator.trace import read_trace
from tests.support.policy.random_lab import RandomLab
from tests.support.storage.journals import store_in_home

ZERO = 1_700_000_000 * SECOND


def store(importer, steps):
    store_in_home(importer.folder / "home", steps)


def told(*story):
    """The steps of four hosts of 8 GPUs, with an event at each of these hours."""
    lab = RandomLab(seed=1, faults=False)
    joins, steps = lab.pending[1:], []
    for hour, event in story:
        lab.now, lab.pending, joins = ZERO + hour * HOUR, [*joins, event], []
        steps.append(lab.step(list))
    return steps


def configured(*budgets):
    return e.ConfigChanged(Config(tuple(Budget(*b) for b in budgets), Policy(window=DAY)), "admin")


def submitted(budget, gpus, min_runtime=HOUR):
    return e.JobSubmitted(JobRequest("u1", gpus=gpus, budget=budget, min_runtime=min_runtime))


@pytest.mark.parametrize("seed", [1, 2])
def test_a_job_s_work_is_the_sum_of_its_runs(importer, seed):
    lab = RandomLab(seed)
    steps = [*lab.steps(300), *lab.settle()]
    runs, work = OpenRuns(Cluster()), Counter()
    for run in (run for step in steps for run in runs.fold(step)):
        if run.outcome not in (None, Outcome.LAUNCH_FAILED):
            work[str(run.job)] += run.end - run.start
    store(importer, steps)
    imported = importer("journal", None)
    durations = importer.column("duration").items()
    assert {job: round(float(duration) * SECOND) for job, duration in durations} == dict(work)
    assert any("more than once" in each["reason"] for each in imported["adjusted"])
    assert imported["gpus"] == sum(lab.sizes)

    assert main(["audit", "export", "archive.avro"]) == 0
    assert main(["import", "journal", "archive.avro", "--out", "copy"]) == 0
    assert {p.name: p.read_text() for p in (importer.folder / "copy").iterdir()} == importer.files()


def test_a_period_has_the_jobs_budgets_and_policy_of_its_time(importer):
    story = [(0, configured(("a", 3), ("b", 1))), (1, submitted("a", 16))]
    story += [(3, submitted("b", 2, min_runtime=0)), (4, submitted("b", 0))]
    story += [(9, configured(("a", 1), ("b", 1))), (10, submitted("a", 1))]
    store(importer, told(*story))
    since, until = ((ZERO + hour * HOUR) // SECOND for hour in (2, 5))
    importer("journal", None, "--since", since, "--until", until)
    assert importer.files()["trace.csv"].splitlines()[1:] == [
        "1,0,a,u1,16,10800,3600,",
        "2,3600,b,u1,2,7200,0,",
        "3,7200,b,u1,0,3600,3600,",
    ]
    cluster = importer.cluster()
    assert (cluster["budgets"], cluster["policy"]) == ({"a": 3, "b": 1}, {"window": "1d"})
    uses = read_usage(importer.out / "usage.csv")
    assert [(use.budget, use.gpu_hours) for use in uses] == [("a", 16)] * 3
    importer.assert_simulates()


def test_jobs_of_a_budget_that_was_since_removed_or_divided_still_simulate(importer):
    lab = RandomLab(seed=1, faults=False)
    lab.pending += [configured(("a", 3), ("b", 2)), submitted("a", 1), submitted("b", 1)]
    steps = [lab.step(list), *lab.settle()]
    lab.pending = [configured(("a", 3), ("a/x", 1))]
    store(importer, [*steps, lab.step(list)])
    importer("journal", None)
    assert importer.cluster()["budgets"] == {"a": 3, "a/x": 1, "b": 2, "a/own": 1}
    importer.assert_simulates()


def test_a_budget_that_a_manager_made_moved_and_closed_has_all_its_jobs(importer):
    def by_manager(*change, **details):
        return e.BudgetChanged(BudgetChange(*change, **details), "lead")

    lab = RandomLab(seed=1, faults=False)
    lab.pending += [configured(("a", 3), ("b", 2)), by_manager(Verb.CREATE, "c", 5.0)]
    lab.pending.append(submitted("c", 1))
    steps = [lab.step(list), *lab.settle()]
    lab.pending = [by_manager(Verb.MOVE, "c", to="b/c"), by_manager(Verb.CLOSE, "b/c")]
    store(importer, [*steps, lab.step(list)])
    importer("journal", None)
    assert importer.cluster()["budgets"] == {"a": 3, "b": 2, "b/c": 5}
    importer.assert_simulates()


def test_a_job_keeps_what_it_asked_for(importer):
    fpga, labels = (Device("fpga", "0", ("model=u250",)),), ("rack=r7", "ssd")
    hosts = [
        HostSpec(f"big-{n}", 8, 64, "H100", "", "big", 2**20, 81920, labels, devices=fpga)
        for n in (1, 2)
    ]
    asked = [
        {"gpus": 1, "needs": Needs(gpu_part=250), "priority": -3},
        {"gpus": 3, "needs": Needs(gpu_memory_mib=10241), "pools": ("big", "default")},
        {"gpus": 4, "needs": Needs(hosts=2, within="rack", millicpus=1500, memory_mib=2048)},
        {"gpus": 1, "needs": Needs(gpu_models=("H100", "A 1"), labels=("rack=r7|r8", "ssd"))},
        {"gpus": 1, "needs": Needs(devices=(DeviceNeed("fpga", 1, ("model=u250",)),))},
    ]
    requests = [JobRequest("u1", budget="a", min_runtime=HOUR, **terms) for terms in asked]
    events = [configured(("a", 1)), *map(e.HostJoined, hosts), *map(e.JobSubmitted, requests)]
    store(importer, told(*((0, event) for event in events), (1, configured(("a", 2)))))
    importer("journal", None)
    assert [row.request() for row in read_trace(importer.out / "trace.csv")] == requests
    importer.assert_simulates()


def test_a_file_that_is_not_an_archive_is_refused(importer):
    assert "is no Tenure archive" in importer.refusal("journal", "JobID|User\n")


def test_pools_and_caps_are_kept_without_commands_or_grown_hosts(importer):
    tier = Tier("t", HostSpec("t", 8, 64, pool="p"), 2, 1, grow="make --key hush", shrink="drop")
    config = Config(
        (Budget("a", 1, caps=Caps(max_gpus=16)),), pools=(PoolConfig("p", tiers=(tier,)),)
    )
    story = [(0, e.ConfigChanged(config, "admin")), (0, submitted("a", 8))]
    story += [(0, e.HostJoined(HostSpec("p-t-1", 8, 64, pool="p"))), (1, submitted("a", 8))]
    store(importer, told(*story))
    importer("journal", None)
    cluster = read_cluster_file(importer.out / "cluster.toml")
    assert cluster.config == config.without_secrets()
    assert {host.pool for host in cluster.hosts} == {"default"}

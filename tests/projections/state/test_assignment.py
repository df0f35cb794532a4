"""The fold of assignments must agree with the fold of the cluster's state, after every step."""

import tarfile

import pytest
from msgspec.structs import replace

from tenure.projections.replica import Replica
from tenure.projections.state.assignment import Assignments
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.transitions import apply_step
from tenure.schemas import decisions as d
from tenure.services.audit.archive import Archive
from tests.releases.write_home import HOMES
from tests.support.agent.expected_assignment import expected_assignment
from tests.support.policy.mixed_lab import MixedLab
from tests.support.policy.random_lab import random_steps

LABS = {
    "random": lambda seed: random_steps(seed, 400),
    "mixed": lambda seed: MixedLab(seed).steps(200),
}


@pytest.fixture(params=[(lab, seed) for lab in LABS for seed in range(3)], ids=str)
def steps(request):
    lab, seed = request.param
    return list(LABS[lab](seed))


def hosts_in(steps):
    hosts = {"never-joins"}
    for decision in (decision for step in steps for decision in step.decisions()):
        if isinstance(decision, d.AddHost):
            hosts.add(decision.host.name)
        elif isinstance(decision, d.Grow):
            hosts.update(decision.hosts)
    return hosts


def test_a_replica_has_every_assignment_and_the_step_of_its_last_change(steps):
    cluster, assignments, hosts, runs_seen = Cluster(), Assignments(), hosts_in(steps), 0
    for step in steps:
        if step.number % 25 == 0:  # as from a snapshot
            assignments = Assignments(assignments.by_host, cluster.config, step.number - 1)
        before = {host: replace(assignments.of(host), step=0) for host in hosts}
        apply_step(cluster, step)
        assignments.apply(step.number, step.decisions())
        for host in hosts:
            assignment, expected = assignments.of(host), expected_assignment(cluster, host)
            assert replace(assignment, step=0) == expected
            if expected != before[host]:
                assert assignment.step == step.number
                assert host in assignments.changed_hosts or host not in assignments.by_host
            runs_seen += len(assignment.runs)
        assert assignments.by_host.keys() <= {*cluster.hosts, *cluster.fleet.grown_hosts}
    assert runs_seen > 100


@pytest.mark.parametrize("release", sorted(HOMES.iterdir()), ids=lambda path: path.name)
async def test_a_releases_journal_gives_the_assignments_of_its_state(release, tmp_path):
    with tarfile.open(release / "home.tar.gz") as home:
        (tmp_path / "backup.avro").write_bytes(home.extractfile("backup.avro").read())
    replica, runs_seen = Replica("log"), 0
    with Archive.open(tmp_path / "backup.avro") as archive:
        records = [record async for batch in archive.batches() for record in batch]
    for record in records:
        replica.fold(record)
        for host in replica.cluster.hosts:
            assignment = replace(replica.assignments.of(host), step=0)
            assert assignment == expected_assignment(replica.cluster, host)
            runs_seen += len(assignment.runs)
    assert runs_seen


def test_an_agent_that_starts_from_one_assignment_keeps_it_up_from_published_decisions(steps):
    cluster, hosts, followers = Cluster(), hosts_in(steps), {}
    for step in steps:
        if step.number % 50 == 2:  # Agents fetch once the journal has a step, and on restart.
            fetched = {h: replace(expected_assignment(cluster, h), cluster="c") for h in hosts}
            followers = {host: Assignments({host: fetched[host]}, only=host) for host in hosts}
        apply_step(cluster, step)
        for host, follower in followers.items():
            for published in step.published():
                follower.apply(published.step, [published.decision])
            expected = replace(expected_assignment(cluster, host), cluster="c")
            assert follower.by_host.keys() == {host}
            assert replace(follower.of(host), step=0) == expected
    assert followers

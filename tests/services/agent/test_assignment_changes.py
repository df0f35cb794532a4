import pytest
from msgspec.structs import replace

from tenure.projections.state.assignment import assignment_of
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.transitions import apply_step
from tenure.services.agent.assignment_changes import changed
from tests.support.policy.random_lab import random_steps


@pytest.mark.parametrize("seed", range(5))
def test_decisions_alone_keep_each_assignment_equal_to_the_folds(seed):
    steps = list(random_steps(seed, 400))
    whole, cluster, runs_seen = Cluster(), Cluster(), 0
    for step in steps:
        apply_step(whole, step)
    followed = {host: assignment_of(cluster, host, "origin", 0) for host in whole.hosts}
    for step in steps:
        apply_step(cluster, step)
        for host, assignment in followed.items():
            for published in step.published():
                assignment = changed(assignment, host, published)
            expected = assignment_of(cluster, host, "origin", assignment.step)
            assert replace(assignment, heartbeat_every=expected.heartbeat_every) == expected
            followed[host] = assignment
            runs_seen += len(assignment.runs)
    assert runs_seen > 100

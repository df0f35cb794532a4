"""On small random topologies, the scheduler's choice is as good as the best by brute force."""

import random
from itertools import combinations

import pytest

from tenure.projections.state.cluster import Cluster
from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.hosts import NVLINK, HostSpec
from tenure.schemas.jobs import Ending, JobRequest
from tenure.schemas.needs import Needs
from tenure.schemas.units import HOUR
from tenure.services.policy.core import decide

SEEDS = range(60)


def start(cluster, request):
    """Where the job is placed or promised."""
    cycle = decide(cluster, 0, [e.JobSubmitted(request)]).cycle
    return next(each for each in cycle if isinstance(each, d.Place | d.Reserve))


def random_links(rng, gpus):
    links = [[0] * gpus for _ in range(gpus)]
    for a, b in combinations(range(gpus), 2):
        links[a][b] = links[b][a] = NVLINK * rng.choice((0, 0, 1, 2)) + rng.randrange(6)
    return tuple(map(tuple, links))


@pytest.mark.parametrize("part", [1000, 600])
@pytest.mark.parametrize("preempting", [False, True])
def test_the_gpus_are_the_best_connected_that_can_be_had(part, preempting):
    for seed in SEEDS:
        rng, cluster = random.Random(seed), Cluster()
        gpus = rng.randint(3, 9)
        links, usable = random_links(rng, gpus), rng.sample(range(gpus), rng.randint(2, gpus))
        decide(cluster, 0, [e.HostJoined(HostSpec("h", gpus, 64, links=links))])
        filler = JobRequest("u", gpus=1, min_runtime=0 if preempting else HOUR)
        on_gpu = {start(cluster, filler).members[0].gpus[0]: id for id in range(1, gpus + 1)}
        if preempting:
            decide(cluster, 0, [e.GpusBusy("h", tuple(set(range(gpus)) - set(usable)))])
        else:
            decide(cluster, 0, [e.RunExited(on_gpu[g], 1, "h", Ending.EXITED, 0) for g in usable])
        count = rng.randint(2, len(usable))

        def score(chosen, links=links):
            pairs = [links[a][b] for a, b in combinations(chosen, 2)]
            return sum(pair // NVLINK for pair in pairs), sum(pair % NVLINK for pair in pairs)

        given = start(cluster, JobRequest("v", gpus=count, needs=Needs(gpu_part=part)))
        assert isinstance(given, d.Reserve) == preempting
        assert set(given.members[0].gpus) <= set(usable)
        assert score(given.members[0].gpus) == max(map(score, combinations(usable, count))), seed


def test_a_gang_spans_the_fewest_switches_and_then_racks():
    for seed in SEEDS:
        rng, cluster = random.Random(seed), Cluster()
        racks = {f"h-{number}": rng.randrange(6) for number in range(rng.randint(3, 11))}
        labels = {host: (f"rack={rack}", f"switch={rack // 2}") for host, rack in racks.items()}
        decide(cluster, 0, [e.HostJoined(HostSpec(h, 8, 64, labels=labels[h])) for h in racks])
        count = rng.randint(2, len(racks))

        def span(hosts, racks=racks):
            return len({racks[host] // 2 for host in hosts}), len({racks[host] for host in hosts})

        given = [member.host for member in start(cluster, JobRequest("u", gpus=8 * count)).members]
        assert span(given) == min(map(span, combinations(racks, count))), seed

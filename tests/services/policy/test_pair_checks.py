"""Whatever the order in which hosts join and answer, a pair check blames exactly the bad ones."""

import random

import pytest

from tests.support.policy.scenario import ScenarioPlayer


@pytest.mark.parametrize(("hosts", "bad_hosts"), [(3, 1), (4, 1), (8, 0), (8, 1), (8, 2), (20, 4)])
def test_only_the_bad_hosts_are_at_fault(hosts, bad_hosts):
    for seed in range(20):
        chance, player = random.Random(seed), ScenarioPlayer()
        names = [f"h-{number + 1}" for number in range(hosts)]
        bad = chance.sample(names, bad_hosts)
        player.play("budgets a=1; health pair_checks=nccl max_drains=9")
        for second in range(1, 600):
            checking = [name for name, host in player.cluster.hosts.items() if host.check]
            if len(player.specs) < hosts and (not checking or chance.random() < 0.5):
                player.play(f"0:00:{second} hosts 1x8")
            elif checking:
                player.play(f"0:00:{second} results {chance.choice(checking)} bad={','.join(bad)}")
            else:
                player.play(f"0:00:{second}")
        states = {name: player.cluster.host_state(name) for name in names}
        assert states == {name: "broken" if name in bad else "ready" for name in names}, seed

"""The warning under `tenure jobs` and `tenure budgets`."""

from tests.support.live import LiveCluster, pretend_config
from tests.support.waiting import wait_until


def test_listings_warn_people_and_leave_json_alone(tmp_path):
    with LiveCluster(tmp_path, pretend_config(window="10s", debug_lane=False)) as cluster:
        client = cluster.client
        for _ in range(8):
            client.submit(["sleep", "1000"], gpus=1)
        assert cluster.tenure("jobs").stderr == ""
        for _ in range(8):
            client.submit(["true"], gpus=8)
        wait_until(lambda: [each.overdue for each in client.starvation()] == [8], "starvation")

        for command in ("jobs", "budgets"):
            warning = cluster.tenure(command).stderr.splitlines()[-1]
            assert warning.startswith("warning: 8 of 8 jobs of width 5-8 were left waiting")
            assert cluster.tenure(command, "--json").stderr == ""

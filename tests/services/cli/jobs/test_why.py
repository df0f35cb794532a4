"""How `submit`, `jobs`, `why` and a dry run explain a job's wait."""

import json
import re
import time

from tenure.schemas.jobs import Why
from tenure.services.cli.commands.jobs.status import print_why
from tests.support.live import LiveCluster, pretend_config
from tests.support.waiting import wait_until

ENDLESS = ("--", "sleep", "1000")
# In a short window standings soon cross, so the waiting job soon has a promise.
CONFIG = pretend_config(budgets={"small": 1, "large": 19}, window="10s")


def test_submit_jobs_why_and_a_dry_run_explain_the_wait(tmp_path):
    with LiveCluster(tmp_path, CONFIG) as cluster:
        cluster.await_state(cluster.submit("--gpus", 8, "--budget", "small", *ENDLESS), "running")
        submit = ("submit", "--gpus", 8, "--budget", "large")
        dry_run = json.loads(cluster.tenure(*submit, "--dry-run", "--json", *ENDLESS).stdout)
        shown = cluster.tenure(*submit, "--dry-run", *ENDLESS)
        assert shown.stdout.startswith("reason ") and "nothing was submitted" in shown.stderr

        done = cluster.tenure(*submit, *ENDLESS)
        assert done.stdout == "2\n" and done.stderr.startswith("job 2 is queued: ")
        start_by = wait_until(lambda: cluster.client.job(2).start_by, "a promise")
        why = cluster.json("why", 2)
        assert why.keys() == dry_run.keys() == {"reason", "start_by", "place_in_line", "sooner"}
        assert why["start_by"] == start_by and why["reason"] and dry_run["reason"]
        five_hours_east = time.strftime("%H:%M:%S", time.gmtime(start_by + 5 * 3600))
        for command in (("why", 2), ("jobs",), ("job", 2)):
            assert five_hours_east in cluster.tenure(*command, env={"TZ": "EAST-5"}).stdout


def test_submitting_and_listing_show_the_cap_that_binds(tmp_path):
    config = pretend_config(budgets={"team": 1, "team/a": 1}) + "[queues.team]\nmax_gpus = 4\n"
    with LiveCluster(tmp_path, config) as cluster:
        cluster.await_state(cluster.submit("--gpus", 3, *ENDLESS), "running")
        cap, wide = "team has 3 GPUs, and its cap is 4", {"COLUMNS": "200"}
        assert cap in cluster.tenure("submit", "--gpus", 2, *ENDLESS).stderr
        assert cap in cluster.tenure("jobs", env=wide).stdout


def test_why_gives_a_person_every_part_of_the_answer(capsys):
    print_why(Why("it waits for 8 GPUs", time.time() + 7200, 3, ("with 4 GPUs", "with 15m")))
    assert re.fullmatch(
        r"reason +it waits for 8 GPUs\nplace in line +3\nstarts by +[\d :-]+ \(in .+\)\n"
        r"sooner +with 4 GPUs\nsooner +with 15m\n",
        capsys.readouterr().out,
    )

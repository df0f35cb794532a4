"""What a new field of `Needs` needs. Each of these tests names a place that was forgotten."""

import re
from argparse import ArgumentParser
from pathlib import Path

import pytest
from msgspec.structs import fields

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import admitted
from tenure.schemas.decisions import Admit
from tenure.schemas.jobs import JobRequest
from tenure.schemas.needs import Needs
from tenure.services.api.jobs.requests import with_terms
from tenure.services.api.jobs.views import JobViews
from tenure.services.cli.commands.jobs import status as job_command
from tenure.services.cli.commands.jobs import submitting
from tests.support.policy.scenario_terms import NEEDS

FLAGS = {
    "gpu_part": "--gpu-part 0.5",
    "gpu_memory_mib": "--gpu-memory 10G",
    "millicpus": "--cpus 1.5",
    "memory_mib": "--memory 4G",
    "hosts": "--hosts 2",
    "gpu_models": "--gpu-model h100,a100",
    "labels": "--label rack=r7 --label ssd",
    "devices": "--device fpga:2,model=u250",
    "within": "--within rack",
    "host_packing": "--host-packing spread",
    "gpu_packing": "--gpu-packing spread",
}
SCENARIOS = Path(__file__).parents[2] / "policy" / "scenarios"
each_need = pytest.mark.parametrize("need", fields(Needs), ids=lambda need: need.name)


def request_from(flags):
    submitting.add_flags(parser := ArgumentParser())
    submission = submitting.submission_from(parser.parse_args([*flags, "--", "true"]))
    return with_terms(JobRequest("ann"), submission)


def flags_shown(request):
    job = admitted(Admit(1, request, "default", 0, 0, ""), 0)
    job.held = True  # so that its reason asks nothing of a cluster
    return list(job_command._needs(JobViews(Cluster(), 0).job(job, (), private=False)))


@each_need
def test_a_flag_asks_for_it_and_tenure_job_shows_it(need):
    assert need.name in FLAGS, (
        "Give it a flag in cli/commands/jobs/job_flags.py, and an example here."
    )
    request = request_from(["--gpus", "2", *FLAGS[need.name].split()])
    assert getattr(request.needs, need.name) != need.default, "Read it in api/jobs/terms.py."
    assert request_from(flags_shown(request)) == request, "Show it in cli/commands/jobs/status.py."


@each_need
def test_a_scenario_asks_for_it(need):
    terms = [term for term, (field, _) in NEEDS.items() if field == need.name]
    assert terms, "Give it a term in tests/support/policy/scenario_terms.py."
    stories = "".join(path.read_text() for path in SCENARIOS.glob("*.txt"))
    assert re.search(rf"submit .* {terms[0]}=", stories), "Show in a scenario what it does."

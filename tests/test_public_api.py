"""What `import tenure` promises. A change that fails here breaks users' programs."""

from inspect import iscoroutinefunction, signature
from unittest.mock import create_autospec

import pytest

import tenure
from tenure import AsyncClient, AsyncJob, Client, Job

TERMS = (
    "command gpus gpu_part gpu_memory cpus memory hosts gpu_models labels devices within "
    "host_packing gpu_packing pools budget min_runtime time_limit grace requeue retries priority "
    "name comment array after_ok after_any after_not_ok hold lease key stop_signal warn_before "
    "per_gpu first_host_only output errors image runtime mounts webhook shell slurm folder "
    "environment user"
)
CLIENT = {
    **dict.fromkeys(("prepare", "submit", "dry_run"), TERMS),
    **dict.fromkeys(("submit_prepared", "dry_run_prepared"), "submission"),
    **dict.fromkeys(("job", "why", "cancel", "hold", "release", "output"), "job"),
    **dict.fromkeys(("hosts", "pools", "set_up", "starvation", "tokens", "close"), ""),
    "submit_batch": "submissions",
    "jobs": "all user budget states pool name host array since fold options",
    "requeue": "job run",
    "change": "job terms",
    "report": "period since until pool budget user by step",
    "usage": "job user budget days",
    "wait": "job timeout",
    "logs": "job follow",
    "decisions": "cursor job follow",
    "drain": "host reason",
    "plan_maintenance": "host by until reason",
    "undrain": "host",
    "reclaim": "host notice",
    "budgets": "pool",
    "seed": "uses pool",
    "whoami": "patience",
    "create_token": "user role budgets lifetime",
    **dict.fromkeys(("me", "configuration"), ""),
    **dict.fromkeys(("planned_changes", "people"), "budget"),
    "change_budget": "verb budget reason start until details",
    "call_off": "change reason",
    "past_changes": "budget limit",
    "apply": "config file version reason",
    "import_people": "people replace tokens lifetime dry_run reason",
    "remove_person": "name jobs reason",
    "sign_in_link": "user",
    "revoke_token": "token",
    "journal": "start",
}
JOB = {"status": "", "wait": "timeout", "cancel": "", "why": "", "output": "", "logs": "follow"}
PARENTS = {
    "TenureError": "Exception",
    "BadInput": "TenureError",
    "NotFound": "BadInput",
    "Conflict": "BadInput",
    "Denied": "TenureError",
    "Unavailable": "TenureError",
    "Unconfirmed": "Unavailable",
    "WaitTimeout": "TenureError",
}


def methods_of(kind):
    return {
        name: " ".join(each for each in signature(getattr(kind, name)).parameters if each != "self")
        for name in dir(kind)
        if not name.startswith("_")
    }


def test_the_names():
    classes = {f"{a}{name}" for a in ("", "Async") for name in ("Client", "Job", "Subscription")}
    assert set(tenure.__all__) == {*classes, *PARENTS, "CheckpointTimer"} <= set(dir(tenure))
    assert all(getattr(tenure, name).__name__ == name for name in tenure.__all__)
    assert {name: getattr(tenure, name).__bases__[0].__name__ for name in PARENTS} == PARENTS
    assert not hasattr(tenure, "Absent")


@pytest.mark.parametrize(
    ("kind", "methods"), [(Client, CLIENT), (AsyncClient, CLIENT), (Job, JOB), (AsyncJob, JOB)]
)
def test_the_methods_and_their_parameters(kind, methods):
    assert methods_of(kind) == methods


def test_an_async_call_is_awaited_unless_it_is_iterated_or_local():
    plain = {name for name in CLIENT if not iscoroutinefunction(getattr(AsyncClient, name))}
    assert plain == {"logs", "decisions", "prepare"}


def test_a_client_can_be_mocked_with_its_real_signatures():
    client = create_autospec(Client, instance=True)
    client.submit(["train"], gpus=8)
    with pytest.raises(TypeError, match="gpu"):
        client.submit(["train"], gpu=8)

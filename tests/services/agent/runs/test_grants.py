"""What a run is told and given, on machines that are made up."""

import pynvml
import pytest

from tenure.schemas.assignment import AssignedRun
from tenure.schemas.hosts import Device
from tenure.services.agent.discovery.accelerators import Accelerators, Gpu, MigSlice
from tenure.services.agent.discovery.machine import Core
from tenure.services.agent.linux import device_filter
from tenure.services.agent.linux.cgroups import CONTROLLERS, Cgroups, find_cgroups
from tenure.services.agent.linux.device_filter import device_number
from tenure.services.agent.runs.grant import Grant, apply_limits, grant_for, limit_gpu_memory
from tests.support.agent.fake_driver import FakeDriver
from tests.support.agent.machines import GIB, host_with, write_files

PATHS = "/dev/zero", "/dev/full", "/dev/random"  # as any machine has them
GPUS = tuple(Gpu("H100", f"GPU-{n}", 81920, path, n // 2) for n, path in enumerate(PATHS))
PLAIN = Accelerators(gpus=GPUS, shared_paths=("/dev/nvidiactl",))
WITH_MIG = Accelerators(
    gpus=GPUS[1:],
    mig_gpus=GPUS[:1],
    slices=(MigSlice("mig-1g.10gb", "MIG-a", ("/dev/zero", "/dev/urandom")),),
    indices_match=False,
)
CORES = tuple(Core(number, number // 4, number % 4) for number in range(8))


@pytest.fixture
def tree(tmp_path):
    return Cgroups(tmp_path, frozenset(CONTROLLERS), filters_devices=True)


def granted(host, gpus=(), others=(), **amounts):
    return grant_for(AssignedRun(1, 1, gpus, ("h-1",), 0, 0, **amounts), *host, others)


@pytest.mark.parametrize(
    ("found", "has_filter", "gpus", "devices", "visible"),
    [
        (PLAIN, False, (1, 2), (), "1,2"),
        (PLAIN, False, (), (), ""),
        (PLAIN, True, (1, 2), (), "0,1"),
        (WITH_MIG, False, (1,), (), "GPU-2"),
        (WITH_MIG, True, (1,), (), "0"),
        (WITH_MIG, True, (), (0,), "MIG-a"),
    ],
)
def test_cuda_gets_indices_only_where_they_are_right(
    tree, found, has_filter, gpus, devices, visible
):
    host = host_with(found, cgroups=tree if has_filter else None)
    assert granted(host, gpus, devices=devices).variables["CUDA_VISIBLE_DEVICES"] == visible


def test_a_run_on_amd_gets_rocms_variable_alone_and_its_amounts():
    devices = Device("fpga", "a"), Device("fpga", "b"), Device("tpu-v5", "7")
    host = host_with(PLAIN._replace(vendor="amd"), devices)
    grant = granted(host, (2,), gpu_part=250, millicpus=2500, memory_mib=900, devices=(0, 1, 2))
    assert grant.variables == {
        "ROCR_VISIBLE_DEVICES": "2",
        "TENURE_FPGA_IDS": "a,b",
        "TENURE_TPU_V5_IDS": "7",
        "TENURE_CPUS": "3",
        "TENURE_MEMORY_MIB": "900",
        "TENURE_GPU_PART": "0.25",
        "TENURE_GPU_MEMORY_MIB": "20480",
    }


def test_a_run_is_denied_all_that_is_offered_but_its_own(tree):
    host = host_with(WITH_MIG, (Device("fpga", "a", path="/dev/null"),), cgroups=tree)
    denied = granted(host, devices=(0,)).denied
    assert set(denied) == set(map(device_number, ("/dev/full", "/dev/random", "/dev/null")))


def test_with_one_gpus_file_missing_no_gpu_is_denied_and_none_renumbered(tree):
    gpus = GPUS[0]._replace(path="/dev/absent"), *GPUS[1:]
    grant = granted(host_with(PLAIN._replace(gpus=gpus), cgroups=tree), (2,))
    assert (grant.denied, grant.variables["CUDA_VISIBLE_DEVICES"]) == ((), "2")


def test_cores_are_near_the_gpus_and_shared_only_when_none_is_free():
    host, held = host_with(PLAIN, cores=CORES), []
    for gpus, millicpus in ((2,), 3000), ((), 500), ((2,), 2000), ((0,), 2000), ((), 500):
        held.append(granted(host, gpus, held, millicpus=millicpus))
    assert [(grant.cores, grant.node) for grant in held] == [
        ((4, 5, 6), 1),
        ((3,), 0),
        ((0, 7), None),
        ((1, 2), 0),
        ((3,), 0),
    ]


def test_a_grant_is_kept_for_the_next_agent_which_can_do_without(tmp_path, tree):
    grant = granted(host_with(PLAIN, cores=CORES, cgroups=tree), (1,), millicpus=1000)
    assert (grant.gpu_uuids, grant.paths) == (("GPU-1",), ("/dev/full", "/dev/nvidiactl"))
    grant.save(tmp_path / "grant")
    assert Grant.load(tmp_path / "grant", (1,)) == grant
    (tmp_path / "grant").write_text("{")
    assert Grant.load(tmp_path / "grant", (1,)) == Grant((1,))


async def test_a_cgroup_gets_the_runs_limits_and_the_driver_its_share(tree, monkeypatch):
    driver, filters = FakeDriver(monkeypatch, gpus=3), []
    monkeypatch.setattr(device_filter, "deny", lambda _, denied: filters.append(len(denied)))
    host = host_with(PLAIN, cores=CORES, cgroups=tree)
    grant = granted(host, (2,), gpu_part=250, millicpus=1500, memory_mib=1024)
    await limit_gpu_memory(grant)  # An old driver's refusal is no fault.
    driver.limits = []
    await limit_gpu_memory(grant)
    assert (driver.limits, driver.opened) == ([(2, grant.cgroup, 0, 20 * GIB)], 0)

    limits, (cgroup,) = apply_limits(grant, host[1]), tree.folder.iterdir()
    assert {file.name: file.read_text() for file in cgroup.iterdir()} == {
        "cpu.max": "150000 100000",
        "cpuset.cpus": "4,5",
        "memory.max": str(GIB),
        "memory.oom.group": "1",
    }
    assert (filters, limits.watch_memory, limits.describe_oom_kill()) == ([2], False, "")
    write_files(cgroup, {"memory.events": "max 9\noom 1\noom_kill 2"})
    assert limits.describe_oom_kill().startswith("it ran out of its 1,024 MiB")
    write_files(cgroup, {"memory.events": "max 0\noom 0\noom_kill 2"})
    assert limits.describe_oom_kill() == "the host ran out of memory"
    assert host[1].isolation == "cgroup v2 (CPU, cores, memory, devices)"


async def test_a_limit_on_gpu_memory_gets_its_controller_and_a_refusal_is_logged_once(
    tmp_path, monkeypatch, caplog
):
    driver, folder = FakeDriver(monkeypatch, gpus=3), tmp_path / "slice" / "tenure"
    for each in (tmp_path, folder.parent, folder):
        write_files(each, {"cgroup.controllers": "memory dmem", "cgroup.subtree_control": "memory"})
    host = host_with(PLAIN, cgroups=Cgroups(folder, frozenset(["memory"]), filters_devices=False))
    grant = granted(host, (2,), gpu_part=250)
    await limit_gpu_memory(grant)  # The driver is too old.
    driver.limits = []
    await limit_gpu_memory(grant)
    assert (driver.limits, caplog.messages) == ([(2, grant.cgroup, 0, 20 * GIB)], [])
    driver.limits_error = pynvml.NVML_ERROR_NO_PERMISSION
    for _ in range(2):
        await limit_gpu_memory(grant)
    (warning,) = caplog.messages
    assert "no hard limit on the memory of a shared GPU: Insufficient Permissions" in warning


def test_with_no_memory_controller_the_agent_leaves_the_tree_alone(tmp_path):
    write_files(tmp_path, {"cgroup.controllers": "hugetlb"})
    assert find_cgroups(tmp_path) is None
    assert [file.name for file in tmp_path.iterdir()] == ["cgroup.controllers"]

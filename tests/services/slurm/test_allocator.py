"""What a step gets of its job, from srun's flags to each task's GPUs. No process is started."""

import pytest

from tenure.schemas.errors import BadInput
from tenure.services.slurm.components import Component
from tenure.services.slurm.plan import TaskLayout
from tenure.services.slurm.running.allocator import StepAllocator, ranks_by_node
from tenure.services.slurm.running.step_flags import parse_parts, step_request

PLAIN = [Component(TaskLayout((2, 2), cpus=4, gpus=4), ("a", "b"))]
BOUND = [Component(TaskLayout((2, 2), cpus=2, gpus=2, gpus_per_task=1), ("a", "b"))]
UNEVEN = [Component(TaskLayout((3, 1), 3, 3, 1, 1, 0, (3, 1), (3, 1)), ("a", "b"))]
MIXED = [Component(TaskLayout((1,), 8), ("c",)), *PLAIN]


def allocate(allocator, line):
    request = step_request(parse_parts(line.split()))
    return allocator.allocate([(p.placement.resources, p.placement.sharing) for p in request.parts])


def shown(allocations):
    """Each host, and then each task's GPUs: `*` for all the job's, and `-` for none."""

    def of_task(gpus):
        return "*" if gpus is None else "".join(map(str, gpus)) or "-"

    return " ".join(f"{a.host}:{','.join(map(of_task, a.gpus_of_tasks))}" for a in allocations)


@pytest.mark.parametrize(
    ("job", "line", "gets"),
    [
        (PLAIN, "x", "a:*,* b:*,*"),
        (PLAIN, "--gres=none x", "a:-,- b:-,-"),
        (PLAIN, "--gres=gpu:0 x", "a:-,- b:-,-"),
        (BOUND, "--gpus=0 x", "a:-,- b:-,-"),
        (PLAIN, "--gres=gpu:1 x", "a:0,0 b:0,0"),
        (PLAIN, "--gpus=3 x", "a:01,01 b:0,0"),
        (PLAIN, "-n2 --gpus=1 x", "a:0,0"),
        (PLAIN, "-n3 --gpus-per-task=2 x", "a:01,23 b:01"),
        (PLAIN, "--gpus=3 --ntasks-per-gpu=2 x", "a:0,0,1,1 b:0,0"),
        (PLAIN, "--gpus-per-task=1 --gpu-bind=none x", "a:01,01 b:01,01"),
        (PLAIN, "--gpu-bind=verbose,per_task:2 x", "a:01,23 b:01,23"),
        (PLAIN, "-N1 -n4 --gpu-bind=map_gpu:3,1*2 x", "a:3,1,1,3"),
        (PLAIN, "-N1 --tres-bind=gres/gpu:mask:0x5,a x", "a:02,13"),
        (PLAIN, "-N1 -n6 --overcommit x", "a:*,*,*,*,*,*"),
        (PLAIN, "-n1 --gpus=1 x : -n1 --gpus=2 y", "a:0 b:01"),
        (BOUND, "--gpu-bind=closest x", "a:0,1 b:0,1"),
        (BOUND, "x", "a:0,1 b:0,1"),
        (BOUND, "--ntasks-per-node=1 /bin/orted", "a:* b:*"),
        (UNEVEN, "x", "a:0,1,2 b:0"),
        (UNEVEN, "-n3 x", "a:0,1 b:0"),
        (MIXED, "x", "c:*"),
        (MIXED, "--het-group=1 --gpus-per-task=1 x", "a:0,1 b:0,1"),
        (MIXED, "--het-group=0-1 x", "c:* a:*,* b:*,*"),
        (MIXED, "-n2 : -n1 x", "c:*,* a:*"),
    ],
)
def test_a_step_gets_what_it_asks_for(job, line, gets):
    assert shown(allocate(StepAllocator(job), line)) == gets


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("-n9 x", "More processors requested than permitted: 9 tasks of 1 CPU"),
        ("-n1 -c5 x", "give srun --overcommit"),
        ("--gpus=9 x", "9 GPUs for 4 tasks on 2 nodes, and the job has 8"),
        ("--gpus=1 x", "Add --nodes=1"),
        ("-N1 -n3 --ntasks-per-node=2 x", "at most 2 on each"),
        ("--gpus=8 x : --gpus=2 y", "together ask for more"),
        ("--het-group=1 x", "the job has 1 component"),
        ("--het-group=2-1 x", "like 1 or 0-2"),
        ("--gpu-bind=map_gpu:4 x", "names GPU 4"),
        ("--gpu-bind=nearest x", "Use none, closest"),
        ("--mpi=cray_shasta x", "Use none, pmi2, pmix"),
        ("-m arbitrary x", "Use block, cyclic or plane"),
        ("--container-image=i --container-mounts=tmpfs:/x x", "Write /FROM"),
        ("-n1 :", "No command given"),
    ],
)
def test_a_step_that_can_never_run_is_refused_and_holds_nothing(line, says):
    allocator = StepAllocator(PLAIN)
    with pytest.raises(BadInput, match=says):
        allocate(allocator, line)
    assert allocate(allocator, "--gpus=8 x")


def test_a_step_waits_for_the_gpus_or_cpus_of_another_unless_it_overlaps():
    allocator = StepAllocator(PLAIN)
    first = allocate(allocator, "--exact -n8 --gres=gpu:3 x")
    assert shown(allocate(allocator, "-n2 --gres=gpu:1 x")) == "a:3 b:3"
    assert allocate(allocator, "-n1 --gpus=1 x") is None
    assert allocate(allocator, "--exact -n1 x") is None
    assert shown(allocate(allocator, "--overlap -n1 --gpus=4 x")) == "a:0123"
    allocator.release(first)
    assert shown(allocate(allocator, "--exact -w a -n1 --gpus=3 x")) == "a:012"


@pytest.mark.parametrize(
    ("plane", "ranks"),
    [(0, [(0, 1, 2), (3, 4)]), (1, [(0, 2, 4), (1, 3)]), (2, [(0, 1, 4), (2, 3)])],
)
def test_ranks_go_to_the_nodes_in_blocks_or_in_turn(plane, ranks):
    assert list(ranks_by_node([3, 2], plane, 0)) == ranks


@pytest.mark.parametrize(
    ("written", "image"),
    [
        ("nvcr.io#nvidia/pytorch:24.10-py3", "nvcr.io/nvidia/pytorch:24.10-py3"),
        ("docker://me@registry.test:5000#team/app", "registry.test:5000/team/app"),
        ("ubuntu@sha256:0f", "ubuntu@sha256:0f"),
        ("/images/../a#1.sqsh", "/images/../a#1.sqsh"),
    ],
)
def test_pyxis_writes_images_and_mounts_in_its_own_way(written, image):
    line = f"--container-image={written} --container-mounts=/a,/b:/c:ro+rprivate x"
    container = step_request(parse_parts(line.split())).placement.container
    assert (container.image, container.mounts) == (image, ("/a:/a:rw", "/b:/c:ro"))

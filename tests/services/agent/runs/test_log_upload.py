import random
import resource
from contextlib import contextmanager

import pytest

from tenure.schemas.assignment import Order
from tenure.services.agent.supervisor.output import (
    DISK_FULL,
    FRAME_BYTES,
    TAIL_BYTES,
    OutputFile,
    OutputKind,
    frames_in,
)
from tenure.services.agent.supervisor.run_folder import RunRecord, write_slot
from tests.support.waiting import until

LIMIT = 1024 * 1024


def kept(path, data, piece):
    output = OutputFile(path, limit_mib=1, min_free_mib=0)
    for start in range(0, len(data), piece):
        output.write(OutputKind.STDOUT, data[start : start + piece])
    output.close()
    return [] if output.is_empty else list(frames_in(path.read_bytes()))


def data_of(frames):
    return b"".join(frame.data for frame in frames if frame.kind == OutputKind.STDOUT)


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("piece", [777, 3_000_000])
@pytest.mark.parametrize("size", [0, 1, LIMIT, LIMIT + TAIL_BYTES // 2])
def test_output_within_the_limit_and_the_tail_is_kept_to_the_byte(tmp_path, size, piece):
    data = random.Random(size).randbytes(size)
    frames = kept(tmp_path / "output", data, piece)
    assert data_of(frames) == data and OutputKind.CUT not in {frame.kind for frame in frames}


@pytest.mark.parametrize("piece", [777, 3_000_000])
def test_over_the_limit_the_head_and_tail_are_kept_with_one_cut_between(tmp_path, piece):
    data = random.Random(1).randbytes(5 * LIMIT)
    frames = kept(tmp_path / "output", data, piece)
    (cut,) = (place for place, frame in enumerate(frames) if frame.kind == OutputKind.CUT)
    head, tail = data_of(frames[:cut]), data_of(frames[cut:])
    assert LIMIT / 2 < len(head) <= LIMIT + FRAME_BYTES and TAIL_BYTES / 2 < len(tail) <= TAIL_BYTES
    assert (head, tail) == (data[: frames[cut].offset], data[frames[cut + 1].offset :])


def test_output_resumes_once_a_full_disk_has_room(tmp_path):
    output = OutputFile(tmp_path / "output", limit_mib=100, min_free_mib=0)
    with files_limited_to(30):
        output.write(OutputKind.STDOUT, b"first")
        output.write(OutputKind.STDOUT, bytes(2 * TAIL_BYTES))
    output.write(OutputKind.STDERR, b"end")
    output.close()
    first, cut, *_, last, end = frames_in((tmp_path / "output").read_bytes())
    assert (first.data, cut.data.decode(), last.data) == (b"first", DISK_FULL, b"end")
    assert (end.kind, end.offset) == (OutputKind.END, 2 * TAIL_BYTES + 8)


async def test_output_that_a_supervisor_of_0_1_0_left_is_sent_from_where_it_had_got_to(rig):
    await rig.stop()
    job = rig.place("false")
    folder = rig.folder_of(job)
    folder.path.mkdir()
    folder.write(RunRecord(started=True, ending="exited", exit_code=0), durable=False)
    (folder.path / "output").write_bytes(b"sent\nunsent\n")
    write_slot(folder.shipped, {"offset": 5}, durable=False)
    rig.outputs[job] += b"SENT\n"
    await rig.start()
    await rig.exit_of(job)
    assert rig.output(job) == "SENT\nunsent\n"


async def test_the_end_of_a_run_that_was_given_up_is_sent_though_it_wrote_nothing(rig):
    job = rig.place("touch started; sleep 1000")
    await until((rig.work / "started").exists, "the job to start")
    rig.release(job)
    await until(lambda: job in rig.fully_uploaded, "the end of its output")


@pytest.mark.parametrize("order", [Order.RUN, Order.STOP], ids=["failed", "never launched"])
async def test_the_end_is_sent_of_a_run_whose_host_may_then_be_found_dead(rig, order):
    job = rig.place("exit 1", order=order)
    await until(lambda: job in rig.fully_uploaded, "the end of its output")


async def test_an_exit_does_not_wait_for_the_store_and_the_output_outlives_the_agent(rig):
    rig.store_down = True
    job = rig.place("seq 100000")
    (exit,) = await until(lambda: rig.exits[:1], "the exit")
    assert (exit.exit_code, exit.output_held_by) == (0, rig.assignment.joined.agent)
    rig.release(job)
    await rig.idles()
    await rig.stop()
    await rig.start()
    rig.store_down = False
    await until(lambda: not rig.folder_of(job).path.exists(), "its folder to go")
    assert job in rig.fully_uploaded
    assert rig.output(job) == "".join(f"{number}\n" for number in range(1, 100_001))

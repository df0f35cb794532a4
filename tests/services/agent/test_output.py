import random
import re
import resource
from contextlib import contextmanager

import pytest

from tenure.schemas.limits import MAX_OUTPUT_BYTES
from tenure.services.agent.supervision.output import OutputFile
from tests.support.waiting import until

LIMIT, TAIL = 10_000, 2_000
NOTES = rb"(?:\n\[tenure: [^\n]*\]\n)+"


def bytes_cut(output):
    return int(re.search(rb"([0-9,]+) bytes were cut", output)[1].replace(b",", b""))


def kept(path, data, piece):
    output = OutputFile(path, LIMIT, TAIL)
    for start in range(0, len(data), piece):
        output.write(data[start : start + piece])
    output.close()
    return b"" if output.is_empty else path.read_bytes()


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("piece", [1, 777, 100_000])
@pytest.mark.parametrize("size", [0, LIMIT - TAIL, LIMIT - TAIL + 1, LIMIT])
def test_output_within_the_limit_is_kept_to_the_byte(tmp_path, size, piece):
    data = random.Random(size).randbytes(size)
    assert kept(tmp_path / "output", data, piece) == data


@pytest.mark.parametrize("piece", [1, 777, 100_000])
@pytest.mark.parametrize("size", [LIMIT + 1, 5 * LIMIT])
def test_over_the_limit_the_head_and_tail_are_kept_and_the_cut_is_counted(tmp_path, size, piece):
    data = random.Random(size).randbytes(size)
    output = kept(tmp_path / "output", data, piece)
    head, tail = re.split(NOTES, output)
    assert len(output) <= LIMIT and len(head) == LIMIT - TAIL and len(tail) > TAIL / 2
    assert head + tail == data[: len(head)] + data[len(head) + bytes_cut(output) :]


def test_output_resumes_once_a_full_disk_has_room(tmp_path):
    output = OutputFile(tmp_path / "output", LIMIT, TAIL)
    with files_limited_to(100):
        output.write(b"a" * 3000)
    output.write(b"end")
    output.close()
    text = (tmp_path / "output").read_bytes()
    assert re.split(NOTES, text) == [b"a" * 100, b"a" * TAIL + b"end"]
    assert b"900 bytes were cut here: the host's disk was full" in text


async def test_a_job_that_floods_its_output_runs_to_its_end(rig):
    job = rig.place(f"echo first; head -c {MAX_OUTPUT_BYTES + 5_000_000} /dev/zero; echo last")
    assert (await rig.exit_of(job)).exit_code == 0
    output = rig.output_at_exit[job]
    assert len(output) <= MAX_OUTPUT_BYTES and bytes_cut(output) > 5_000_000
    assert output.startswith(b"first\n") and output.endswith(b"\0last\n")


async def test_output_written_in_an_outage_arrives_whole_and_before_the_exit(rig):
    job = rig.place("echo pid $$; until [ -e go ]; do sleep 0.02; done; seq 100000")
    (pid,) = await rig.pids(job)
    rig.down = True
    (rig.work / "go").touch()
    await until(lambda: rig.folder_of(job).read().ending and rig.refusals)
    rig.down = False
    await rig.exit_of(job)
    numbers = "".join(f"{number}\n" for number in range(1, 100_001))
    assert rig.output_at_exit[job].decode() == f"pid {pid}\n{numbers}"

"""A file that would take all memory to read is refused by a command that has only 1 GB."""

import gzip
import io
import os
import resource
import subprocess
import zlib

import fastavro
import pytest

from tenure.schemas.avro.schema import schema_of
from tenure.schemas.errors import BadInput
from tenure.services.audit.archive import Entry
from tenure.services.slurm.submitting.flags import read_script
from tests.support.live import TENURE
from tests.support.waiting import PATIENCE_SECONDS

MIB = 1024 * 1024
SACCT_HEADER = b"JobID|User|Account|Submit|Start|End|AllocTRES|JobName\n"
METADATA = {"tenure.archive": "1"}


def gzipped(start, repeated, mebibytes):
    """A gzip file may be many, end to end."""
    return gzip.compress(start) + gzip.compress(repeated * (MIB // len(repeated))) * mebibytes


def archive_with_a_block_of(mebibytes):
    fastavro.writer(file := io.BytesIO(), schema_of(Entry), [], "deflate", metadata=METADATA)
    marker, packer = file.getvalue()[-16:], zlib.compressobj(wbits=-15)
    piece = packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)
    fastavro.schemaless_writer(file, "long", 1)
    fastavro.schemaless_writer(file, "bytes", piece * mebibytes + packer.flush())
    return file.getvalue() + marker


def archive_of_endless_nulls():
    nulls = {"type": "array", "items": "null"}
    fastavro.writer(file := io.BytesIO(), nulls, [], metadata=METADATA)
    marker = file.getvalue()[-16:]
    fastavro.schemaless_writer(block := io.BytesIO(), "long", 2**60)
    fastavro.schemaless_writer(file, "long", 1)
    fastavro.schemaless_writer(file, "bytes", block.getvalue())
    return file.getvalue() + marker


IMPORT_SACCT, IMPORT_SWF = "import sacct FILE --out out", "import swf FILE --out out"
START, VERIFY = "up --config FILE", "audit verify --file FILE"
CASES = {
    "one line of 2 GB": (IMPORT_SACCT, lambda: gzipped(b"x", b"x", 2048), "the line has over"),
    "2 GB of blank lines": (IMPORT_SWF, lambda: gzipped(b"\n", b"\n", 2048), "times its size"),
    "a job name of endless lines": (
        IMPORT_SACCT,
        lambda: SACCT_HEADER + b"1|ada|a|2024-01-01|2024-01-01|2024-01-02||x\n" + b"x\n" * 10**6,
        "goes on for over",
    ),
    "a deeply dotted key": (START, lambda: b"a." * 30_000 + b"a = 1", "line 1: a key has over"),
    "a dotted key in quotes": (START, lambda: b"#\n" + b'"=" . ' * 30_000 + b"a = 1", "line 2: a"),
    "a million tables": (
        START,
        lambda: b"".join(b"[%d%s]\n" % (n, b".a" * 25) for n in range(60_000)),
        "tables",
    ),
    "a huge configuration": (START, lambda: (b"#" * 99 + b"\n") * 200_000, "is over the limit of"),
    "a block of 2 GB": (VERIFY, lambda: archive_with_a_block_of(2048), "a block"),
    "a schema of nothing": (VERIFY, archive_of_endless_nulls, "damaged"),
    "an endless certificate": ("login https://127.0.0.1:1 --ca-file /dev/zero", bytes, "UTF-8"),
}


def limit_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (1024 * MIB, 1024 * MIB))


@pytest.mark.parametrize("case", CASES)
def test_it_is_refused_with_the_cause(case, tmp_path):
    command, content, cause = CASES[case]
    (tmp_path / "FILE").write_bytes(content())
    done = subprocess.run(
        [TENURE, *command.split()],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "TENURE_HOME": str(tmp_path / "home")},
        preexec_fn=limit_memory,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert done.returncode == 1 and cause in done.stderr and "Traceback" not in done.stderr


def test_a_huge_batch_script_is_refused(tmp_path):
    (tmp_path / "job.sh").write_bytes(b"#!/bin/sh\n" * 2 * MIB)
    with pytest.raises(BadInput, match="is over the limit of"):
        read_script(str(tmp_path / "job.sh"))
